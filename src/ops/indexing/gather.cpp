// Ops whose index gives one coordinate for each element.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/addressing.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr Bounds kBounds{RuntimeError};

/// Raises unless `index` lies within `other`, but for dimension `free`. A scalar counts as a
/// vector.
void check_within(std::string_view op, const Tensor& index, const Tensor& other, int64_t free) {
  const Shape inner = index.dim() > 0 ? Shape(index.sizes()) : Shape{1};
  const Shape outer = other.dim() > 0 ? Shape(other.sizes()) : Shape{1};
  if (inner.size() != outer.size()) {
    fail("{}: the index {} must have the same number of dimensions as the tensor {}", op,
         index.sizes(), other.sizes());
  }
  for (int64_t dim = 0; dim < static_cast<int64_t>(inner.size()); ++dim) {
    if (dim != free && inner[dim] > outer[dim]) {
      fail("{}: the index {} is larger than the tensor {} in dimension {}", op, index.sizes(),
           other.sizes(), dim);
    }
  }
}

Addressing address(std::string_view op, const Tensor& self, int64_t dim, const Tensor& index) {
  check_index_type(op, index);
  check_within(op, index, self, dim);
  return address_elements(self, dim, index, kBounds);
}

Tensor gathered(const Tensor& self, int64_t dim, const Tensor& index, bool) {
  dim = wrap_dim(dim, self.dim());
  if (index.numel() == 0) return empty(index.sizes(), self.options());
  return read_at("gather", self, address("gather", self, dim, index));
}

void scatter_into(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
                  Update update) {
  dim = wrap_dim(dim, self.dim());
  check_same_dtype("scatter", self, src);
  if (index.numel() == 0) return;
  const Addressing addressing = address("scatter", self, dim, index);
  check_within("scatter", index, src, -1);
  Shape strides = src.strides();
  strides.resize(index.sizes().size());
  write_at("scatter", self, addressing,
           src.sizes() == index.sizes() ? src
                                        : src.view_as_strided(index.sizes(), strides, src.offset()),
           update);
}

Update legacy_update(OptionalText reduce) {
  if (!reduce) return Update::Assign;
  if (reduce != "add" && reduce != "multiply") {
    fail("scatter: reduce must be 'add' or 'multiply', but got '{}'", *reduce);
  }
  return reduce == "add" ? Update::Add : Update::Multiply;
}

/// Cuts or extends `tensor` at the end of each dimension.
Tensor fit_to(const Tensor& tensor, IntList sizes) {
  if (tensor.sizes() == sizes) return tensor;
  if (tensor.numel() == 0 || product(sizes) == 0) return zeros(sizes, tensor.options());
  if (sizes.empty()) return select(tensor, 0, 0);
  const Tensor source = tensor.dim() == 0 ? unsqueeze(tensor, 0) : tensor;
  Shape pad;
  for (int64_t dim = source.dim() - 1; dim >= 0; --dim)
    pad.append({0, sizes[dim] - source.size(dim)});
  return constant_pad_nd(source, pad);
}

void derive_linear(Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
                   const Tensor& src, bool adds) {
  r.gradient(self, [dim, adds, index = r.save(index)](const Tensor& grad) {
    return adds ? grad : scatter_value(grad, dim, *index, 0);
  });
  r.gradient(src, [dim, index = r.save(index), sizes = Shape(src.sizes())](const Tensor& grad) {
    return fit_to(gather(grad, dim, *index), sizes);
  });
}

/// Sums and picks elements of a scatter's operands, by the element of the result that they go to.
struct Groups {
  Tensor total(const Tensor& of_self, const Tensor& of_src) const {
    return scatter_add(of_self, dim, index, of_src);
  }
  Tensor for_src(const Tensor& of_result) const { return gather(of_result, dim, index); }

  int64_t dim;
  Tensor index;
};

/// Operands that tie for the extreme share the gradient.
Tensors extreme_gradients(const Groups& groups, const Tensor& grad, const Tensor& self,
                          const Tensor& src, const Tensor& result, bool include_self) {
  Tensor self_wins = to_dtype(eq(self, result), grad.dtype());
  if (!include_self) self_wins = scatter_value(self_wins, groups.dim, groups.index, 0);
  const Tensor src_wins = to_dtype(eq(src, groups.for_src(result)), grad.dtype());
  const Tensor share = grad / groups.total(self_wins, src_wins);
  return {self_wins * share, src_wins * groups.for_src(share)};
}

