#include "rushlight/ops/linalg/matrices.h"

#include "rushlight/base/blocking.h"
#include "rushlight/base/interrupt.h"
#include "rushlight/base/stack.h"
#include "rushlight/base/thread_pool.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/linalg/error.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// A batch of fewer bytes is done sooner than other threads could start.
constexpr int64_t kWorthSharing = 8192;
/// Eigen keeps buffers of up to 128 KiB on the stack, several at a time.
constexpr size_t kStackBytes = size_t{1} << 20;

DType wide_type(DType dtype) {
  return is_inexact(dtype) ? promote_types(dtype, DType::Float64) : dtype;
}

}  // namespace

// Defined here so that the class has one identity across libraries.
const char* LinAlgError::what() const noexcept { return Error::what(); }

HostBatch::HostBatch(TensorOptions home, IntList batch, IntList item) : home_(home), batch_(batch) {
  Shape sizes = batch;
  for (const int64_t size : item) sizes.push_back(size);
  checked_product(sizes);
  Shape strides = contiguous_strides(sizes);
  if (item.size() == 2) {
    strides[batch.size()] = 1;
    strides.back() = std::max<int64_t>(item[0], 1);
  }
  const DType dtype = wide_type(*home.dtype);
  const bool is_meta = home.device->is_meta();
  values_ = Tensor::empty(sizes, strides, dtype, is_meta ? *home.device : kCPU);
  first_ = {is_meta ? nullptr : values_.data(), item.empty() ? 1 : item[0],
            item.size() == 2 ? item[1] : 1, is_complex(dtype)};
  bytes_ = product(item) * size_of(dtype);
  count_ = is_meta || bytes_ == 0 ? 0 : product(batch);
  std::fill_n(static_cast<std::byte*>(first_.data), count_ * bytes_, std::byte{0});
}

HostBatch::HostBatch(const Tensor& source, IntList batch, size_t rank)
    : HostBatch(source.options(), batch, source.sizes().last(rank)) {
  copy.in_place(values_, source);
}

HostBatch::HostBatch(const Tensor& matrices) : HostBatch(matrices, batch_shape(matrices)) {}

dense::Matrix HostBatch::operator[](int64_t i) const {
  dense::Matrix item = first_;
  item.data = static_cast<std::byte*>(item.data) + i * bytes_;
  return item;
}

int64_t HostBatch::source_of(int64_t i, const HostBatch& whole) const {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= batch_.size(); ++back) {
    const int64_t size = batch_[batch_.size() - back];
    source += i % size * stride;
    stride *= size;
    i /= whole.batch_[whole.batch_.size() - back];
  }
  return source;
}

void HostBatch::for_each(FunctionRef<void(int64_t)> body) const {
  InterruptWatch watch;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && !watch.is_interrupted(); ++i) {
      if (watch.is_due()) watch.ask();
      with_stack(kStackBytes, [&] { body(i); });
    }
  };
  if (count_ * bytes_ < kWorthSharing) {
    run(0, count_);
  } else {
    const BlockingScope blocking;
    parallel_for(count_, run);
  }
  watch.raise_if_interrupted();
}

Tensor HostBatch::result() const { return to(values_, home_.device, home_.dtype); }

HostBatch new_statuses(const Tensor& matrices) {
  return {matrices.options().with(DType::Int32), batch_shape(matrices), {}};
}

void check_statuses(std::string_view op, const Tensor& matrices, const HostBatch& statuses,
                    std::string_view problem) {
  for (int64_t i = 0; i < statuses.count(); ++i) {
    const int32_t status = *statuses.at<int32_t>(i);
    if (status == 0) continue;
    const std::string which =
        matrices.dim() == 2 ? "the matrix" : format("matrix {} of the batch", i);
    throw LinAlgError(format("{}: {} {}", op, which, format(problem, status)));
  }
}

Tensor transposed(const Tensor& matrices) { return transpose(matrices, -2, -1); }

Tensor identity_like(const Tensor& matrices) {
  return eye(matrices.size(-1), std::nullopt, matrices.options());
}

Tensor per_matrix(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

Tensor widened(const Tensor& a) { return to_dtype(a, wide_type(a.dtype())); }

void check_matrices(std::string_view op, const Tensor& a) {
  if (a.dim() < 2) fail("{}: expected at least 2 dimensions, but got shape {}", op, a.sizes());
  if (!is_inexact(a.dtype())) {
    fail("{}: expected floats or complex numbers, but got {}", op, a.dtype());
  }
  if (size_of(real_type(a.dtype())) < 4) {
    fail<NotImplementedError>("{} is not implemented for {}. Use float32.", op, a.dtype());
  }
}

void check_square(std::string_view op, const Tensor& a) {
  check_matrices(op, a);
  if (a.size(-2) != a.size(-1)) {
    fail("{}: expected square matrices, but got shape {}", op, a.sizes());
  }
}

void check_alike(std::string_view op, const Tensor& a, const Tensor& b) {
  common_device(op, {a, b});
  if (a.dtype() != b.dtype()) fail("{}: the dtypes {} and {} differ", op, a.dtype(), b.dtype());
}

void check_system(std::string_view op, const Tensor& a, const Tensor& b, bool left) {
  check_square(op, a);
  check_matrices(op, b);
  check_alike(op, a, b);
  if (a.size(-1) != b.size(left ? -2 : -1)) {
    fail("{}: A {} and B {} do not fit the equation {} = B", op, a.sizes(), b.sizes(),
         left ? "AX" : "XA");
  }
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.sizes() == a.sizes().drop_back();
}

}  // namespace rushlight::ops
