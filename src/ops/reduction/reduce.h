#pragma once

// The skeleton of every reduction: any dimensions, strides and size.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// A set of dimensions.
class Dims {
 public:
  /// No dimension given means all of them. Raises for one that is repeated or out of range.
  Dims(IntList dims, int64_t rank);

  bool contains(int64_t dim) const { return (bits_ >> dim & 1) != 0; }
  /// `sizes` without these dimensions, or with 1 in their place.
  Shape reduced(IntList sizes, bool keepdim) const;
  /// How many elements go into each result.
  int64_t count(IntList sizes) const;

 private:
  uint64_t bits_ = 0;
};

/// One dimension or none, as a list that borrows it.
inline IntList listed(const std::optional<int64_t>& dim) {
  return dim ? IntList(&*dim, 1) : IntList();
}

/// A reduction as formulas over a state of one or more values. Kernels are specialised on its
/// address, so it must live for good.
struct Reducer {
  std::string_view name;
  /// The state of no elements, as scalars.
  Tiles (*identity)(DType compute);
  /// The state of one element `x`, which has the compute type. `index` is its i64 row-major place
  /// among the reduced dimensions. Without this the state is `x`.
  Tiles (*start)(Tile x, Tile index, Tile parameter) = nullptr;
  /// Must be associative and commutative, and keep the state's dtypes.
  Tiles (*combine)(List<Tile> left, List<Tile> right);
  /// The results, given the i64 number of elements. Without this they are the state.
  Tiles (*finish)(List<Tile> state, Tile count, Tile parameter) = nullptr;
  /// Whether `start` reads the index, so that dimensions must not be reordered.
  bool indexed = false;
};

struct Reduction {
  Dims dims;
  bool keepdim;
  DType compute;
  SmallVector<DType, 2> results;
  /// Reaches the formulas in the compute type.
  Scalar parameter = 0;
};

/// The order of combining depends on the shape and strides alone, not on the number of threads.
Tensors reduce(const Reducer& reducer, const Tensor& input, const Reduction& reduction);

}  // namespace rushlight::ops
