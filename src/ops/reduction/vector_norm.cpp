#include <cmath>

#include "rushlight/ops/complex/complex.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/reduction/extreme.h"
#include "rushlight/ops/reduction/statistics.h"
#include "rushlight/ops/reduction/sum.h"

namespace rushlight::ops {
namespace {

Tiles zero(DType dtype) { return {ir::zeros({}, dtype)}; }
Tiles plus(List<Tile> a, List<Tile> b) { return {a[0] + b[0]}; }
Tiles magnitude(Tile x, Tile, Tile) { return {ir::abs(x)}; }

constexpr Reducer kNonzeros{
    .name = "norm",
    .identity = zero,
    .start = [](Tile x, Tile, Tile) { return Tiles{(x != 0).to(x.dtype())}; },
    .combine = plus};

constexpr Reducer kMagnitudes{
    .name = "norm", .identity = zero, .start = magnitude, .combine = plus};

constexpr Reducer kEuclidean{
    .name = "norm",
    .identity = zero,
    .start = [](Tile x, Tile, Tile) { return Tiles{x * x}; },
    .combine = plus,
    .finish = [](List<Tile> state, Tile, Tile) { return Tiles{ir::sqrt(state[0])}; }};

constexpr Reducer kPowers{
    .name = "norm",
    .identity = zero,
    .start = [](Tile x, Tile, Tile order) { return Tiles{ir::pow(ir::abs(x), order)}; },
    .combine = plus,
    .finish = [](List<Tile> state, Tile,
                 Tile order) { return Tiles{ir::pow(state[0], 1 / order)}; }};

constexpr Reducer kLargest{
    .name = "norm",
    .identity = zero,
    .start = magnitude,
    .combine = [](List<Tile> a, List<Tile> b) { return Tiles{ir::maximum(a[0], b[0])}; }};

constexpr Reducer kSmallest{
    .name = "norm",
    .identity = [](DType dtype) { return Tiles{ir::highest({}, dtype)}; },
    .start = magnitude,
    .combine = [](List<Tile> a, List<Tile> b) { return Tiles{ir::minimum(a[0], b[0])}; }};

const Reducer& reducer_for(double order, int64_t count) {
  if (std::isinf(order)) return order > 0 ? kLargest : kSmallest;
  if (order == 0) return kNonzeros;
  // A lone element is its own norm, even where its power would overflow.
  if (order == 1 || count == 1) return kMagnitudes;
  return order == 2 ? kEuclidean : kPowers;
}

Tensor measure(const Tensor& self, Scalar ord, IntList dim, bool keepdim, OptionalDType dtype) {
  const DType result = dtype.value_or(self.dtype());
  if (is_complex(self.dtype())) {
    if (promote_types(self.dtype(), result) != result) {
      fail("vector_norm: dtype={} cannot hold an input of {}", result, self.dtype());
    }
    return measure(abs(to_dtype(self, result)), ord, dim, keepdim, {});
  }
  if (!is_float(self.dtype())) fail("vector_norm takes floats, but got {}", self.dtype());
  if (!is_float(result) || promote_types(self.dtype(), result) != result) {
    fail("vector_norm: dtype={} cannot hold an input of {}", result, self.dtype());
  }
  const double order = ord.to_double();
  const Dims dims(dim, self.dim());
  const int64_t count = dims.count(self.sizes());
  if ((order < 0 || std::isinf(order)) && count == 0) {
    fail("vector_norm: order {} needs at least one element, but the shape is {}", ord,
         self.sizes());
  }
  return reduce(reducer_for(order, count), self,
                {dims, keepdim, compute_type(result), {result}, order})[0];
}

const Pointwise kEuclideanSlope{
    Unlisted(),
    "norm_backward(Tensor self, Tensor result, Tensor grad) -> Tensor",
    {.forward = [](Tile x, Tile norm,
                   Tile grad) { return grad * ir::where(norm == 0, 0, x / norm); },
     .accepts = kAnyOrComplex}};

const Pointwise kPowerSlope{
    Unlisted(),
    "norm_backward(Tensor self, Tensor result, Tensor grad, float ord) -> Tensor",
    {.forward = [](Tile x, Tile norm, Tile grad, Tile order) {
      const Tile slope = sign.apply({x}) * ir::pow(ir::abs(x) / norm, order - 1);
      return ir::where((x == 0) | (norm == 0), 0, grad * slope);
    }}};

const Pointwise kAttains{
    Unlisted(),
    "norm_backward(Tensor self, Tensor result) -> Tensor",
    {.forward = [](Tile x, Tile norm) { return (ir::abs(x) == norm) | ir::is_nan(x); },
     .promote = Promote::ToBool}};

Tensor norm_gradient(const Tensor& input, const Tensor& result, const Tensor& reduced_grad,
                     IntList dim, double order) {
  if (is_complex(input.dtype()) && order != 2) {
    const Tensor wide = to_dtype(input, complex_type(result.dtype()));
    return sgn(wide) * norm_gradient(abs(wide), result, reduced_grad, dim, order);
  }
  const Dims dims(dim, input.dim());
  const Tensor grad = unreduce(reduced_grad, dims, input.sizes());
  if (order == 0) return zeros_like(input);
  if (order == 1) return sign(input) * grad;
  const Tensor norm = unreduce(result, dims, input.sizes());
  if (order == 2) return kEuclideanSlope(input, norm, grad);
  if (!std::isinf(order)) return kPowerSlope(input, norm, grad, order);
  return shared_among(kAttains(input, norm), sign(input) * grad, dim);
}

void derive_norm(Recorder& r, const Tensor& self, Scalar ord, IntList dim, bool, OptionalDType) {
  r.handles_complex();
  r.gradient(self,
             [x = r.save(self), y = r.save(r.result()), dim = Shape(dim), order = ord.to_double()](
                 const Tensor& grad) { return norm_gradient(*x, *y, grad, dim, order); });
}

}  // namespace

const Op<Tensor(const Tensor&, Scalar, IntList, bool, OptionalDType)> linalg_vector_norm{
    "linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
    "ScalarType? dtype=None) -> Tensor",
    {.kernel = measure, .derivative = derive_norm, .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, Scalar)> dist{
    "dist(Tensor self, Tensor other, Scalar p=2) -> Tensor",
    {.composed = [](const Tensor& self, const Tensor& other, Scalar p) {
      return linalg_vector_norm(self - other, p);
    }}};

}  // namespace rushlight::ops
