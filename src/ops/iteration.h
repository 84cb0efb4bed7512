#pragma once

#include "rushlight/tensor/tensor.h"

namespace rushlight::ops {

/// One index space that several strided operands walk together. Kernels specialise on rank, so ops
/// bring theirs to a small, fixed one.
struct Iteration {
  explicit Iteration(IntList sizes) : sizes(sizes) {}

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  /// Adds an operand whose shape broadcasts to `sizes`.
  void add(IntList operand_sizes, IntList operand_strides);
  void add(const Tensor& operand) { add(operand.sizes(), operand.strides()); }

  /// Reorders dimensions so that the strides of one operand decrease.
  void sort_by(size_t operand);
  /// Drops dimensions of size 1, and merges neighbours that every operand walks as one.
  void collapse();
  /// Adds leading dimensions of size 1.
  void pad_to(int64_t rank);
  void swap_dims(int64_t a, int64_t b);

  Shape sizes;
  SmallVector<Shape, 4> strides;  ///< For each operand.
};

/// A small launch on a GPU gains nothing from vector accesses. Without them, a mask that grows by a
/// token at a time keeps to one kernel, whatever its length is a multiple of.
template <class Arrays>
void generalise_if_small(Arrays& arrays, int64_t elements) {
  if (elements > 2048) return;
  for (auto& array : arrays) array.specialised = false;
}

}  // namespace rushlight::ops
