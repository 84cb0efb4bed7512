// Losses that compare an input with a target element by element.

#include "rushlight/ops/loss/reduction.h"
#include "rushlight/ops/pointwise/arithmetic.h"

namespace rushlight::ops {
namespace {

using Plain = Op<Tensor(const Tensor&, const Tensor&, int64_t)>;
using WithWidth = Op<Tensor(const Tensor&, const Tensor&, int64_t, double)>;

/// Keeps the loss of a confident, wrong probability finite.
Tile bounded(const Tile& logarithm) { return ir::maximum(logarithm, -100); }

/// log(1 + exp(x)), without overflow. Unlike one through `abs`, this form has the right
/// derivatives at 0.
Tile softplus(const Tile& x) {
  return ir::where(x > 0, x, 0) + ir::log1p(ir::exp(ir::where(x > 0, -x, x)));
}

const Pointwise kSquaredError{
    Unlisted(),
    "mse_loss(Tensor self, Tensor target) -> Tensor",
    {.forward = [](Tile x, Tile y) { return ir::square(x - y); }, .accepts = kFloats}};

const Pointwise kAbsoluteError{Unlisted(),
                               "l1_loss(Tensor self, Tensor target) -> Tensor",
                               {.forward = [](Tile x, Tile y) { return ir::abs(x - y); },
                                .promote = Promote::ToReal,
                                .accepts = kNumbersOrComplex}};

const Pointwise kHuber{Unlisted(),
                       "huber_loss(Tensor self, Tensor target, float width, float scale) -> Tensor",
                       {.forward =
                            [](Tile x, Tile y, Tile width, Tile scale) {
                              const Tile distance = ir::abs(x - y);
                              // NaN takes the square, whose gradient is NaN too.
                              return scale * ir::where(distance >= width,
                                                       width * (distance - 0.5 * width),
                                                       0.5 * ir::square(x - y));
                            },
                        .accepts = kFloats}};

const Pointwise kBinaryEntropy{
    Unlisted(),
    "binary_cross_entropy(Tensor self, Tensor target) -> Tensor",
    {.forward =
         [](Tile p, Tile y) {
           ir::check((p >= 0) & (p <= 1) & (y >= 0) & (y <= 1), RuntimeError,
                     "binary_cross_entropy: all elements of the input and the target should be "
                     "between 0 and 1");
           return (y - 1) * bounded(ir::log1p(-p)) - y * bounded(ir::log(p));
         },
     .backward = {
         [](Tile grad, Tile p, Tile y, Tile) {
           return grad * (p - y) / ir::maximum((1 - p) * p, 1e-12);
         },
         [](Tile grad, Tile p, Tile, Tile) { return grad * (ir::log1p(-p) - ir::log(p)); }},
     .accepts = kFloats}};

const Pointwise kLogitEntropy{
    Unlisted(),
    "binary_cross_entropy_with_logits(Tensor self, Tensor target, Operand pos_weight) -> Tensor",
    {.forward = [](Tile x, Tile y,
                   Tile positive) { return (1 - y) * softplus(x) + positive * y * softplus(-x); },
     .accepts = kFloats}};

const Pointwise kDivergence{
    Unlisted(),
    "kl_div(Tensor self, Tensor target) -> Tensor",
    {.forward = [](Tile x, Tile y) { return y * (ir::log(ir::where(y == 0, 1, y)) - x); },
     .accepts = kFloats}};

const Pointwise kLogDivergence{
    Unlisted(),
    "kl_div(Tensor self, Tensor target) -> Tensor",
    {.forward = [](Tile x, Tile y) { return ir::exp(y) * (y - x); }, .accepts = kFloats}};

/// Raises if the target or a weight broadcast the losses beyond the input's shape.
Tensor reduce_weighted(std::string_view op, const Tensor& input, const Tensor& losses,
                       const Tensor& weight, int64_t reduction) {
  const Tensor weighted = weight.defined() ? losses * weight : losses;
  if (weighted.sizes() != input.sizes()) {
    fail("{}: the target and weights must expand to the input {}, but give {}", op, input.sizes(),
         weighted.sizes());
  }
  return reduce_loss(weighted, reduction);
}

}  // namespace

const Plain mse_loss{
    "mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
    {.composed = [](const Tensor& x, const Tensor& y,
                    int64_t reduction) { return reduce_loss(kSquaredError(x, y), reduction); },
     .forms = kHidden}};

const Plain l1_loss{
    "l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
    {.composed = [](const Tensor& x, const Tensor& y,
                    int64_t reduction) { return reduce_loss(kAbsoluteError(x, y), reduction); },
     .forms = kHidden}};

const WithWidth smooth_l1_loss{
    "smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0) -> Tensor",
    {.composed =
         [](const Tensor& x, const Tensor& y, int64_t reduction, double beta) {
           if (!(beta >= 0)) fail("smooth_l1_loss: beta must not be negative, but got {}", beta);
           return reduce_loss(beta == 0 ? kAbsoluteError(x, y) : kHuber(x, y, beta, 1 / beta),
                              reduction);
         },
     .forms = kHidden}};

const WithWidth huber_loss{
    "huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0) -> Tensor",
    {.composed =
         [](const Tensor& x, const Tensor& y, int64_t reduction, double delta) {
           if (!(delta > 0)) fail("huber_loss: delta must be positive, but got {}", delta);
           return reduce_loss(kHuber(x, y, delta, 1.0), reduction);
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, int64_t)> binary_cross_entropy{
    "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> "
    "Tensor",
    {.composed =
         [](const Tensor& x, const Tensor& y, const Tensor& weight, int64_t reduction) {
           if (x.dtype() != y.dtype()) {
             fail("binary_cross_entropy: the input is {}, but the target is {}", x.dtype(),
                  y.dtype());
           }
           return reduce_weighted("binary_cross_entropy", x, kBinaryEntropy(x, y), weight,
                                  reduction);
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&, int64_t)>
    binary_cross_entropy_with_logits{
        "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? "
        "pos_weight=None, int reduction=1) -> Tensor",
        {.composed =
             [](const Tensor& x, const Tensor& y, const Tensor& weight, const Tensor& positive,
                int64_t reduction) {
               const Tensor losses =
                   kLogitEntropy(x, y, positive.defined() ? Box(positive) : Box(1));
               return reduce_weighted("binary_cross_entropy_with_logits", x, losses, weight,
                                      reduction);
             },
         .forms = kFunction}};

const Op<Tensor(const Tensor&, const Tensor&, int64_t, bool)> kl_div{
    "kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor",
    {.composed =
         [](const Tensor& x, const Tensor& y, int64_t reduction, bool log_target) {
           return reduce_loss((log_target ? kLogDivergence : kDivergence)(x, y), reduction);
         },
     .forms = kFunction}};

}  // namespace rushlight::ops
