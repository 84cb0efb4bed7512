#include "rushlight/ops/reduction/sum.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

Tiles zero(DType compute) { return {ir::zeros({}, compute)}; }

Tiles plus(List<Tile> a, List<Tile> b) {
  return {a[0].dtype() == ir::i1 ? a[0] | b[0] : a[0] + b[0]};
}

const Reducer kSum{.name = "sum", .identity = zero, .combine = plus};

const Reducer kMean{
    .name = "mean",
    .identity = zero,
    .combine = plus,
    .finish = [](List<Tile> state, Tile count, Tile) { return Tiles{state[0] / count}; }};

const Reducer kSumOfNumbers{
    .name = "nansum",
    .identity = zero,
    .start = [](Tile x, Tile, Tile) { return Tiles{ir::where(ir::is_nan(x), 0, x)}; },
    .combine = plus};

}  // namespace

DType accumulated_dtype(const Tensor& self, OptionalDType dtype) {
  return dtype.value_or(category(self.dtype()) < Category::Float ? DType::Int64 : self.dtype());
}

Tensor accumulate(const Reducer& reducer, const Tensor& self, IntList dim, bool keepdim,
                  DType dtype) {
  // Elements are rounded to the result's type first. Only a narrow float, or a lower category of
  // number, needs a pass for that.
  const bool converts =
      is_narrow_float(real_type(dtype)) || category(dtype) < category(self.dtype());
  const Tensor input = converts ? to_dtype(self, dtype) : self;
  return reduce(reducer, input, {{dim, self.dim()}, keepdim, compute_type(dtype), {dtype}})[0];
}

Tensor unreduce(const Tensor& reduced, const Dims& dims, IntList sizes) {
  return expand(reshape(reduced, dims.reduced(sizes, true)), sizes);
}

const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> sum{
    "sum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    {.kernel =
         [](const Tensor& self, IntList dim, bool keepdim, OptionalDType dtype) {
           return accumulate(kSum, self, dim, keepdim, accumulated_dtype(self, dtype));
         },
     .derivative =
         [](Recorder& r, const Tensor& self, IntList dim, bool, OptionalDType) {
           r.gradient(self, [dims = Dims(dim, self.dim()), sizes = Shape(self.sizes())](
                                const Tensor& grad) { return unreduce(grad, dims, sizes); });
         }}};

const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> mean{
    "mean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    {.kernel =
         [](const Tensor& self, IntList dim, bool keepdim, OptionalDType dtype) {
           const DType result = dtype.value_or(self.dtype());
           if (category(result) < Category::Float) {
             fail("mean: the dtype must be a floating point type, but got {}", result);
           }
           return accumulate(kMean, self, dim, keepdim, result);
         },
     .derivative =
         [](Recorder& r, const Tensor& self, IntList dim, bool, OptionalDType) {
           r.gradient(self, [dims = Dims(dim, self.dim()),
                             sizes = Shape(self.sizes())](const Tensor& grad) {
             return unreduce(grad / dims.count(sizes), dims, sizes);
           });
         }}};

const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> nansum{
    "nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> "
    "Tensor",
    {.kernel =
         [](const Tensor& self, IntList dim, bool keepdim, OptionalDType dtype) {
           return accumulate(kSumOfNumbers, self, dim, keepdim, accumulated_dtype(self, dtype));
         },
     .derivative =
         [](Recorder& r, const Tensor& self, IntList dim, bool, OptionalDType) {
           r.handles_complex();
           r.gradient(self, [dims = Dims(dim, self.dim()), x = r.save(self)](const Tensor& grad) {
             return where(isnan(*x), 0, unreduce(grad, dims, (*x).sizes()));
           });
         }}};

const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> nanmean{
    "nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) "
    "-> Tensor",
    {.composed = [](const Tensor& self, IntList dim, bool keepdim, OptionalDType dtype) {
      const DType result = dtype.value_or(self.dtype());
      for (const DType given : {self.dtype(), result}) {
        if (!is_inexact(given)) fail("nanmean takes floats, but got {}", given);
      }
      const Tensor total = nansum(self, dim, keepdim, compute_type(result));
      return to_dtype(total / sum(eq(self, self), dim, keepdim), result);
    }}};

const Op<Tensor(const Tensor&, IntList)> sum_to_size{
    "sum_to_size(Tensor self, int[] size) -> Tensor",
    {.composed =
         [](const Tensor& self, IntList size) {
           if (broadcast_shapes(size, self.sizes()).list() != self.sizes()) {
             fail("sum_to_size: size {} does not expand to the shape {}", size, self.sizes());
           }
           if (size.empty()) return sum(self);
           const int64_t leading = self.dim() - static_cast<int64_t>(size.size());
           Shape dims;
           for (int64_t dim = 0; dim < self.dim(); ++dim) {
             if (dim < leading || self.sizes()[dim] != size[dim - leading]) dims.push_back(dim);
           }
           return reshape(dims.empty() ? self : sum(self, dims, true), size);
         },
     .forms = kMethod}};

}  // namespace rushlight::ops
