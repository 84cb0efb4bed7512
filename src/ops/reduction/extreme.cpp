#include "rushlight/ops/reduction/extreme.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

enum Side : bool { kLow, kHigh };

template <Side Wanted>
Tile worst(DType dtype) {
  return Wanted == kHigh ? ir::lowest({}, dtype) : ir::highest({}, dtype);
}

template <Side Wanted>
constexpr Reducer kExtreme{
    .name = Wanted == kHigh ? "amax" : "amin",
    .identity = [](DType dtype) { return Tiles{worst<Wanted>(dtype)}; },
    .combine =
        [](List<Tile> a, List<Tile> b) {
          return Tiles{Wanted == kHigh ? ir::maximum(a[0], b[0]) : ir::minimum(a[0], b[0])};
        }};

/// Of two states (index, value), the one that wins.
template <Side Wanted>
Tiles winner(List<Tile> a, List<Tile> b) {
  Tile better = Wanted == kHigh ? a[1] > b[1] : a[1] < b[1];
  Tile tied = a[1] == b[1];
  if (is_float(a[1].dtype())) {
    better = better | (ir::is_nan(a[1]) & ~ir::is_nan(b[1]));
    tied = tied | (ir::is_nan(a[1]) & ir::is_nan(b[1]));
  }
  const Tile first = better | (tied & (a[0] < b[0]));
  return {ir::where(first, a[0], b[0]), ir::where(first, a[1], b[1])};
}

template <Side Wanted>
constexpr Reducer kLocate{
    .name = Wanted == kHigh ? "argmax" : "argmin",
    .identity = [](DType dtype) { return Tiles{ir::highest({}, ir::i64), worst<Wanted>(dtype)}; },
    .start = [](Tile x, Tile index, Tile) { return Tiles{index, x}; },
    .combine = winner<Wanted>,
    .indexed = true};

Dims nonempty_dims(std::string_view op, const Tensor& self, IntList dim) {
  const Dims dims(dim, self.dim());
  if (dims.count(self.sizes()) > 0) return dims;
  if (dim.empty()) {
    fail("{}: a tensor of shape {} has no elements to choose from; give a dim", op, self.sizes());
  }
  fail<IndexError>("{}: dim {} of shape {} has no elements to choose from", op, dim, self.sizes());
}

template <Side Wanted>
Tensor extreme(const Tensor& self, IntList dim, bool keepdim) {
  const Dims dims = nonempty_dims(kExtreme<Wanted>.name, self, dim);
  return reduce(kExtreme<Wanted>, self,
                {dims, keepdim, compute_type(self.dtype()), {self.dtype()}})[0];
}

template <Side Wanted>
Tensor extreme_of_all(const Tensor& self) {
  return extreme<Wanted>(self, {}, false);
}

template <Side Wanted>
Tensor position(const Tensor& self, OptionalInt dim, bool keepdim) {
  const std::string_view op = kLocate<Wanted>.name;
  if (self.dtype() == DType::Bool) fail("{} does not take {}", op, self.dtype());
  if (!dim && self.numel() == 0) {
    fail<IndexError>("{}: a tensor of shape {} has no elements to choose from", op, self.sizes());
  }
  const Dims dims = nonempty_dims(op, self, listed(dim));
  return reduce(kLocate<Wanted>, self, {dims, keepdim, compute_type(self.dtype()), {ir::i64}})[0];
}

template <Side Wanted>
Tensors extreme_and_position(const Tensor& self, int64_t dim, bool keepdim) {
  const Dims dims = nonempty_dims(Wanted == kHigh ? "max" : "min", self, {dim});
  const Tensors found = reduce(
      kLocate<Wanted>, self, {dims, keepdim, compute_type(self.dtype()), {ir::i64, self.dtype()}});
  return {found[1], found[0]};
}

const Pointwise kIsSame{
    Unlisted(),
    "is_same(Tensor self, Tensor other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return (a == b) | (ir::is_nan(a) & ir::is_nan(b)); },
     .promote = Promote::ToBool}};

