#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/reduction/extreme.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/shape/shape.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/sort/order.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

int64_t length_of(const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  return self.dim() > 0 ? self.size(dim) : 1;
}

Tensor first_in_order(const Tensor& self, int64_t k, int64_t dim, bool descending) {
  const int64_t length = length_of(self, dim);
  if (k < 0 || k > length)
    fail("topk: k is {}, which is out of range for a dimension of size {}", k, length);
  if (self.dim() == 0) return zeros({}, self.options().with(DType::Int64));
  if (wrap_dim(dim, self.dim()) != self.dim() - 1) {
    return contiguous(
        transpose(first_in_order(transpose(self, dim, -1), k, -1, descending), dim, -1));
  }
  Shape sizes = self.sizes();
  sizes.back() = k;
  Tensor places = Tensor::empty(sizes, DType::Int64, self.device());
  if (places.numel() == 0 || self.device().is_meta()) return places;
  const int64_t rows = self.numel() / length;
  const Tensor source = contiguous(self);
  (chip(self.device()).simt ? order_on_gpu : order_on_cpu)(
      view(places, {rows, k}), {source, {rows, length}, {length, 1}}, descending);
  return places;
}

/// The indices of the first `k` elements of a stable sort.
const Op<Tensor(const Tensor&, int64_t, int64_t, bool)> kFirstInOrder{
    "_first_in_order(Tensor self, int k, int dim, bool descending) -> Tensor",
    {.kernel = first_in_order, .forms = kHidden}};

Tensors with_values(const Tensor& self, int64_t dim, const Tensor& indices) {
  return {gather(self, dim, indices), indices};
}

Tensors one_per_line(const Tensor& self, int64_t dim, const Tensor& indices, bool keepdim) {
  Tensors results = with_values(self, dim, indices);
  if (keepdim || self.dim() == 0) return results;
  return {select(results[0], dim, 0), select(indices, dim, 0)};
}

int64_t nonzero_length(std::string_view op, const Tensor& self, int64_t dim) {
  const int64_t length = length_of(self, dim);
  if (length == 0) fail<IndexError>("{}: dimension {} of shape {} is empty", op, dim, self.sizes());
  return length;
}

Tensors kth_smallest(const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
  const int64_t length = nonzero_length("kthvalue", self, dim);
  if (k < 1 || k > length)
    fail("kthvalue: k is {}, which is out of range for a dimension of size {}", k, length);
  const Tensor order = kFirstInOrder(self, k, dim, false);
  return one_per_line(self, dim, self.dim() > 0 ? clone(narrow(order, dim, k - 1, 1)) : order,
                      keepdim);
}

/// The lower of two middle elements. Unless NaN is ignored, the first one in a line wins.
template <bool kIgnoreNan>
Tensors middle(const Tensor& self, int64_t dim, bool keepdim) {
  const int64_t length = nonzero_length("median", self, dim);
  const Tensor numbers = sum(eq(self, self), {dim}, true);
  const Tensor rank = kIgnoreNan ? div(clamp_min(numbers - 1, 0), 2, std::string_view("floor"))
                                 : where(lt(numbers, length), numbers, (length - 1) / 2);
  return one_per_line(self, dim, gather(argsort(self, dim), dim, rank), keepdim);
}

template <bool kIgnoreNan>
Tensor middle_of_all(const Tensor& self) {
  if (self.numel() == 0)
    return to_dtype(full({}, ir::kNaN, self.options().with(DType::Float32)), self.dtype());
  return middle<kIgnoreNan>(reshape(self, {-1}), 0, false)[0];
}

/// The last place of the value that occurs most often, or of the smallest such value.
Tensors most_frequent(const Tensor& self, int64_t dim, bool keepdim) {
  const int64_t length = nonzero_length("mode", self, dim);
  if (self.dim() == 0) return with_values(self, dim, argsort(self));
  const Tensors sorted = sort(transpose(self, dim, -1));
  const Tensor starts = ne(slice(sorted[0], -1, 1), slice(sorted[0], -1, 0, -1));
  const Tensor places = arange(length, self.options().with(DType::Int64));
  const Tensor earlier_equals = places - cummax(constant_pad_nd(starts, {1, 0}) * places, -1)[0];
  const Tensor best = gather(sorted[1], -1, argmax(earlier_equals, -1, true));
  return one_per_line(self, dim, transpose(best, dim, -1), keepdim);
}

/// Every element that equals the median shares its gradient.
void derive_middle_of_all(Recorder& r, const Tensor& self) {
  r.gradient(self, [self = r.save(self), result = r.save(r.result())](const Tensor& grad) {
    const Tensor ties = where(isnan(*result), isnan(*self), eq(*self, *result));
    return shared_among(ties, grad, {});
  });
}

}  // namespace

const Op<Tensor(const Tensor&, int64_t, bool, bool)> argsort{
    "argsort(Tensor self, int dim=-1, bool descending=False, *, bool stable=False) -> Tensor",
    {.composed = [](const Tensor& self, int64_t dim, bool descending, bool) {
      return kFirstInOrder(self, length_of(self, dim), dim, descending);
    }}};

const Op<Tensors(const Tensor&, int64_t, bool, std::optional<bool>)> sort{
    "sort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None) -> (Tensor values, "
    "Tensor indices)",
    {.composed = [](const Tensor& self, int64_t dim, bool descending, std::optional<bool>) {
      return with_values(self, dim, argsort(self, dim, descending));
    }}};

const Op<Tensor(const Tensor&)> msort{
    "msort(Tensor self) -> Tensor",
    {.composed = [](const Tensor& self) { return sort(self, 0)[0]; }}};

const Op<Tensors(const Tensor&, int64_t, int64_t, bool, bool)> topk{
    "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, "
    "Tensor indices)",
    {.composed = [](const Tensor& self, int64_t k, int64_t dim, bool largest, bool) {
      return with_values(self, dim, kFirstInOrder(self, k, dim, largest));
    }}};

const Op<Tensors(const Tensor&, int64_t, int64_t, bool)> kthvalue{
    "kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor "
    "indices)",
    {.composed = kth_smallest}};

const Op<Tensor(const Tensor&)> median{
    "median(Tensor self) -> Tensor",
    {.kernel = middle_of_all<false>, .derivative = derive_middle_of_all}};

const Op<Tensors(const Tensor&, int64_t, bool)> median_dim{
    "median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    {.composed = middle<false>}};

const Op<Tensor(const Tensor&)> nanmedian{
    "nanmedian(Tensor self) -> Tensor",
    {.kernel = middle_of_all<true>, .derivative = derive_middle_of_all}};

const Op<Tensors(const Tensor&, int64_t, bool)> nanmedian_dim{
    "nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    {.composed = middle<true>}};

const Op<decltype(most_frequent)> mode{
    "mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
    {.composed = most_frequent}};

}  // namespace rushlight::ops
