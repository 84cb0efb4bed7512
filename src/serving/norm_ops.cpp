// The forms in which users call norm.h, and the two halves of a norm that ranks share.

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/pointwise/map.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/serving/norm.h"
#include "rushlight/serving/token_rows.h"

namespace rushlight::serving {
namespace {

using ops::OptionalDType;

Tensor run_rms(const Tensor& input, const Tensor& weight, const Tensor& bias, double eps,
               double weight_offset, const Tensor& scale, const Tensor& offset, OptionalDType dtype,
               const Tensor& mean_square) {
  return normalize({.op = "rms_norm",
                    .input = input,
                    .weight = weight,
                    .bias = bias,
                    .eps = eps,
                    .weight_offset = weight_offset,
                    .mean_square = mean_square,
                    .quantization = {scale, offset},
                    .dtype = dtype})
      .out;
}

const Op<decltype(run_rms)> kRms{
    "serving_rms_norm(Tensor input, Tensor? weight=None, Tensor? bias=None, *, float eps=1e-6, "
    "float weight_offset=0, Tensor? scale=None, Tensor? offset=None, ScalarType? dtype=None, "
    "Tensor? mean_square=None) -> Tensor",
    {.kernel = run_rms, .forms = kHidden}};

Tensors run_add_rms(const Tensor& input, const Tensor& residual, const Tensor& weight,
                    const Tensor& bias, double eps, double weight_offset, const Tensor& scale,
                    const Tensor& offset, OptionalDType dtype) {
  const Normalized result = normalize({.op = "add_rms_norm",
                                       .input = input,
                                       .residual = residual,
                                       .weight = weight,
                                       .bias = bias,
                                       .eps = eps,
                                       .weight_offset = weight_offset,
                                       .quantization = {scale, offset},
                                       .dtype = dtype});
  return {result.out, result.sum};
}

const Op<decltype(run_add_rms)> kAddRms{
    "serving_add_rms_norm(Tensor input, Tensor residual, Tensor? weight=None, Tensor? bias=None, "
    "*, float eps=1e-6, float weight_offset=0, Tensor? scale=None, Tensor? offset=None, "
    "ScalarType? dtype=None) -> (Tensor, Tensor)",
    {.kernel = run_add_rms, .forms = kHidden}};

Tensors run_gated(const Tensor& input, const Tensor& gate, const Tensor& weight, const Tensor& bias,
                  double eps, bool centred, bool gate_first, ops::OptionalInt group_size) {
  const Normalized result = normalize({.op = "gated_norm",
                                       .input = input,
                                       .weight = weight,
                                       .bias = bias,
                                       .kind = centred ? NormKind::Layer : NormKind::Rms,
                                       .eps = eps,
                                       .gate = gate,
                                       .gate_first = gate_first,
                                       .group_size = group_size,
                                       .with_moments = true});
  return {result.out, result.means, result.factors};
}

const Op<decltype(run_gated)> kGated{
    "serving_gated_norm(Tensor input, Tensor? gate, Tensor? weight=None, Tensor? bias=None, *, "
    "float eps=1e-6, bool centred=False, bool gate_first=False, int? group_size=None) -> "
    "(Tensor, Tensor, Tensor)",
    {.kernel = run_gated, .forms = kHidden}};

Tensor run_l2(const Tensor& input, double eps, OptionalDType dtype) {
  return normalize(
             {.op = "l2_norm", .input = input, .kind = NormKind::L2, .eps = eps, .dtype = dtype})
      .out;
}

const Op<decltype(run_l2)> kL2{
    "serving_l2_norm(Tensor input, *, float eps=1e-6, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_l2, .forms = kHidden}};

Tensor run_sum(const Tensor& input, OptionalDType dtype) {
  return normalize({.op = "sum_norm", .input = input, .kind = NormKind::Sum, .dtype = dtype}).out;
}

const Op<decltype(run_sum)> kSum{
    "serving_sum_norm(Tensor input, *, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_sum, .forms = kHidden}};

Tensor run_quantize(const Tensor& input, const Tensor& scale, const Tensor& offset,
                    OptionalDType dtype) {
  return normalize({.op = "quantize",
                    .input = input,
                    .kind = NormKind::None,
                    .quantization = {scale, offset},
                    .dtype = dtype})
      .out;
}

const Op<decltype(run_quantize)> kQuantize{
    "serving_quantize(Tensor input, Tensor scale, Tensor? offset=None, *, "
    "ScalarType? dtype=None) -> Tensor",
    {.kernel = run_quantize, .forms = kHidden}};

Tensors run_quantize_rows(const Tensor& input, OptionalDType dtype) {
  const Normalized result = normalize({.op = "quantize_rows",
                                       .input = input,
                                       .kind = NormKind::None,
                                       .quantization = {.per_row = true},
                                       .dtype = dtype});
  return {result.out, result.scales};
}

const Op<decltype(run_quantize_rows)> kQuantizeRows{
    "serving_quantize_rows(Tensor input, *, ScalarType? dtype=None) -> (Tensor, Tensor)",
    {.kernel = run_quantize_rows, .forms = kHidden}};

void mean_square_rows(const Array& input, const Array& out, const Tile& per_program,
                      RowTiling tiling) {
  Rows::each(input, per_program, tiling, compute_type(input.dtype()), [&](Rows& rows) {
    rows.store_per_row(out,
                       rows.mean([&](const Tile& at) { return ir::square(rows.load(input, at)); }));
  });
}

const Kernel kMeanSquareRows{"mean_square", mean_square_rows};

Tensor run_mean_square(const Tensor& input, OptionalDType dtype) {
  const Checks checks("mean_square", {input});
  checks.require(input.dim() > 0, "the input needs at least one dimension");
  checks.floats("input", input, input.sizes());
  const Tensor out = Tensor::empty(input.sizes().drop_back(),
                                   dtype.value_or(compute_type(input.dtype())), checks.device());
  checks.floats("the result", out, out.sizes());
  const RowPlan plan(out.numel(), input.size(-1), checks.device());
  Tensors copies;
  kMeanSquareRows.launch({plan.programs}, ops::uniform_rows(as_matrix(input), copies),
                         Strided(out, {out.numel()}, {1}).unspecialised(), plan.per_program,
                         plan.tiling);
  return out;
}

const Op<decltype(run_mean_square)> kMeanSquare{
    "serving_mean_square(Tensor input, *, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_mean_square, .forms = kHidden}};

const struct : ops::Mapping {
  Tile map(List<Tile> in, DType real, DType) const override {
    return in[0].to(real) * (in[3] + in[1].to(real)) + in[2].to(real);
  }
} kScaleAndShift{};

Tensor run_scale_shift(const Tensor& input, const Tensor& scale, const Tensor& shift,
                       double scale_offset) {
  const Checks checks("scale_shift", {input, scale, shift});
  const Tensors tensors{input, ops::expand(scale, input.sizes()),
                        ops::expand(shift, input.sizes())};
  ops::MapOperands operands;
  for (const Tensor& tensor : tensors) {
    checks.floats("each argument", tensor, input.sizes());
    operands.add(tensor);
  }
  const DType real = compute_type(input.dtype());
  operands.add(Argument(scale_offset, real));
  Tensor out = Tensor::empty(input.sizes(), input.dtype(), checks.device());
  ops::map_into(out, kScaleAndShift, real, operands);
  return out;
}

const Op<decltype(run_scale_shift)> kScaleShift{
    "serving_scale_shift(Tensor input, Tensor scale, Tensor shift, *, float scale_offset=1) -> "
    "Tensor",
    {.kernel = run_scale_shift, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
