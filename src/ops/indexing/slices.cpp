// Ops whose index picks whole slices along one dimension.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/indexing/addressing.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

template <ErrorKind kKind>
void check_is_vector(std::string_view op, const Tensor& index) {
  if (index.dim() > 1)
    fail<kKind>("{}: the index must be a vector, but has shape {}", op, index.sizes());
}

Addressing address(const Tensor& self, int64_t dim, const Tensor& index, Bounds bounds) {
  return address_slices(self, dim, index, {index.numel()}, bounds);
}

/// Raises unless `source` has one slice of `self` for each index.
template <ErrorKind kCountKind>
void check_source(std::string_view op, const Tensor& self, int64_t dim, const Tensor& index,
                  const Tensor& source) {
  check_is_vector<IndexError>(op, index);
  check_index_type(op, index);
  check_same_dtype(op, self, source);
  Shape expected = self.dim() > 0 ? Shape(self.sizes()) : Shape{1};
  const Shape given = source.dim() > 0 ? Shape(source.sizes()) : Shape{1};
  expected[dim] = index.numel();
  if (given == expected) return;
  Shape recounted = given;
  if (given.size() == expected.size()) recounted[dim] = expected[dim];
  const bool miscounted = given.size() != expected.size() || recounted == expected;
  throw_error(
      miscounted ? kCountKind : RuntimeError,
      format("{}: {} indices along dimension {} of shape {} need a source of shape {}, but got {}",
             op, index.numel(), dim, self.sizes(), expected.list(), source.sizes()));
}

Tensor selected(const Tensor& self, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, self.dim());
  check_is_vector<IndexError>("index_select", index);
  check_index_type("index_select", index);
  if (self.dim() == 0 ? index.numel() != 1 : self.size(dim) == 0 && index.numel() > 0) {
    fail("index_select: cannot take {} slices along dimension {} of shape {}", index.numel(), dim,
         self.sizes());
  }
  const Bounds bounds{dim == 1 ? RuntimeError : IndexError};  // As PyTorch's CPU kernels have it.
  return read_at("index_select", self,
                 self.dim() > 0 ? address(self, dim, index, bounds)
                                : address_slices(self, 0, index, {}, bounds));
}

/// The gradient of the slices that `index` placed.
Tensor source_gradient(const Tensor& grad, int64_t dim, const Tensor& index, IntList sizes) {
  return reshape(index_select(grad.dim() > 0 ? grad : unsqueeze(grad, 0), dim, index), sizes);
}

Tensor scaled(const Tensor& source, Scalar alpha) {
  return alpha.equals(1) ? source : source * full({}, alpha, source.options());
}

void add_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                Scalar alpha) {
  dim = wrap_dim(dim, self.dim());
  check_source<RuntimeError>("index_add", self, dim, index, source);
  // PyTorch's CPU kernel raises the error of scatter_add for the calls that it passes to that.
  const bool scatters = self.dim() > 1 && (dim == 0 || dim == self.dim() - 1) &&
                        index.dtype() == DType::Int64 && alpha.equals(1);
  const Bounds bounds{scatters ? RuntimeError : IndexError};
  write_at("index_add", self, address(self, dim, index, bounds), scaled(source, alpha),
           Update::Add);
}

void fill_slices(const Tensor& self, int64_t dim, const Tensor& index, const Box& value) {
  check_is_vector<RuntimeError>("index_fill", index);
  if (index.dtype() != DType::Int64)
    fail<IndexError>("index_fill: indices must be int64, but got {}", index.dtype());
  const Tensor element = empty({}, self.options());
  fill.in_place(element, value);
  write_at("index_fill", self, address(self, wrap_dim(dim, self.dim()), index, {IndexError, true}),
           element, Update::Assign);
}

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Box&)> kIndexFill{
    "index_fill(Tensor self, int dim, Tensor index, Operand value) -> Tensor",
    {.in_place = fill_slices,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index, const Box& value) {
           r.gradient(self, [dim, index = r.save(index)](const Tensor& grad) {
             return kIndexFill(grad, dim, *index, 0);
           });
           if (!value.is_tensor()) return;
           r.gradient(value.tensor(), [dim, index = r.save(index)](const Tensor& grad) {
             return sum(where(kIndexFill(zeros(grad.sizes(), grad.options().with(DType::Bool)), dim,
                                         *index, true),
                              grad, 0));
           });
         },
     .forms = kAllForms}};

Tensor reduce_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                     std::string_view reduce, bool include_self) {
  dim = wrap_dim(dim, self.dim());
  check_source<RuntimeError>("index_reduce", self, dim, index, source);
  if (reduce == "sum")
    fail("index_reduce: reduce must be 'prod', 'mean', 'amax' or 'amin'; index_add makes sums");
  Shape column(source.dim(), 1);
  if (source.dim() > 0) column[dim] = index.numel();
  return scatter_reduce(self, dim, expand(reshape(index, column), source.sizes()), source, reduce,
                        include_self);
}

