// Activation functions made of pieces. At a corner each has the gradient that PyTorch gives it.

#include "rushlight/ops/pointwise/activation.h"
#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using Choice = PointwiseChoice::Choice;

Tile leaky(const Tile& x, const Tile& slope) { return ir::where(x > 0, x, x * slope); }

const Pointwise kLearnedSlope{
    Unlisted(),
    "prelu(Tensor self, Tensor weight) -> Tensor",
    {.forward = [](Tile x, Tile slope) { return leaky(x, slope); }, .accepts = kFloats}};

Tensor with_learned_slopes(const Tensor& self, const Tensor& weight) {
  const int64_t channels = self.dim() > 1 ? self.size(1) : 1;
  if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    fail("prelu: the weight must have 1 or {} elements in one dimension, but has shape {}",
         channels, weight.sizes());
  }
  if (weight.dtype() != self.dtype()) {
    fail("prelu: the dtypes must match, but got {} and {}", self.dtype(), weight.dtype());
  }
  Shape sizes(self.dim(), 1);
  if (self.dim() > 1) sizes[1] = weight.numel();
  return kLearnedSlope(self, reshape(weight, sizes));
}

const Pointwise kHardTanh{
    Unlisted(),
    "hardtanh(Tensor self, Scalar min_val, Scalar max_val) -> Tensor",
    {.forward = [](Tile x, Tile low, Tile high) { return formulas::clamp(x, low, high); },
     .backward = {[](Tile grad, Tile x, Tile low, Tile high, Tile) {
       return ir::where((x <= low) | (x >= high), 0, grad);
     }},
     .accepts = kNumbers}};

Choice choose_hardtanh(const Box* arguments) {
  const DType dtype = arguments[0].tensor().dtype();
  if (!is_integer(dtype) || is_signed(dtype)) return {kHardTanh, List<Box>(arguments, 3)};
  const int64_t low = arguments[1].scalar().to_int();
  const int64_t high = arguments[2].scalar().to_int();
  if (low < 0 || high < 0) fail("hardtanh: {} cannot hold the bounds {} and {}", dtype, low, high);
  return {kHardTanh, {arguments[0], low, high}};
}

const Pointwise kSoftShrink{
    Unlisted(),
    "softshrink(Tensor self, Scalar lambd) -> Tensor",
    {.forward = [](Tile x, Tile gap) { return x - formulas::clamp(x, -gap, gap); },
     .backward = {[](Tile grad, Tile x, Tile gap, Tile) {
       return ir::where(ir::abs(x) <= gap, 0, grad);
     }},
     .accepts = kFloats}};

Choice choose_softshrink(const Box* arguments) {
  const Scalar gap = arguments[1].scalar();
  if (!(gap.to_double() >= 0)) fail("softshrink: lambd must not be negative, but got {}", gap);
  gap.check_fits(arguments[0].tensor().dtype());
  return {kSoftShrink, List<Box>(arguments, 2)};
}

}  // namespace

const Pointwise relu{
    "relu(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return ir::where(x < 0, 0, x); },
     .backward = {[](Tile grad, Tile, Tile y) { return ir::where(y <= 0, 0, grad); }},
     .accepts = kNumbers}};

const Pointwise leaky_relu{"leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor",
                           {.forward = [](Tile x, Tile slope) { return leaky(x, slope); },
                            .accepts = kFloats,
                            .forms = kInPlace}};

const Op<Tensor(const Tensor&, const Tensor&)> prelu{"prelu(Tensor self, Tensor weight) -> Tensor",
                                                     {.composed = with_learned_slopes}};

const Pointwise threshold{
    "threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
    {.forward = [](Tile x, Tile limit, Tile value) { return ir::where(x <= limit, value, x); },
     .accepts = kNumbers,
     .forms = kFunction | kInPlace}};

const PointwiseChoice hardtanh{
    "hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", choose_hardtanh,
    kInPlace};

const PointwiseChoice relu6{
    "relu6(Tensor self) -> Tensor",
    [](const Box* arguments) -> Choice { return {kHardTanh, {arguments[0], 0, 6}}; }, kHidden};

const Pointwise hardsigmoid{
    "hardsigmoid(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return formulas::clamp(x + 3, 0, 6) / 6; },
     .backward = {[](Tile grad, Tile x, Tile) { return ir::where(ir::abs(x) < 3, grad / 6, 0); }},
     .accepts = kFloats,
     .forms = kInPlace}};

const Pointwise hardswish{"hardswish(Tensor self) -> Tensor",
                          {.forward = [](Tile x) { return x * formulas::clamp(x + 3, 0, 6) / 6; },
                           .backward = {[](Tile grad, Tile x, Tile) {
                             return ir::where(x <= -3, 0,
                                              ir::where(x < 3, grad * (x / 3 + 0.5), grad));
                           }},
                           .accepts = kFloats,
                           .forms = kInPlace}};

const Pointwise hardshrink{
    "hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
    {.forward = [](Tile x, Tile gap) { return ir::where(ir::abs(x) <= gap, 0, x); },
     .accepts = kFloats,
     .forms = kUsual}};

const PointwiseChoice softshrink{"softshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
                                 choose_softshrink, kHidden};

}  // namespace rushlight::ops
