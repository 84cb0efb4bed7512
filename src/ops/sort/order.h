#pragma once

// The one primitive under sort, topk and the order statistics.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// An unsigned integer of 32 or 64 bits that orders as `x` should. NaN is above every number, and
/// the two zeros are equal.
Tile sort_key(const Tile& x, bool descending);

constexpr DType key_type(DType dtype) { return size_of(dtype) > 4 ? ir::u64 : ir::u32; }

/// Each row of `places` gets the columns of the elements that come first, in a stable sort, in that
/// row of `lines`. Both are contiguous matrices with elements, and `places` is int64.
void order_on_cpu(const Tensor& places, const Strided& lines, bool descending);
void order_on_gpu(const Tensor& places, const Strided& lines, bool descending);

/// A binary search by each element of a tile, among `count` items: how many of them `precedes`.
/// `precedes(item, mask)` must read nothing where `mask` is false. `rounds` is at least the number
/// of bits in any count.
Tile count_preceding(const Tile& count, const Tile& rounds,
                     FunctionRef<Tile(const Tile& item, const Tile& mask)> precedes);

}  // namespace rushlight::ops
