#pragma once

#include "rushlight/ir/tile.h"

namespace rushlight::ops {

/// What to take from scores whose largest is `peak`. A row that is all masked stays so.
inline ir::Tile softmax_shift(const ir::Tile& peak) {
  return ir::where(peak == -ir::kInfinity, 0, peak);
}

}  // namespace rushlight::ops
