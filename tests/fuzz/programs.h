#pragma once

// Random kernels that go deep into one part of the compiler. As with `random_program`, no outcome
// depends on a choice that the IR leaves to a backend.

#include "support/program.h"

namespace rushlight::test {

/// Integer arithmetic on ranges, of the kind that compilers reason about, which then addresses and
/// masks loads. Stores go to memory that later loads read, while earlier loads are still in use.
Program index_program(uint64_t seed);

/// Dots whose operands and sums come from one another, through loops, branches and memory.
Program matrix_program(uint64_t seed);

}  // namespace rushlight::test
