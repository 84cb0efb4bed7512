#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// Stable sorts, from the last column to the first, leave the rows in dictionary order.
Tensor dictionary_order(const Tensor& rows) {
  Tensor order = argsort(select(rows, 1, -1));
  for (int64_t column = rows.size(1) - 2; column >= 0; --column) {
    order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order)));
  }
  return order;
}

/// The distinct slices along `along`, or elements; for each input the place of its equal; and how
/// often each occurs. What is not asked for is empty.
Tensors distinct(const Tensor& whole, bool sorts, bool return_inverse, bool return_counts,
                 OptionalInt along) {
  const Tensor self = along ? whole : reshape(whole, {-1});
  const int64_t dim = along.value_or(0);
  const int64_t count = self.size(dim);
  const TensorOptions integers = self.options().with(DType::Int64);
  const Shape inverse_sizes = along ? Shape{count} : Shape(whole.sizes());
  if (count == 0)
    return {clone(self), empty(return_inverse ? inverse_sizes : Shape{0}, integers),
            empty({0}, integers)};
  if (self.numel() == 0)
    fail("unique: the slices along dimension {} of shape {} are empty", dim, self.sizes());

  Tensor rows = reshape(movedim(self, {dim}, {0}), {count, -1});
  const Tensor order = sorts ? dictionary_order(rows) : arange(count, integers);
  if (sorts) rows = index_select(rows, 0, order);
  Tensor differs = ne(slice(rows, 0, 1), slice(rows, 0, 0, -1));
  differs = rows.size(1) > 1 ? ne(sum(differs, {1}), 0) : select(differs, 1, 0);
  const Tensor starts =
      view(nonzero(constant_pad_nd(differs, {1, 1}, true)), {-1});  // And the end.

  Tensors results{index_select(self, dim, index_select(order, 0, slice(starts, 0, 0, -1))),
                  empty(return_inverse ? inverse_sizes : Shape{0}, integers),
                  return_counts ? diff(starts) : empty({0}, integers)};
  if (return_inverse)
    index_copy.in_place(view(results[1], {-1}), 0, order,
                        cumsum(constant_pad_nd(differs, {1, 0}), 0));
  return results;
}

}  // namespace

// The public functions return only what is asked for, and are written in Python.

const Op<Tensors(const Tensor&, bool, bool, bool)> unique_elements{
    "_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) "
    "-> (Tensor, Tensor, Tensor)",
    {.kernel = [](const Tensor& self, bool, bool inverse,
                  bool counts) { return distinct(self, true, inverse, counts, {}); },
     .forms = kHidden}};

const Op<Tensors(const Tensor&, int64_t, bool, bool, bool)> unique_dim{
    "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
    "return_counts=False) -> (Tensor, Tensor, Tensor)",
    {.kernel = [](const Tensor& self, int64_t dim, bool, bool inverse,
                  bool counts) { return distinct(self, true, inverse, counts, dim); },
     .forms = kHidden}};

const Op<Tensors(const Tensor&, bool, bool, OptionalInt)> unique_consecutive{
    "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? "
    "dim=None) -> (Tensor, Tensor, Tensor)",
    {.kernel = [](const Tensor& self, bool inverse, bool counts,
                  OptionalInt dim) { return distinct(self, false, inverse, counts, dim); },
     .forms = kHidden}};

}  // namespace rushlight::ops
