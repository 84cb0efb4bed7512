// The product of two fp8 matrices, scaled by tensor or by row and column.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/matmul/simt_gemm.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr std::string_view kName = "_scaled_mm";

void check_scales(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b) {
  const bool by_tensor = scale_a.numel() == 1 && scale_b.numel() == 1;
  const bool by_line =
      scale_a.sizes() == IntList{a.size(0), 1} && scale_b.sizes() == IntList{1, b.size(1)};
  if (scale_a.dtype() != DType::Float32 || scale_b.dtype() != DType::Float32 ||
      !(by_tensor || by_line)) {
    fail(
        "{}: expected float32 scales of one element each, or of shapes [{}, 1] and [1, {}], but "
        "got {} {} and {} {}. Scaling by blocks is not supported.",
        kName, a.size(0), b.size(1), scale_a.dtype(), scale_a.sizes(), scale_b.dtype(),
        scale_b.sizes());
  }
}

Tensor run_scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                     const Tensor& bias, const Tensor& scale_result, OptionalDType out_dtype,
                     bool fast) {
  if (a.dim() != 2 || b.dim() != 2 || a.size(1) != b.size(0)) {
    fail("{}: mat1 and mat2 shapes cannot be multiplied ({} and {})", kName, a.sizes(), b.sizes());
  }
  if (!is_float8(a.dtype()) || !is_float8(b.dtype()))
    fail("{}: expected float8 matrices, but got {} and {}", kName, a.dtype(), b.dtype());
  for (const Tensor* other : {&b, &scale_a, &scale_b, &bias, &scale_result}) {
    if (other->defined() && other->device() != a.device())
      fail_mixed_devices(kName, a.device(), other->device());
  }
  check_scales(a, b, scale_a, scale_b);
  const int64_t m = a.size(0);
  const int64_t n = b.size(1);
  const int64_t k = a.size(1);
  if (bias.defined() && (bias.numel() != n || !is_float(bias.dtype())))
    fail("{}: expected a bias of {} floats, but got {} {}", kName, n, bias.dtype(), bias.sizes());
  // PyTorch checks this scale and then leaves it unused.
  if (scale_result.defined() &&
      (scale_result.numel() != 1 || scale_result.dtype() != DType::Float32))
    fail("{}: scale_result must be one float32", kName);
  const DType dtype = out_dtype.value_or(a.dtype());
  if (!is_float(dtype)) fail("{}: expected a float out_dtype, but got {}", kName, dtype);

  const Tensor rows = reshape(scale_a, {scale_a.numel()});
  const Tensor columns = reshape(scale_b, {scale_b.numel()});
  const Tensor added = bias.defined() ? reshape(bias, {n}) : bias;
  if (!chip(a.device()).simt) {
    const Tensor product = matmul(to_dtype(a, DType::Float32), to_dtype(b, DType::Float32)) *
                           unsqueeze(rows, 1) * columns;
    return to_dtype(added.defined() ? product + to_dtype(added, DType::Float32) : product, dtype);
  }
  const Tensor out = Tensor::empty({m, n}, dtype, a.device());
  if (out.numel() == 0) return out;
  const auto line = [](const Tensor& values, int64_t length) {
    return Strided(values, {length}, {values.size(0) == 1 ? 0 : values.stride(0)});
  };
  // How the tensor cores round sums of fp8 depends on the block. Sums of bfloat16 need no steps.
  const bool widens = must_be_deterministic;
  const Tensor left = widens ? to_dtype(a, DType::BFloat16) : a;
  const Tensor right = widens ? to_dtype(b, DType::BFloat16) : b;
  const Fp8Scaling scaling{line(rows, m), line(columns, n), fast || widens};
  simt_gemm({Strided(left, {1, m, k}, {0, left.stride(0), left.stride(1)}),
             Strided(right, {1, k, n}, {0, right.stride(0), right.stride(1)}),
             Strided(added, {1, m, n}, {0, 0, added.defined() ? added.stride(0) : 0}),
             Strided(out, {1, m, n}, {0, n, 1})},
            &scaling);
  return out;
}

const Op<decltype(run_scaled_mm)> kScaledMm{
    "_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
    "Tensor? scale_result=None, ScalarType? out_dtype=None, bool use_fast_accum=False) -> Tensor",
    {.kernel = run_scaled_mm}};

}  // namespace
}  // namespace rushlight::ops
