#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/pointwise/logical.h"
#include "rushlight/ops/reduction/sum.h"

namespace rushlight::ops {
namespace {

constexpr Reducer kProduct{
    .name = "prod",
    .identity = [](DType dtype) { return Tiles{ir::full({}, 1, dtype)}; },
    .combine = [](List<Tile> a, List<Tile> b) { return Tiles{a[0] * b[0]}; }};

Tensor product_of_others(const Tensor& x, OptionalInt dim);

const Op<Tensor(const Tensor&, OptionalInt, bool, OptionalDType)> prod{
    "prod(Tensor self, int? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    {.kernel =
         [](const Tensor& self, OptionalInt dim, bool keepdim, OptionalDType dtype) {
           return accumulate(kProduct, self, listed(dim), keepdim, accumulated_dtype(self, dtype));
         },
     .derivative =
         [](Recorder& r, const Tensor& self, OptionalInt dim, bool, OptionalDType) {
           r.holomorphic();
           r.gradient(self, [x = r.save(self), dim](const Tensor& grad) {
             const Tensor input = to_dtype(*x, compute_type(grad.dtype()));
             return unreduce(grad, {listed(dim), input.dim()}, input.sizes()) *
                    product_of_others(input, dim);
           });
         }}};

/// For each element, the product of the rest. Zeros cannot be divided out, so they are counted.
Tensor product_of_others(const Tensor& x, OptionalInt dim) {
  const auto sum_of_others = [&](const Tensor& part) {
    return sum(part, listed(dim), true) - part;
  };
  const Tensor is_zero = eq(x, 0);
  const Tensor other_zeros = sum_of_others(to_dtype(is_zero, DType::Int64));
  // A single other zero enters as itself, so that the second derivative sees it.
  const Tensor zero_factor =
      where(eq(other_zeros, 1), sum_of_others(where(is_zero, x, 0)), eq(other_zeros, 0));
  const Tensor nonzero = where(is_zero, 1, x);
  const Tensor rest = prod(nonzero, dim, true) / nonzero;
  // The product of the rest may overflow where the whole, having a zero, does not.
  return where(logical_and(gt(other_zeros, 0), isinf(rest)), 0, rest) * zero_factor;
}

}  // namespace
}  // namespace rushlight::ops
