#pragma once

// The skeleton of every running total: any dimension, strides and length.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// A scan as formulas over a state of one or more values. Kernels are specialised on its address,
/// so it must live for good.
struct Scanner {
  std::string_view name;
  /// The state of no elements, as scalars.
  Tiles (*identity)(DType compute);
  /// Must be associative, and keep the state's dtypes.
  Tiles (*combine)(List<Tile> earlier, List<Tile> later);
  /// The state of one element is a value of each input. With this, its i64 index follows them.
  bool indexed = false;
};

/// The state after each element along `dim`: its first value as a `result`, and then any index. The
/// inputs have one shape, and are rounded to `result` and then combined as `compute`.
Tensors scan(const Scanner& scanner, TensorList inputs, int64_t dim, DType result, DType compute);

}  // namespace rushlight::ops
