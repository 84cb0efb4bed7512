#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/pointwise/unary.h"

#include <algorithm>
#include <utility>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/scan/scan.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

const Scanner kRunningSum{.name = "cumsum",
                          .identity = [](DType compute) { return Tiles{ir::zeros({}, compute)}; },
                          .combine =
                              [](List<Tile> a, List<Tile> b) {
                                return Tiles{a[0].dtype() == ir::i1 ? a[0] | b[0] : a[0] + b[0]};
                              }};

const Scanner kRunningProduct{
    .name = "cumprod",
    .identity = [](DType compute) { return Tiles{ir::full({}, 1, compute)}; },
    .combine =
        [](List<Tile> a, List<Tile> b) {
          return Tiles{a[0].dtype() == ir::i1 ? a[0] & b[0] : a[0] * b[0]};
        }};

const Scanner kRunningLogSum{
    .name = "logcumsumexp",
    .identity = [](DType compute) { return Tiles{ir::full({}, -ir::kInfinity, compute)}; },
    .combine = [](List<Tile> a, List<Tile> b) { return Tiles{logaddexp.apply({a[0], b[0]})}; }};

/// The state (b, a) is the function h -> a h + b.
const Scanner kRunningAffine{
    .name = "linear_recurrence",
    .identity =
        [](DType compute) { return Tiles{ir::zeros({}, compute), ir::full({}, 1, compute)}; },
    .combine =
        [](List<Tile> a, List<Tile> b) {
          // A product of factors may overflow where the recurrence, being zero, does not.
          return Tiles{ir::where(a[0] == 0, b[0], a[0] * b[1] + b[0]), a[1] * b[1]};
        }};

/// NaN beats every number, and of equals the later wins.
template <bool kLargest>
const Scanner kRunningExtreme{
    .name = kLargest ? "cummax" : "cummin",
    .identity =
        [](DType compute) {
          return Tiles{kLargest ? ir::lowest({}, compute) : ir::highest({}, compute),
                       ir::zeros({}, ir::i64)};
        },
    .combine =
        [](List<Tile> a, List<Tile> b) {
          const Tile later = ir::is_nan(b[0]) | (kLargest ? b[0] >= a[0] : b[0] <= a[0]);
          return Tiles{ir::where(later, b[0], a[0]), ir::where(later, b[1], a[1])};
        },
    .indexed = true};

/// One element after another gathers more rounding error than a GPU's tree does, so the CPU
/// accumulates float32 in float64, as PyTorch does.
DType accumulator_for(DType dtype, Device device) {
  const bool widens = real_type(dtype) == DType::Float32 && device.is_cpu();
  return widens ? promote_types(dtype, DType::Float64) : compute_type(dtype);
}

template <const Scanner& kScanner>
Tensor accumulate(const Tensor& self, int64_t dim, OptionalDType dtype) {
  const DType result = accumulated_dtype(self, dtype);
  const Tensor input = category(result) < category(self.dtype()) ? to_dtype(self, result) : self;
  return scan(kScanner, {input}, dim, result, accumulator_for(result, self.device()))[0];
}

/// Moves each element one place on along `dim`, and puts `first` in front.
Tensor delayed(const Tensor& x, int64_t dim, Scalar first) {
  if (x.dim() == 0 || x.numel() == 0) return full_like(x, first, {});
  Shape pad(2 * (x.dim() - 1 - wrap_dim(dim, x.dim())));
  pad.append({1, -1});
  return constant_pad_nd(x, pad, first);
}

Tensor from_the_end(const Tensor& terms, const Tensor& factors, int64_t dim);

/// h[i] = factors[i] h[i - 1] + terms[i]
const Op<Tensor(const Tensor&, const Tensor&, int64_t)> kLinearRecurrence{
    "_linear_recurrence(Tensor terms, Tensor factors, int dim) -> Tensor",
    {.kernel =
         [](const Tensor& terms, const Tensor& factors, int64_t dim) {
           if (!is_inexact(terms.dtype()))
             fail("_linear_recurrence: expected floats, but got {}", terms.dtype());
           return scan(kRunningAffine, {terms, expand(factors, terms.sizes())}, dim, terms.dtype(),
                       accumulator_for(terms.dtype(), terms.device()))[0];
         },
     .derivative =
         [](Recorder& r, const Tensor& terms, const Tensor& factors, int64_t dim) {
           r.holomorphic();
           r.gradients({terms, factors}, [dim, factors = r.save(factors),
                                          result = r.save(r.result())](const Gradients& grads) {
             const Tensor carried = from_the_end(grads[0], *factors, dim);
             return Tensors{carried, carried * delayed(*result, dim, 0)};
           });
         },
     .forms = kHidden}};

