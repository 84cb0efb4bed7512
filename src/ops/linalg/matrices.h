#pragma once

// What every factorisation shares: checks, and the way from a tensor to the host and back.

#include "rushlight/ops/linalg/dense.h"
#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// A batch of float64 matrices on the host, which a factorisation may overwrite.
class HostMatrices {
 public:
  /// A copy of `source`, broadcast to the `batch` shape.
  HostMatrices(const Tensor& source, IntList batch);
  explicit HostMatrices(const Tensor& source);
  /// Zeros, for results that will have the dtype and device of `model`.
  HostMatrices(const Tensor& model, IntList batch, int64_t rows, int64_t columns);

  /// How many matrices there are to work on: none if they are empty or on the meta device.
  int64_t count() const;
  dense::Matrix operator[](int64_t i) const;
  /// Back in the original dtype and on the original device. It is column-major, as in PyTorch.
  Tensor result() const;

 private:
  Tensor values_;
  TensorOptions home_;
};

inline IntList batch_shape(const Tensor& matrices) { return matrices.sizes().drop_back(2); }
Tensor transposed(const Tensor& matrices);
/// One identity matrix of the size, dtype and device of each of the square `matrices`.
Tensor identity_like(const Tensor& matrices);

/// Raises unless `a` is a batch of float32 or float64 matrices.
void check_matrices(std::string_view op, const Tensor& a);
void check_square(std::string_view op, const Tensor& a);
/// Raises unless a x = b makes sense, or x a = b if not `left`.
void check_system(std::string_view op, const Tensor& a, const Tensor& b, bool left);

/// Raises LinAlgError about matrix `index` of the batch `a`.
[[noreturn]] void fail_matrix(std::string_view op, const Tensor& a, int64_t index,
                              std::string_view problem);

}  // namespace rushlight::ops
