#pragma once

#include "rushlight/ir/tile.h"

namespace rushlight::ops {

/// Builds the elementwise `formula`, and returns `seed` times its derivative with respect to
/// `input`.
ir::Tile differentiate(FunctionRef<ir::Tile()> formula, const ir::Tile& input,
                       const ir::Tile& seed);

}  // namespace rushlight::ops