/// h[i] = factors[i + 1] h[i + 1] + terms[i]
Tensor from_the_end(const Tensor& terms, const Tensor& factors, int64_t dim) {
  return flip(kLinearRecurrence(flip(terms, {dim}), delayed(flip(factors, {dim}), dim, 0), dim),
              {dim});
}

template <bool kLargest>
Tensors running_extreme(const Tensor& self, int64_t dim) {
  return scan(kRunningExtreme<kLargest>, {self}, dim, self.dtype(), compute_type(self.dtype()));
}

void derive_extreme(Recorder& r, const Tensor& self, int64_t dim) {
  r.gradient(self, [dim, indices = r.save(r.result(1))](const Tensor& grad) {
    Tensor whole = zeros(grad.sizes(), grad.options());
    scatter_add.in_place(whole, dim, *indices, grad);
    return whole;
  });
}

Tensor differences(const Tensor& self, int64_t n, int64_t dim, const Tensor& prepend,
                   const Tensor& append) {
  if (self.dim() == 0) fail("diff: expected at least one dimension");
  if (n < 0) fail("diff: the order must not be negative, but got {}", n);
  Tensors parts;
  for (const Tensor* part : {&prepend, &self, &append}) {
    if (part->defined()) parts.push_back(*part);
  }
  if (n == 0) return clone(self);
  Tensor result = parts.size() > 1 ? cat(parts, dim) : self;
  n = std::clamp<int64_t>(result.size(dim), 1, n);
  // Without elements only the length changes, and one step can take it the rest of the way.
  if (result.numel() == 0) result = slice(result, dim, std::exchange(n, 1) - 1);
  for (; n > 0; --n) {
    const Tensor later = slice(result, dim, 1);
    const Tensor earlier = slice(result, dim, 0, -1);
    result = result.dtype() == DType::Bool ? ne(later, earlier) : later - earlier;
  }
  return result;
}

}  // namespace

const Op<Tensor(const Tensor&, int64_t, OptionalDType)> cumsum{
    "cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
    {.kernel = accumulate<kRunningSum>,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, OptionalDType) {
           r.gradient(self, [dim](const Tensor& grad) {
             return flip(cumsum(flip(grad, {dim}), dim), {dim});
           });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, OptionalDType)> cumprod{
    "cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
    {.kernel = accumulate<kRunningProduct>,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, OptionalDType) {
           r.holomorphic();
           // Nothing is divided, so a zero is no special case.
           r.gradient(self,
                      [dim, self = r.save(self), result = r.save(r.result())](const Tensor& grad) {
                        return delayed(*result, dim, 1) * from_the_end(grad, *self, dim);
                      });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t)> logcumsumexp{
    "logcumsumexp(Tensor self, int dim) -> Tensor",
    {.kernel =
         [](const Tensor& self, int64_t dim) {
           if (!is_inexact(self.dtype())) {
             fail<NotImplementedError>("logcumsumexp is not implemented for {}", self.dtype());
           }
           return accumulate<kRunningLogSum>(self, dim, {});
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim) {
           r.holomorphic();
           // Only differences are exponentiated, and none of them is positive.
           r.gradient(self, [dim, x = r.save(self), y = r.save(r.result())](const Tensor& grad) {
             const Tensor totals = to_dtype(*y, compute_type(grad.dtype()));
             const Tensor kept = exp(delayed(totals, dim, -ir::kInfinity) - totals);
             return exp(*x - totals) * from_the_end(to_dtype(grad, totals.dtype()), kept, dim);
           });
         }}};

const Op<Tensors(const Tensor&, int64_t)> cummax{
    "cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
    {.kernel = running_extreme<true>, .derivative = derive_extreme}};

const Op<Tensors(const Tensor&, int64_t)> cummin{
    "cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
    {.kernel = running_extreme<false>, .derivative = derive_extreme}};

const Op<Tensor(const Tensor&, int64_t, int64_t, const Tensor&, const Tensor&)> diff{
    "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
    {.composed = differences}};

}  // namespace rushlight::ops
