#include "rushlight/ops/normalization/softmax.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

enum class Variant : uint8_t { Plain, Log, Safe };

void softmax_rows(const Array& input, const Array& out, const Tile& per_program, RowTiling tiling,
                  Variant variant) {
  Rows::each(input, per_program, tiling, compute_type(out.dtype()), [&](Rows& rows) {
    const auto x = [&](const Tile& at) { return rows.load(input, at, -ir::kInfinity); };
    Tile peak = rows.max(x);
    if (variant == Variant::Safe) peak = softmax_shift(peak);
    Tile total = rows.sum([&](const Tile& at) { return ir::exp(x(at) - peak); });
    if (variant == Variant::Safe) total = ir::where(total == 0, 1, total);
    const Tile norm = variant == Variant::Log ? ir::log(total) : 1 / total;
    rows.store(out, [&](const Tile& at) {
      return variant == Variant::Log ? x(at) - peak - norm : ir::exp(x(at) - peak) * norm;
    });
  });
}

void softmax_backward_rows(const Array& grad, const Array& result, const Array& out,
                           const Tile& per_program, RowTiling tiling, bool log) {
  Rows::each(result, per_program, tiling, compute_type(result.dtype()), [&](Rows& rows) {
    const auto g = [&](const Tile& at) { return rows.load(grad, at); };
    const auto y = [&](const Tile& at) { return rows.load(result, at); };
    const Tile total = rows.sum([&](const Tile& at) { return log ? g(at) : g(at) * y(at); });
    rows.store(out, [&](const Tile& at) {
      return log ? g(at) - ir::exp(y(at)) * total : y(at) * (g(at) - total);
    });
  });
}

const Kernel kSoftmax{"softmax", softmax_rows};
const Kernel kSoftmaxBackward{"softmax_backward", softmax_backward_rows};

/// Whether rows must be moved to the last dimension, so that they are summed as a single row is.
bool must_turn(const RowSpace& space) { return must_be_deterministic && space.tiling().across; }

template <Variant kVariant>
Tensor run_softmax(const Tensor& self, int64_t dim, OptionalDType dtype) {
  const DType result = dtype.value_or(self.dtype());
  RowSpace space(self, dim);
  if (must_turn(space))
    return contiguous(
               transpose(run_softmax<kVariant>(transpose(self, dim, -1), -1, dtype), dim, -1))
        .detached();
  const Tensor out = Tensor::empty(self.sizes(), result, self.device());
  if (out.numel() == 0) return out;
  check_real(kVariant == Variant::Log ? "log_softmax" : "softmax", result);
  // Widening loses nothing, so the kernel can do it.
  const bool widens = is_float(self.dtype()) && size_of(self.dtype()) < size_of(result);
  const Tensor input = widens || result == self.dtype() ? self : to_dtype(self, result);
  kSoftmax.launch(space.grid(), space.whole(input), space.whole(out), space.per_program(),
                  space.tiling(), kVariant);
  return out;
}

template <bool kLog>
Tensor run_backward(const Tensor& grad, const Tensor& result, int64_t dim, DType input_dtype) {
  check_real("softmax_backward", result.dtype());
  if (grad.sizes() != result.sizes()) {
    fail("softmax_backward: the gradient {} does not match the output {}", grad.sizes(),
         result.sizes());
  }
  RowSpace space(result, dim);
  if (must_turn(space)) {
    const auto turned = [&](const Tensor& tensor) { return transpose(tensor, dim, -1); };
    return contiguous(turned(run_backward<kLog>(turned(grad), turned(result), -1, input_dtype)))
        .detached();
  }
  const Tensor out = Tensor::empty(result.sizes(), input_dtype, result.device());
  if (out.numel() == 0) return out;
  kSoftmaxBackward.launch(space.grid(), space.whole(grad), space.whole(result), space.whole(out),
                          space.per_program(), space.tiling(), kLog);
  return out;
}

using BackwardOp = Op<Tensor(const Tensor&, const Tensor&, int64_t, DType)>;

const BackwardOp kBackward{
    "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> "
    "Tensor",
    {.kernel = run_backward<false>, .forms = kFunction}};

const BackwardOp kLogBackward{
    "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
    "input_dtype) -> Tensor",
    {.kernel = run_backward<true>, .forms = kFunction}};

Tensor composed_backward(const Tensor& grad, const Tensor& result, int64_t dim, bool log) {
  const Tensor g = to_dtype(grad, compute_type(result.dtype()));
  const Tensor y = to_dtype(result, g.dtype());
  return log ? g - exp(y) * sum(g, {dim}, true) : y * (g - sum(g * y, {dim}, true));
}

template <bool kLog>
void derive_softmax(Recorder& r, const Tensor& self, int64_t dim, OptionalDType) {
  r.gradient(self, [result = r.save(r.result()), dim, dtype = self.dtype()](const Tensor& grad) {
    if (is_grad_enabled()) return composed_backward(grad, *result, dim, kLog);
    return (kLog ? kLogBackward : kBackward)(grad, *result, dim, dtype);
  });
}

}  // namespace

const SoftmaxOp softmax{
    "softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_softmax<Variant::Plain>, .derivative = derive_softmax<false>}};

const SoftmaxOp log_softmax{
    "log_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_softmax<Variant::Log>, .derivative = derive_softmax<true>}};

const SoftmaxOp safe_softmax{
    "_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_softmax<Variant::Safe>,
     .derivative = derive_softmax<false>,
     .forms = kFunction}};

}  // namespace rushlight::ops
