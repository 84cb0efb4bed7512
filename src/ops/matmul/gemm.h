#pragma once

// The one entry behind every matrix product.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// out = alpha a b + beta bias, for each matrix of a batch. The arrays share a real dtype other
/// than bool, except that int8 may give int32, and a device. The inputs have any strides, 0
/// included; `out` overlaps none of them.
struct Gemm {
  Strided a;     ///< [batch, m, k]
  Strided b;     ///< [batch, k, n]
  Strided bias;  ///< [batch, m, n], or absent.
  Strided out;   ///< [batch, m, n], row-major.
  /// Empty when alpha and beta are 1; otherwise both, in the compute type.
  SmallVector<Argument, 2> scales;

  int64_t batch() const { return out.sizes[0]; }
  int64_t m() const { return out.sizes[1]; }
  int64_t n() const { return out.sizes[2]; }
  int64_t k() const { return a.sizes[2]; }
  DType dtype() const { return out.dtype; }
  Device device() const { return out.storage->device(); }
};

/// One of the arrays of a Gemm, with its rows for its columns.
inline Strided transposed(Strided matrices) {
  if (matrices.storage == nullptr) return matrices;
  std::swap(matrices.sizes[1], matrices.sizes[2]);
  std::swap(matrices.strides[1], matrices.strides[2]);
  return matrices;
}

/// Moves the start of `array` along `dim`, and leaves it `size` long.
inline void keep_range(Strided& array, size_t dim, int64_t start, int64_t size) {
  if (array.storage == nullptr) return;
  array.data += start * array.strides[dim] * size_of(array.dtype);
  array.sizes[dim] = size;
}

/// Whether `ir::dot` takes factors of this type, and the type in which they are summed.
inline bool has_dot(DType factor) { return is_float(factor) || factor == DType::Int8; }
inline DType sum_type(DType factor) {
  return factor == DType::Int8 ? DType::Int32 : compute_type(factor);
}

/// Picks a kernel and launches it. Only `k` may be 0, and `n` is 1 only if `m` is too.
void gemm(const Gemm& problem);

/// The epilogue of every kernel: scales a block of sums, adds the bias and stores it at `offsets`.
/// `bias` and `out` are the whole arrays, and `matrix` is the place in the batch. A bias that is
/// the same in each row may lack that dimension.
void store_product(const Tile& sums, const Array& bias, const Array& out, List<Tile> scales,
                   const Tile& matrix, List<ir::Operand> offsets);

}  // namespace rushlight::ops
