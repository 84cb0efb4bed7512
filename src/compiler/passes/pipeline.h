#pragma once

#include <vector>

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// What a backend lowers by itself, so that `prepare` leaves it alone.
struct Capabilities {
  /// Of the functions that `expand_math` knows. The others are always left to the backend.
  std::vector<ir::MathFunction> native_math;
  std::vector<DType> native_widening;   ///< Narrow floats that it converts to f32.
  std::vector<DType> native_narrowing;  ///< Narrow floats that it converts from f32.
};

/// The passes that every backend starts with. Raises if `function` is invalid. The result keeps the
/// promises of `widen_narrow_floats` and `simplify`, and has the same parameters and assertions.
[[nodiscard]] ir::Function prepare(ir::Function function, const Capabilities& capabilities = {});

}  // namespace rushlight::passes
