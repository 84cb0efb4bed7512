// Integrals and slopes of sampled functions.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

/// The dtype of a quotient of `samples` and `spacing`.
DType quotient_type(std::string_view op, const Tensor& samples, const Box& spacing) {
  const DType dtype = result_type({samples, spacing});
  if (samples.dtype() == DType::Bool || result_type({spacing}) == DType::Bool) {
    fail("{} does not take bools", op);
  }
  return is_inexact(dtype) ? dtype : default_dtype();
}

/// A vector, as a tensor of `rank` dimensions that lies along `dim`.
Tensor laid_along(const Tensor& vector, int64_t dim, int64_t rank) {
  Shape sizes(rank, 1);
  sizes[dim] = vector.numel();
  return reshape(vector, sizes);
}

/// In the dtype for taking differences. Those of integers are taken exactly.
Tensor for_differences(const Tensor& x, DType compute) {
  return to_dtype(x, is_inexact(x.dtype()) ? promote_types(x.dtype(), compute) : DType::Int64);
}

/// The gaps between neighbours.
Tensor gaps_of(const Tensor& x, int64_t dim, DType compute) {
  return to_dtype(diff(for_differences(x, compute), 1, dim), compute);
}

/// `spacing` is the coordinates of the samples, or the one gap between them.
template <bool kCumulative>
Tensor integral(const Tensor& samples, const Box& spacing, int64_t dim) {
  const std::string_view op = kCumulative ? "cumulative_trapezoid" : "trapezoid";
  const int64_t length = samples.size(dim);
  dim = wrap_dim(dim, samples.dim()) - samples.dim();  // From the end, as broadcasting counts.
  const DType dtype = quotient_type(op, samples, spacing);
  const Tensor y = to_dtype(samples, compute_type(dtype));
  Tensor areas = slice(y, dim, 1) + slice(y, dim, 0, -1);
  if (spacing.is_tensor()) {
    Tensor x = spacing.tensor();
    if (x.dim() == 1) {
      if (x.numel() != length) fail("{}: x has {} points, but y has {}", op, x.numel(), length);
      x = laid_along(x, dim + y.dim(), y.dim());
    }
    while (x.dim() < y.dim()) x = unsqueeze(x, 0);
    areas = areas * gaps_of(x, dim, y.dtype());
  } else {
    areas = areas * spacing;
  }
  return to_dtype((kCumulative ? cumsum(areas, dim) : sum(areas, {dim})) / 2, dtype);
}

template <bool kCumulative>
Tensor integral_over(const Tensor& y, const Tensor& x, int64_t dim) {
  return integral<kCumulative>(y, x, dim);
}

template <bool kCumulative>
Tensor integral_by(const Tensor& y, Scalar dx, int64_t dim) {
  return integral<kCumulative>(y, dx, dim);
}

/// At each sample, the slope of the parabola through it and its neighbours. At the ends it is that
/// of the nearest chord, or with an `edge_order` of 2 that of the nearest parabola.
Tensor slopes_along(const Tensor& samples, const Box& spacing, int64_t dim, int64_t edge_order) {
  if (edge_order != 1 && edge_order != 2) {
    fail("gradient: edge_order must be 1 or 2, but got {}", edge_order);
  }
  if (samples.dtype() == DType::UInt8) fail("gradient does not take {}", samples.dtype());
  const int64_t length = samples.size(dim);
  dim = wrap_dim(dim, samples.dim());
  if (length <= edge_order) {
    fail("gradient: edge_order={} needs {} samples, but dimension {} has {}", edge_order,
         edge_order + 1, dim, length);
  }
  const bool even = !spacing.is_tensor() || spacing.tensor().dim() == 0;
  if (!even && spacing.tensor().sizes() != IntList{length}) {
    fail("gradient: expected {} coordinates, but got shape {}", length, spacing.tensor().sizes());
  }
  const DType dtype = quotient_type("gradient", samples, spacing);
  const DType compute = compute_type(dtype);
  const Tensor y = for_differences(samples, compute);
  const auto part = [&](const Tensor& x, int64_t start, OptionalInt end) {
    return slice(x, dim, start, end);
  };
  if (even) {
    const auto rise = [&](int64_t start, OptionalInt end) {
      return gaps_of(part(y, start, end), dim, compute);
    };
    const Tensor inner = to_dtype(part(y, 2, {}) - part(y, 0, -2), compute) / 2;
    Tensor first = rise(0, 2);
    Tensor last = rise(-2, {});
    if (edge_order == 2) {
      first = first * 1.5 - rise(1, 3) / 2;
      last = last * 1.5 - rise(-3, -1) / 2;
    }
    return to_dtype(cat({first, inner, last}, dim) / spacing, dtype);
  }
  const Tensor gaps = gaps_of(laid_along(spacing.tensor(), dim, y.dim()), dim, compute);
  const Tensor chords = gaps_of(y, dim, compute) / gaps;
  // Each parabola's slope is a blend of those of its two chords.
  const Tensor left = part(chords, 0, -1);
  const Tensor right = part(chords, 1, {});
  const Tensor spans = part(gaps, 0, -1) + part(gaps, 1, {});
  const Tensor before = part(gaps, 0, -1) / spans;
  const Tensor after = part(gaps, 1, {}) / spans;
  Tensor first = part(chords, 0, 1);
  Tensor last = part(chords, -1, {});
  if (edge_order == 2) {
    first = first * (1 + part(before, 0, 1)) - part(right, 0, 1) * part(before, 0, 1);
    last = last * (1 + part(after, -1, {})) - part(left, -1, {}) * part(after, -1, {});
  }
  return to_dtype(cat({first, left * after + right * before, last}, dim), dtype);
}

const Op<Tensor(const Tensor&, const Tensor&, int64_t)> kOverCoordinates[] = {
    {"trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
     {.composed = integral_over<false>}},
    {"cumulative_trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
     {.composed = integral_over<true>}}};

const Op<Tensor(const Tensor&, Scalar, int64_t)> kByStep[] = {
    {"trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor",
     {.composed = integral_by<false>}},
    {"cumulative_trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor",
     {.composed = integral_by<true>}}};

// `torch.gradient` calls this for each dimension.
const Op<decltype(slopes_along)> kSlopesAlong{
    "_gradient_along(Tensor self, Operand spacing, int dim, int edge_order) -> Tensor",
    {.composed = slopes_along, .forms = kHidden}};

const Alias kAliases[] = {{"trapz", "trapezoid"}};

}  // namespace
}  // namespace rushlight::ops
