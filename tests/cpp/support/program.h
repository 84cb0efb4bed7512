#pragma once

// A kernel with its inputs, and checks that two ways of running it agree.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "rushlight/ir/function.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::test {

/// What a parameter receives: a scalar, or a pointer to a copy of `bytes`.
struct Argument {
  ir::Slot scalar = 0;
  std::string bytes;
  /// How far each float may be from the reference, in units of its last place.
  int ulps = 0;
};

struct Program {
  ir::Function function;
  ir::Grid grid;
  std::vector<Argument> arguments;
};

struct Outcome {
  std::vector<std::string> buffers;  ///< One for each argument; empty for a scalar.
  std::string error;                 ///< The kind and message of the failed Assert, if any.
};

Outcome run_interpreted(const Program& program);
/// Runs `function`, which has the same parameters and assertions, in place of the program's own.
Outcome run_interpreted(const Program& program, const ir::Function& function);
Outcome run_on(runtime::Backend& backend, const Program& program);

/// Compares with the interpreter, bit for bit except that any NaN equals any other. A failure shows
/// the first difference and the kernel.
testing::AssertionResult matches_interpreter(const Program& program, const Outcome& outcome);
testing::AssertionResult matches_interpreter(const Program& program, runtime::Backend& backend);

}  // namespace rushlight::test