/// Elements that tie share the gradient evenly.
void derive_shared(Recorder& r, const Tensor& self, IntList dim, bool) {
  r.gradient(self,
             [x = r.save(self), y = r.save(r.result()), dim = Shape(dim)](const Tensor& grad) {
               const Tensor input = *x;
               const Dims dims(dim, input.dim());
               const Shape kept = dims.reduced(input.sizes(), true);
               return shared_among(kIsSame(input, reshape(*y, kept)), reshape(grad, kept), dim);
             });
}

void derive_shared_by_all(Recorder& r, const Tensor& self) { derive_shared(r, self, {}, false); }

/// The element whose position was returned takes the whole gradient.
void derive_positioned(Recorder& r, const Tensor& self, int64_t dim, bool) {
  r.gradient(self, [at = r.save(r.result(1)), sizes = Shape(self.sizes()),
                    dim = wrap_dim(dim, self.dim())](const Tensor& grad) {
    if (sizes.empty()) return grad;
    Shape kept = sizes;
    kept[dim] = 1;
    Shape along(sizes.size(), 1);
    along[dim] = sizes[dim];
    const Tensor positions = view(arange(sizes[dim], {.device = grad.device()}), along);
    return where(eq(positions, reshape(*at, kept)), reshape(grad, kept), 0);
  });
}

}  // namespace

Tensor shared_among(const Tensor& winners, const Tensor& grad, IntList dim) {
  // A narrow float may not hold their number.
  const Tensor share = to_dtype(grad, compute_type(grad.dtype())) / sum(winners, dim, true);
  return where(winners, to_dtype(share, grad.dtype()), 0);
}

const Op<Tensor(const Tensor&, IntList, bool)> amax{
    "amax(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor",
    {.kernel = extreme<kHigh>, .derivative = derive_shared}};

const Op<Tensor(const Tensor&, IntList, bool)> amin{
    "amin(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor",
    {.kernel = extreme<kLow>, .derivative = derive_shared}};

const Op<Tensors(const Tensor&, OptionalInt, bool)> aminmax{
    "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    {.composed = [](const Tensor& self, OptionalInt dim, bool keepdim) {
      return Tensors{amin(self, listed(dim), keepdim), amax(self, listed(dim), keepdim)};
    }}};

const Op<Tensor(const Tensor&, OptionalInt, bool)> argmax{
    "argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
    {.kernel = position<kHigh>}};

const Op<Tensor(const Tensor&, OptionalInt, bool)> argmin{
    "argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", {.kernel = position<kLow>}};

const Op<Tensor(const Tensor&)> max{
    "max(Tensor self) -> Tensor",
    {.kernel = extreme_of_all<kHigh>, .derivative = derive_shared_by_all}};

const Op<Tensor(const Tensor&)> min{
    "min(Tensor self) -> Tensor",
    {.kernel = extreme_of_all<kLow>, .derivative = derive_shared_by_all}};

// These come before the overloads with a dim, since a tensor of one integer can pass for an int.
const Op<Tensor(const Tensor&, const Tensor&)> max_other{
    "max.other(Tensor self, Tensor other) -> Tensor",
    {.composed = [](const Tensor& self, const Tensor& other) { return maximum(self, other); }}};

const Op<Tensor(const Tensor&, const Tensor&)> min_other{
    "min.other(Tensor self, Tensor other) -> Tensor",
    {.composed = [](const Tensor& self, const Tensor& other) { return minimum(self, other); }}};

const Op<Tensors(const Tensor&, int64_t, bool)> max_dim{
    "max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    {.kernel = extreme_and_position<kHigh>, .derivative = derive_positioned}};

const Op<Tensors(const Tensor&, int64_t, bool)> min_dim{
    "min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    {.kernel = extreme_and_position<kLow>, .derivative = derive_positioned}};

}  // namespace rushlight::ops
