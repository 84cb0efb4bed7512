#pragma once

#include <array>

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// The functions that `expand_math` knows.
inline constexpr std::array kExpandableMath{ir::MathFunction::Exp,   ir::MathFunction::Exp2,
                                            ir::MathFunction::Expm1, ir::MathFunction::Log,
                                            ir::MathFunction::Log1p, ir::MathFunction::Rsqrt,
                                            ir::MathFunction::Tanh,  ir::MathFunction::Erf};

/// Replaces f32 calls of `functions`, and f64 calls of Rsqrt, by straight-line arithmetic that
/// vectorises. NaN, infinities, signed zeros, denormals and overflow are as in the C library.
/// docs/ir.md has the error bounds.
///
/// Run after `widen_narrow_floats`. The code leans on Fma, and is slow on a chip without it.
[[nodiscard]] ir::Function expand_math(const ir::Function& function,
                                       List<ir::MathFunction> functions);

}  // namespace rushlight::passes
