#pragma once

#include "rushlight/compiler/cpu/sweep.h"

namespace rushlight::compiler::cpu {

/// Fills in what follows for an elementwise row of `size` elements from what is known of its
/// operands: whether it is a ramp, where it settles and, for a mask, where it is true. This is how
/// pointer tiles become vector accesses and their masks loop bounds.
void derive_facts(Kernel& kernel, Row& row, int64_t size);

/// The later of two indices in [0, size].
Index later(const Index& a, const Index& b, int64_t size);

}  // namespace rushlight::compiler::cpu
