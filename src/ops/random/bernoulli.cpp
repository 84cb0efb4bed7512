// Coin tosses, and dropout.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/random/random.h"
#include "rushlight/ops/random/sample.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

constexpr Distribution kToss{"bernoulli", [](List<Tile> draws, List<Tile> p, DType) {
                               return Tiles{unit_interval(draws[0]) < p[0]};
                             }};

const Pointwise kBelow{Unlisted(),
                       "bernoulli(Tensor draw, Tensor p) -> Tensor",
                       {.forward =
                            [](Tile draw, Tile p) {
                              ir::check((p >= 0) & (p <= 1), RuntimeError,
                                        "bernoulli: every probability must be between 0 and 1");
                              return draw < p;
                            },
                        .promote = Promote::ToBool}};

void check_probability(std::string_view op, double p) {
  if (!(p >= 0 && p <= 1)) fail("{}: the probability must be between 0 and 1, but is {}", op, p);
}

void toss(const Tensor& self, const Box& p, Generator* generator) {
  if (p.is_scalar()) {
    check_probability("bernoulli", p.as<double>());
    const bool wide = self.device().is_cpu();  // As PyTorch's stream has it.
    sample_into(self, {kToss, wide, {{p.scalar(), wide ? ir::f64 : ir::f32}}}, generator);
    return;
  }
  const Tensor& chances = p.tensor();
  check_float_samples("bernoulli", chances.dtype());
  check_result_fits("bernoulli", broadcast_shapes(self.sizes(), chances.sizes()), ir::i1, self);
  const Tensor draws = empty_like(self, {compute_type(chances.dtype())});
  uniform.in_place(draws, 0, 1, generator);
  copy.in_place(self, kBelow(draws, to(chances, self.device())));
}

Tensor tossed(const Tensor& self, const Box& p, Generator* generator) {
  Tensor result = empty(self.sizes(), self.options());
  toss(result, p, generator);
  return result;
}

void derive_zero(Recorder& r, TensorList inputs) {
  for (const Tensor& input : inputs) {
    r.gradient(input, [](const Tensor& grad) { return zeros_like(grad); });
  }
}

const Op<Tensor(const Tensor&, Generator*)> kTossEach{
    "bernoulli(Tensor self, *, Generator? generator=None) -> Tensor",
    {.kernel = [](const Tensor& self,
                  Generator* generator) { return tossed(self, self, generator); },
     .derivative = [](Recorder& r, const Tensor& self, Generator*) { derive_zero(r, {self}); }}};

const Pointwise kKeep{
    Unlisted(),
    "dropout(Tensor self, Tensor mask, float scale) -> Tensor",
    {.forward = [](Tile x, Tile kept, Tile scale) { return x * ir::where(kept, scale, 0); },
     .accepts = kFloatsOrComplex,
     .masks = 2}};

/// 1 / kept, rounded as PyTorch rounds it: on the CPU, to the input's own type.
Scalar survivor_scale(const Tensor& input, double kept) {
  if (real_type(input.dtype()) == ir::f64) return 1 / kept;
  const Scalar scale = 1 / static_cast<float>(kept);
  return input.device().is_cpu() && is_float(input.dtype()) ? rounded_to(scale, input.dtype())
                                                            : scale;
}

Tensor drop(const Tensor& input, double p, bool train) {
  check_probability("dropout", p);
  if (!train || p == 0 || input.numel() == 0) return input;
  if (p == 1) return input * 0;
  const Tensor kept = empty_like(input, {ir::i1});
  bernoulli.in_place(kept, 1 - p);
  return kKeep(input, kept, survivor_scale(input, 1 - p));
}

}  // namespace

const Op<Tensor(const Tensor&, const Box&, Generator*)> bernoulli{
    "bernoulli.p(Tensor self, Operand p=0.5, *, Generator? generator=None) -> Tensor",
    {.kernel = tossed,
     .in_place = toss,
     .derivative =
         [](Recorder& r, const Tensor& self, const Box& p, Generator*) {
           derive_zero(r, {self});
           derive_zero(r, p.tensors());
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, double, bool)> dropout{
    "dropout(Tensor input, float p, bool train) -> Tensor",
    {.composed = drop, .forms = kFunction | kInPlace}};

}  // namespace rushlight::ops
