#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Turns each Convert between f32 and a narrow float into operations on its bits, for chips that
/// have no instruction for it: from the types in `widened`, and to the types in `narrowed`. Results
/// do not change, except in which NaN they are.
///
/// Run after `widen_narrow_floats`, which leaves no other conversions of narrow floats.
[[nodiscard]] ir::Function expand_conversions(const ir::Function& function, List<DType> widened,
                                              List<DType> narrowed);

}  // namespace rushlight::passes
