#include "rushlight/ops/matmul/product.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/iteration.h"
#include "rushlight/ops/matmul/complex_product.h"
#include "rushlight/ops/matmul/gemm.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/destination.h"

namespace rushlight::ops {
namespace {

const Tensor kAbsent;

/// A tensor seen as a batch of matrices.
struct Matrices {
  Tensor tensor;
  size_t batch_rank = 0;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t batch_stride = 0;  ///< Once the batch is one dimension.

  IntList batch_sizes() const {
    return batch_rank == 0 ? IntList() : tensor.sizes().first(batch_rank);
  }
  IntList batch_strides() const {
    return batch_rank == 0 ? IntList() : tensor.strides().first(batch_rank);
  }
  void transpose() {
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }
  Strided strided(int64_t batch) const {
    return {tensor, {batch, rows, columns}, {batch_stride, row_stride, column_stride}};
  }
};

/// Takes the matrices from the last dimensions of `tensor`, as far as it has any.
Matrices matrices_of(const Tensor& tensor, bool has_rows, bool has_columns) {
  Matrices result{tensor, tensor.defined() ? tensor.sizes().size() : 0};
  const auto take = [&](int64_t& size, int64_t& stride) {
    if (result.batch_rank == 0) return;
    size = tensor.sizes()[--result.batch_rank];
    stride = size == 1 ? 0 : tensor.strides()[result.batch_rank];
  };
  if (has_columns) take(result.columns, result.column_stride);
  if (has_rows) take(result.rows, result.row_stride);
  return result;
}

void check_dtypes(const Product& product, const Tensor& bias) {
  const DType dtype = product.a.dtype();
  for (const Tensor* other : {&product.b, &bias}) {
    if (other->defined() && other->dtype() != dtype) {
      fail("{}: expected the operands to have the same dtype, but got {} and {}", product.op, dtype,
           other->dtype());
    }
    if (other->defined() && other->device() != product.a.device()) {
      fail_mixed_devices(product.op, product.a.device(), other->device());
    }
  }
  if (dtype == DType::Bool) {
    fail<NotImplementedError>("{} is not implemented for {}", product.op, dtype);
  }
}

void check_bias(std::string_view op, IntList bias, IntList result) {
  bool fits = bias.size() <= result.size();
  for (size_t i = 1; fits && i <= bias.size(); ++i) {
    const int64_t size = bias[bias.size() - i];
    fits = size == 1 || size == result[result.size() - i];
  }
  if (!fits) fail("{}: the added tensor {} does not expand to the result {}", op, bias, result);
}

/// Makes one dimension of the batch. An operand whose strides do not allow that is copied.
void flatten_batch(Matrices& operand, IntList batch) {
  if (operand.batch_rank == 0) return;
  Iteration space(batch);
  space.add(operand.batch_sizes(), operand.batch_strides());
  if (space.rank() > 1) space.collapse();
  if (space.rank() <= 1) {
    operand.batch_stride = space.rank() == 1 ? space.strides[0][0] : 0;
    return;
  }
  // The copy keeps whichever of rows and columns is contiguous.
  const bool by_columns = operand.row_stride == 1 && operand.column_stride != 1;
  if (by_columns) operand.transpose();
  Shape sizes = operand.batch_sizes();
  Shape strides = operand.batch_strides();
  sizes.append({operand.rows, operand.columns});
  strides.append({operand.row_stride, operand.column_stride});
  Shape expanded = batch;
  expanded.append({operand.rows, operand.columns});
  operand.tensor = contiguous(
      expand(operand.tensor.view_as_strided(sizes, strides, operand.tensor.offset()), expanded));
  operand.batch_stride = operand.rows * operand.columns;
  operand.row_stride = operand.rows == 1 ? 0 : operand.columns;
  operand.column_stride = operand.columns == 1 ? 0 : 1;
  if (by_columns) operand.transpose();
}

bool can_stack_rows(const Matrices& operand) {
  return operand.rows == 1 || operand.batch_stride == operand.rows * operand.row_stride;
}

/// Turns a batch that shares one `b` into one tall matrix, which reads `b` once.
void stack_rows(Matrices& operand, int64_t batch) {
  if (operand.rows == 1) operand.row_stride = operand.batch_stride;
  operand.rows *= batch;
  operand.batch_stride = 0;
}

bool is_one(Scalar number) { return number.to_double() == 1; }

}  // namespace

Tensor compute(const Product& product) {
  const bool has_rows = product.a.dim() > 1;
  const bool has_columns = product.b.dim() > 1;
  if (product.a.dim() == 0 || product.b.dim() == 0) {
    fail("{}: both arguments need to be at least 1D, but they are {}D and {}D", product.op,
         product.a.dim(), product.b.dim());
  }
  Matrices a = matrices_of(product.a, has_rows, true);
  Matrices b = matrices_of(product.b, true, has_columns);
  if (product.transpose_a && has_rows) a.transpose();
  if (product.transpose_b && has_columns) b.transpose();
  if (a.columns != b.rows) {
    fail(
        "{}: mat1 and mat2 shapes cannot be multiplied ({}x{} and {}x{}); the operands are {} and "
        "{}",
        product.op, a.rows, a.columns, b.rows, b.columns, product.a.sizes(), product.b.sizes());
  }
  Shape sizes = b.batch_rank == 0 ? Shape(a.batch_sizes())
                                  : broadcast_shapes(a.batch_sizes(), b.batch_sizes());
  const size_t batch_rank = sizes.size();
  if (has_rows) sizes.push_back(a.rows);
  if (has_columns) sizes.push_back(b.columns);
  const Tensor& given_bias = product.bias != nullptr ? *product.bias : kAbsent;
  check_dtypes(product, given_bias);
  if (given_bias.defined()) check_bias(product.op, given_bias.sizes(), sizes);

  if (is_complex(product.a.dtype())) return complex_product(product);
  const DType dtype = product.widens ? DType::Int32 : product.a.dtype();
  Tensor result = Destination::take(product.op, sizes, dtype, product.a.device());
  if (!result.defined()) result = Tensor::empty(sizes, dtype, product.a.device());
  if (result.numel() == 0 || result.device().is_meta()) return result;

  // A factor of 0 leaves its term out, NaN included.
  Matrices bias = matrices_of(product.beta.to_bool() ? given_bias : kAbsent, has_rows, has_columns);
  if (!product.alpha.to_bool()) a.columns = b.rows = 0;
  const IntList batch_sizes = sizes.list().first(batch_rank);
  for (Matrices* operand : {&a, &b, &bias}) flatten_batch(*operand, batch_sizes);
  bias.rows = a.rows;
  bias.columns = b.columns;

  int64_t batch = rushlight::product(batch_sizes);
  if (batch > 1 && b.batch_stride == 0 && can_stack_rows(a) && can_stack_rows(bias)) {
    stack_rows(a, batch);
    stack_rows(bias, batch);
    batch = 1;
  }
  // A column lies in memory as a row does, so kernels need to be quick for only one of the two.
  if (b.columns == 1 && a.rows > 1) {
    std::swap(a, b);
    for (Matrices* operand : {&a, &b, &bias}) operand->transpose();
  }

  Gemm problem{a.strided(batch), b.strided(batch), bias.strided(batch),
               Strided(result, {batch, a.rows, b.columns}, {a.rows * b.columns, b.columns, 1})};
  if (!is_one(product.alpha) || (bias.tensor.defined() && !is_one(product.beta))) {
    const DType dtype = compute_type(result.dtype());
    // A sum of no terms stays 0, even for an infinite alpha.
    const Scalar alpha = problem.k() == 0 ? Scalar(0) : product.alpha;
    problem.scales = {Argument(alpha, dtype), Argument(product.beta, dtype)};
  }
  gemm(problem);
  return result;
}

}  // namespace rushlight::ops