/// Zeros are kept out of the product, so that it can be divided by any one factor. A lone zero is
/// multiplied back in, for the sake of second derivatives.
Tensors product_gradients(const Groups& groups, const Tensor& grad, const Tensor& self,
                          const Tensor& src) {
  const auto nonzero_part = [](const Tensor& x) { return where(eq(x, 0), 1, x); };
  const auto zero_part = [](const Tensor& x) { return where(eq(x, 0), x, 0); };
  const auto zero_count = [](const Tensor& x) { return to_dtype(eq(x, 0), DType::Int32); };
  const auto gradient = [&](const Tensor& x, const Tensor& scaled, const Tensor& count,
                            const Tensor& zero) {
    const Tensor others = count - zero_count(x);
    return scaled / nonzero_part(x) *
           where(eq(others, 0), 1, where(eq(others, 1), zero - zero_part(x), 0));
  };
  const Tensor scaled = grad * scatter_reduce(nonzero_part(self), groups.dim, groups.index,
                                              nonzero_part(src), "prod");
  const Tensor count = groups.total(zero_count(self), zero_count(src));
  const Tensor zero = groups.total(zero_part(self), zero_part(src));
  return {gradient(self, scaled, count, zero),
          gradient(src, groups.for_src(scaled), groups.for_src(count), groups.for_src(zero))};
}

void derive_scatter(Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
                    const Tensor& src, Update update, bool include_self) {
  r.holomorphic();
  if (update == Update::Assign || update == Update::Add || index.numel() == 0) {
    derive_linear(r, self, dim, index, src, update == Update::Add);
    return;
  }
  r.gradients({self, src}, [dim, update, include_self, self = r.save(self), index = r.save(index),
                            src = r.save(src),
                            result = r.save(update == Update::Multiply ? Tensor() : r.result())](
                               const Gradients& grads) {
    const Groups groups{dim, *index};
    const Tensor used = fit_to(*src, groups.index.sizes());
    Tensors found = update == Update::Multiply
                        ? product_gradients(groups, grads[0], *self, used)
                        : extreme_gradients(groups, grads[0], *self, used, *result, include_self);
    found[1] = fit_to(found[1], (*src).sizes());
    return found;
  });
}

/// `update` is an Update. Without `include_self`, the indexed elements of `self` hold its identity,
/// which takes no share of the gradient even if it ties for the extreme.
const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&, int64_t, bool)>
    kScatterUpdate{
        "_scatter_update(Tensor self, int dim, Tensor index, Tensor src, int update, "
        "bool include_self) -> Tensor",
        {.kernel = on_contiguous_copy<kScatterUpdate>,
         .in_place =
             [](const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
                int64_t update, bool) {
               if (update < 0 || update > static_cast<int64_t>(Update::Max))
                 fail("scatter: there is no update {}", update);
               scatter_into(self, dim, index, src, static_cast<Update>(update));
             },
         .derivative =
             [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
                const Tensor& src, int64_t update, bool include_self) {
               derive_scatter(r, self, dim, index, src, static_cast<Update>(update), include_self);
             },
         .forms = kHidden}};

Update update_named(std::string_view reduce) {
  if (reduce == "sum" || reduce == "mean") return Update::Add;
  if (reduce == "prod") return Update::Multiply;
  if (reduce == "amin" || reduce == "min") return Update::Min;
  if (reduce == "amax" || reduce == "max") return Update::Max;
  fail("scatter_reduce: reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', but got '{}'",
       reduce);
}

