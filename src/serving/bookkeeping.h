#pragma once

// What the ops share that keep an engine's books: they write their callers' tensors of indices, and
// pack the entries of all sequences together.

#include "rushlight/serving/sequences.h"

namespace rushlight::serving {

/// Inside a kernel: the i64 sum of `amount` over the sequences below `end`. It is given a tile of
/// them, and must read nothing where `live` is false.
inline Tile sum_before(const Tile& end,
                       FunctionRef<Tile(const Tile& sequences, const Tile& live)> amount) {
  constexpr int64_t kBlock = 256;
  Var sums = ir::zeros({kBlock}, i64);
  for (const Tile first : ir::steps(end, kBlock)) {
    const Tile sequences = first + ir::arange(kBlock);
    sums += ir::where(sequences < end, amount(sequences, sequences < end), 0);
  }
  return ir::sum(sums);
}

}  // namespace rushlight::serving
