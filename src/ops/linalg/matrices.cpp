#include "rushlight/ops/linalg/matrices.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/linalg/error.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {

// Defined here so that the class has one identity across libraries.
const char* LinAlgError::what() const noexcept { return Error::what(); }

HostMatrices::HostMatrices(const Tensor& model, IntList batch, int64_t rows, int64_t columns)
    : home_(model.options()) {
  Shape sizes = batch;
  sizes.push_back(columns);
  sizes.push_back(rows);
  const Device host = model.device().is_meta() ? model.device() : kCPU;
  values_ = transposed(zeros(sizes, {DType::Float64, host}));
}

HostMatrices::HostMatrices(const Tensor& source, IntList batch)
    : HostMatrices(source, batch, source.size(-2), source.size(-1)) {
  copy.in_place(values_, source);
}

HostMatrices::HostMatrices(const Tensor& source) : HostMatrices(source, batch_shape(source)) {}

int64_t HostMatrices::count() const {
  return values_.device().is_meta() || values_.numel() == 0 ? 0 : product(batch_shape(values_));
}

dense::Matrix HostMatrices::operator[](int64_t i) const {
  const int64_t rows = values_.size(-2);
  const int64_t columns = values_.size(-1);
  return {reinterpret_cast<double*>(values_.data()) + i * rows * columns, rows, columns};
}

Tensor HostMatrices::result() const { return to(values_, home_.device, home_.dtype); }

Tensor transposed(const Tensor& matrices) { return transpose(matrices, -2, -1); }

Tensor identity_like(const Tensor& matrices) {
  Tensor identity = zeros({matrices.size(-1), matrices.size(-1)}, matrices.options());
  fill.in_place(diagonal(identity), 1);
  return identity;
}

void check_matrices(std::string_view op, const Tensor& a) {
  if (a.dim() < 2) fail("{}: expected at least 2 dimensions, but got shape {}", op, a.sizes());
  if (!is_float(a.dtype())) fail("{}: expected floats, but got {}", op, a.dtype());
  if (a.dtype() != DType::Float32 && a.dtype() != DType::Float64) {
    fail<NotImplementedError>("{} is not implemented for {}. Use float32.", op, a.dtype());
  }
}

void check_square(std::string_view op, const Tensor& a) {
  check_matrices(op, a);
  if (a.size(-2) != a.size(-1)) {
    fail("{}: expected square matrices, but got shape {}", op, a.sizes());
  }
}

void check_system(std::string_view op, const Tensor& a, const Tensor& b, bool left) {
  check_square(op, a);
  check_matrices(op, b);
  common_device(op, {a, b});
  if (a.dtype() != b.dtype()) fail("{}: the dtypes {} and {} differ", op, a.dtype(), b.dtype());
  if (a.size(-1) != b.size(left ? -2 : -1)) {
    fail("{}: A {} and B {} do not fit the equation {} = B", op, a.sizes(), b.sizes(),
         left ? "AX" : "XA");
  }
}

void fail_matrix(std::string_view op, const Tensor& a, int64_t index, std::string_view problem) {
  throw LinAlgError(a.dim() == 2 ? format("{}: the matrix {}", op, problem)
                                 : format("{}: matrix {} of the batch {}", op, index, problem));
}

}  // namespace rushlight::ops