Scalar identity_of(Update update, DType dtype) {
  if (update == Update::Add || update == Update::Multiply)
    return static_cast<int>(update == Update::Multiply);
  const bool high = update == Update::Min;
  if (is_float(dtype)) return high ? ir::kInfinity : -ir::kInfinity;
  if (dtype == DType::Bool) return high;
  const uint64_t low = is_signed(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0;
  const uint64_t bits = high ? ~low : low;
  return Scalar::read(&bits, dtype);
}

Tensor reduced(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
               std::string_view reduce, bool include_self) {
  const Update update = update_named(reduce);
  if (reduce == "mean" && is_narrow_float(self.dtype())) {
    // A narrow sum would stop growing, while its count would not.
    check_same_dtype("scatter_reduce", self, src);
    const DType wide = compute_type(self.dtype());
    return to_dtype(
        reduced(to_dtype(self, wide), dim, index, to_dtype(src, wide), reduce, include_self),
        self.dtype());
  }
  const Tensor start =
      include_self ? self : scatter_value(self, dim, index, identity_of(update, self.dtype()));
  Tensor result =
      kScatterUpdate(start, dim, index, src, static_cast<int64_t>(update), include_self);
  if (reduce != "mean") return result;
  if (self.dtype() == DType::Bool)
    fail<NotImplementedError>("scatter_reduce: there is no mean of {}", self.dtype());
  Tensor counts = full(self.sizes(), include_self, self.options().with(DType::Int64));
  scatter_value.in_place(counts, dim, index, 1, "add");
  counts = where(eq(counts, 0), 1, counts);
  if (is_inexact(self.dtype())) return result / counts;
  return to_dtype(div(result, counts, std::string_view("floor")), self.dtype());
}

Tensor taken_along(const Tensor& self, const Tensor& indices, OptionalInt along) {
  if (!along) return gather(reshape(self, {-1}), 0, reshape(indices, {-1}));
  if (self.dim() != indices.dim() || indices.dtype() != DType::Int64) {
    fail(
        "take_along_dim: expected int64 indices with the dimensions of shape {}, but got {} of "
        "shape {}",
        self.sizes(), indices.dtype(), indices.sizes());
  }
  const int64_t dim = wrap_dim(*along, self.dim());
  if (self.dim() == 0) return gather(self, dim, indices);
  Shape sizes = self.sizes();
  sizes[dim] = indices.size(dim);
  Shape wide = broadcast_shapes(sizes, indices.sizes());
  const Tensor index = expand(where(lt(indices, 0), indices + self.size(dim), indices), wide);
  wide[dim] = self.size(dim);
  return gather(expand(self, wide), dim, index);
}

}  // namespace

const Op<Tensor(const Tensor&, int64_t, const Tensor&, bool)> gather{
    "gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
    {.kernel = gathered,
     .derivative = [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
                      bool sparse) {
       r.gradient(self, [dim, sparse, index = r.save(index),
                         sizes = Shape(self.sizes())](const Tensor& grad) {
         if (sparse) fail<NotImplementedError>("gather: sparse gradients are not supported");
         Tensor whole = zeros(sizes, grad.options());
         scatter_add.in_place(whole, dim, *index, grad);
         return whole;
       });
     }}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&, OptionalText)> scatter{
    "scatter.src(Tensor self, int dim, Tensor index, Tensor src, *, str? reduce=None) -> Tensor",
    {.kernel = on_contiguous_copy<scatter>,
     .in_place =
         [](const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
            OptionalText reduce) { scatter_into(self, dim, index, src, legacy_update(reduce)); },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
            OptionalText reduce) {
           derive_scatter(r, self, dim, index, src, legacy_update(reduce), true);
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, Scalar, OptionalText)> scatter_value{
    "scatter.value(Tensor self, int dim, Tensor index, Scalar value, *, str? reduce=None) -> "
    "Tensor",
    {.kernel = on_contiguous_copy<scatter_value>,
     .in_place =
         [](const Tensor& self, int64_t dim, const Tensor& index, Scalar value,
            OptionalText reduce) {
           scatter_into(self, dim, index, expand(full({}, value, self.options()), index.sizes()),
                        legacy_update(reduce));
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index, Scalar value,
            OptionalText reduce) {
           r.gradient(self, [dim, value, update = legacy_update(reduce),
                             index = r.save(index)](const Tensor& grad) {
             if (update == Update::Multiply)
               return scatter_value(grad, dim, *index, value, "multiply");
             return update == Update::Add ? grad : scatter_value(grad, dim, *index, 0);
           });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&)> scatter_add{
    "scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
    {.kernel = on_contiguous_copy<scatter_add>,
     .in_place = [](const Tensor& self, int64_t dim, const Tensor& index,
                    const Tensor& src) { scatter_into(self, dim, index, src, Update::Add); },
     .derivative = [](Recorder& r, const Tensor& self, int64_t dim, const Tensor& index,
                      const Tensor& src) { derive_linear(r, self, dim, index, src, true); },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, const Tensor&, const Tensor&, std::string_view, bool)>
    scatter_reduce{
        "scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool "
        "include_self=True) -> Tensor",
        {.composed = reduced, .forms = kAllForms}};

const Op<Tensor(const Tensor&, const Tensor&, OptionalInt)> take_along_dim{
    "take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor",
    {.composed = taken_along}};

}  // namespace rushlight::ops