/// Sums the rows of each token in float32, into one of them, and leaves the others zero. A narrow
/// float would stop growing after a few hundred additions.
Tensor merge_duplicates(const Tensor& rows, const Tensor& tokens, int64_t vocabulary) {
  const TensorOptions places = tokens.options().with(DType::Int64);
  const Tensor owners = empty({vocabulary}, places);
  index_copy.in_place(owners, 0, tokens, arange(tokens.numel(), places));
  const Tensor sums = zeros(rows.sizes(), rows.options().with(DType::Float32));
  index_add.in_place(sums, 0, index_select(owners, 0, tokens), to_dtype(rows, DType::Float32));
  return to_dtype(sums, rows.dtype());
}

Tensor embedding_gradient(const Tensor& grad, const Tensor& indices, int64_t vocabulary,
                          int64_t padding_idx, bool by_frequency) {
  const Tensor tokens = reshape(indices, {-1});
  Tensor rows = reshape(grad, {tokens.numel(), grad.size(-1)});
  if (by_frequency) {
    const Tensor counts = zeros({vocabulary}, tokens.options());
    index_add.in_place(counts, 0, tokens, ones_like(tokens));
    const Tensor wide = to_dtype(rows, compute_type(rows.dtype()));
    rows = to_dtype(wide / unsqueeze(index_select(counts, 0, tokens), 1), rows.dtype());
  }
  if (is_narrow_float(rows.dtype())) rows = merge_duplicates(rows, tokens, vocabulary);
  Tensor table = zeros({vocabulary, grad.size(-1)}, grad.options());
  index_add.in_place(table, 0, tokens, rows);
  if (padding_idx >= 0 && padding_idx < vocabulary) fill.in_place(select(table, 0, padding_idx), 0);
  return table;
}

}  // namespace

const Op<Tensor(const Tensor&, int64_t, const Tensor&)> index_select{
    "index_select(Tensor self, int dim, Tensor index) -> Tensor",
    {.kernel = selected,
     .derivative = [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index) {
       r.gradient(self,
                  [dim, index = r.save(index), sizes = Shape(self.sizes())](const Tensor& grad) {
                    Tensor whole = zeros(sizes, grad.options());
                    index_add.in_place(whole, dim, *index, grad);
                    return whole;
                  });
     }}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&, Scalar)> index_add{
    "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor",
    {.kernel = on_contiguous_copy<index_add>,
     .in_place = add_slices,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
            Scalar alpha) {
           r.gradient(self, [](const Tensor& grad) { return grad; });
           r.holomorphic();
           r.gradient(source, [dim, alpha, index = r.save(index),
                               sizes = Shape(source.sizes())](const Tensor& grad) {
             return scaled(source_gradient(grad, dim, *index, sizes), alpha);
           });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&)> index_copy{
    "index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
    {.kernel = on_contiguous_copy<index_copy>,
     .in_place =
         [](const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
           dim = wrap_dim(dim, self.dim());
           check_source<IndexError>("index_copy", self, dim, index, source);
           write_at("index_copy", self, address(self, dim, index, {IndexError}), source,
                    Update::Assign);
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
            const Tensor& source) {
           r.gradient(self, [dim, index = r.save(index)](const Tensor& grad) {
             return kIndexFill(grad, dim, to_dtype(*index, DType::Int64), 0);
           });
           r.gradient(source, [dim, index = r.save(index),
                               sizes = Shape(source.sizes())](const Tensor& grad) {
             return source_gradient(grad, dim, *index, sizes);
           });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&, std::string_view, bool)>
    index_reduce{
        "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool "
        "include_self=True) -> Tensor",
        {.composed = reduce_slices, .forms = kAllForms}};

const Op<Tensor(const Tensor&, const Tensor&, int64_t, bool, bool)> embedding{
    "embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, "
    "bool sparse=False) -> Tensor",
    {.kernel =
         [](const Tensor& weight, const Tensor& indices, int64_t, bool, bool) {
           if (weight.dim() != 2)
             fail("embedding: the weight must be 2-D, but has shape {}", weight.sizes());
           check_index_type("embedding", indices);
           return read_at("embedding", weight,
                          address_slices(weight, 0, indices, indices.sizes(), {IndexError}));
         },
     .derivative =
         [](Recorder& r, const Tensor& weight, const Tensor& indices, int64_t padding_idx,
            bool by_frequency, bool sparse) {
           r.gradient(weight, [=, indices = r.save(indices),
                               vocabulary = weight.size(0)](const Tensor& grad) {
             if (sparse) fail<NotImplementedError>("embedding: sparse gradients are not supported");
             return embedding_gradient(grad, *indices, vocabulary, padding_idx, by_frequency);
           });
         },
     .forms = kFunction}};

}  // namespace rushlight::ops
