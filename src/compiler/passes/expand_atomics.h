#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Leaves only atomics on integers of 32 and 64 bits. Any other becomes a loop that compares and
/// exchanges the aligned word around each element.
///
/// Run before `widen_narrow_floats`, since the loop computes in the element's own type.
[[nodiscard]] ir::Function expand_atomics(const ir::Function& function);

}  // namespace rushlight::passes
