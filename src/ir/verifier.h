#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::ir {

/// The deepest nesting of regions, which bounds the recursion of everything that walks a kernel.
inline constexpr int kMaxRegionDepth = 100;

/// Checks all that opcode.h asks of operands, results, attributes and regions, that every value is
/// defined once and before its uses, and the limits on tiles and options. Raises RuntimeError with
/// the kernel, the source location, the instruction and its types.
///
/// `evaluator` decides which element types an elementwise opcode takes. Sqrt, rounding, Fma and
/// Math take only floats. i1 takes logic, comparisons, Mul, Abs, Min and Max, but no other
/// arithmetic.
void verify(const Function& function);

}  // namespace rushlight::ir
