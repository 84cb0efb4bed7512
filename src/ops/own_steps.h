#pragma once

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// Inside a kernel whose programs each take `share` of `count` items in turn: a loop over this
/// program's items, `step` at a time. `share` is an i64.
inline ir::Loop own_steps(const Tile& share, const Tile& count, const ir::Operand& step = 1) {
  const Tile first = ir::program_id(0) * share;
  return ir::steps(first, ir::minimum(first + share, count), step);
}

}  // namespace rushlight::ops
