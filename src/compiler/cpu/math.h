#pragma once

#include "rushlight/compiler/cpu/code.h"

namespace rushlight::compiler::cpu {

/// Calls SLEEF on f32 or f64 scalars or vectors. Every element goes through a whole native vector,
/// so its result does not depend on its place in a tile.
Value call_math(Code& code, ir::MathFunction function, DType dtype, List<Value> operands);

}  // namespace rushlight::compiler::cpu
