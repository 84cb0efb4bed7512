// Views that reorder or repeat elements.

#include <algorithm>
#include <numeric>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/conjugation.h"

namespace rushlight::ops {
namespace {

template <class... Ignored>
void same_gradient(Recorder& r, const Tensor& self, Ignored...) {
  r.gradient(self, [](const Tensor& grad) { return grad; });  // The engine sums what was expanded.
}

struct Geometry {
  explicit Geometry(const Tensor& tensor)
      : sizes(tensor.sizes()), strides(tensor.strides()), offset(tensor.offset()) {}

  /// A dimension along which elements may coincide, or -1.
  int64_t overlapping_dim() const {
    Shape order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](int64_t a, int64_t b) { return strides[a] < strides[b]; });
    int64_t reach = 0;
    for (const int64_t dim : order) {
      if (sizes[dim] > 1 && strides[dim] <= reach) return dim;
      reach += (sizes[dim] - 1) * strides[dim];
    }
    return -1;
  }

  int64_t end() const {
    int64_t last = offset;
    for (size_t i = 0; i < sizes.size(); ++i) last += (sizes[i] - 1) * strides[i];
    return last + 1;
  }

  /// Whether this has no gaps, and `other` lies within it.
  bool surely_holds(const Geometry& other) const {
    return end() - offset == product(sizes) && overlapping_dim() < 0 && other.offset >= offset &&
           other.end() <= end();
  }

  Tensor view_of(const Tensor& flat) const { return as_strided(flat, sizes, strides, offset); }

  Shape sizes;
  Shape strides;
  int64_t offset;
};

/// Adds each of `values` to the element of `flat` at which `geometry` places it.
void add_at(const Tensor& flat, Geometry geometry, const Tensor& values) {
  if (values.numel() == 0) return;
  const int64_t dim = geometry.overlapping_dim();
  if (dim < 0) {
    add.in_place(geometry.view_of(flat), values);
    return;
  }
  const int64_t count = std::exchange(geometry.sizes[dim], 1);
  if (geometry.strides[dim] == 0) {
    add_at(flat, geometry, sum(values, {dim}, true));
    return;
  }
  for (int64_t i = 0; i < count; ++i, geometry.offset += geometry.strides[dim]) {
    add_at(flat, geometry, narrow(values, dim, i, 1));
  }
}

/// The gradient of the view `from`, given that of the view `to` of the same storage. The places of
/// `skipped` get none.
Tensor strided_gradient(Geometry from, Geometry to, const Tensor& grad,
                        std::optional<Geometry> skipped = {}) {
  if (grad.numel() == 0 || product(from.sizes) == 0) return zeros(from.sizes, grad.options());
  if (skipped && product(skipped->sizes) == 0) skipped.reset();
  const int64_t start = std::min({from.offset, to.offset, skipped.value_or(to).offset});
  from.offset -= start;
  to.offset -= start;
  if (skipped) skipped->offset -= start;
  Tensor flat =
      zeros({std::max({from.end(), to.end(), skipped.value_or(to).end()})}, grad.options());
  add_at(flat, to, grad);
  const auto elements_at_each_place = [&](const Geometry& geometry) {
    Tensor counts = zeros(flat.sizes(), grad.options());
    add_at(counts, geometry, expand(ones({}, grad.options()), geometry.sizes));
    return counts;
  };
  if (skipped) flat = where(to_dtype(elements_at_each_place(*skipped), DType::Bool), 0, flat);
  if (from.overlapping_dim() >= 0) {
    // Elements that share a place share its gradient.
    const Tensor sharers = elements_at_each_place(from);
    flat = flat / where(to_dtype(sharers, DType::Bool), sharers, 1);
  }
  return from.view_of(flat);
}

void derive_as_strided(Recorder& r, const Tensor& self, IntList, IntList, OptionalInt) {
  const Geometry from(self);
  const Geometry to(r.result());
  r.gradient(self, [from, to](const Tensor& grad) { return strided_gradient(from, to, grad); });
  // The result may reach elements of the base that `self` lacks.
  const Tensor base = self.base();
  if (!base.defined() || base.dtype() != self.dtype() || from.surely_holds(to)) return;
  const bool flips = is_marked_conjugate(base) != is_marked_conjugate(self);
  r.gradient(base, [whole = Geometry(base), from, to, flips](const Tensor& grad) {
    return strided_gradient(whole, to, flips ? conjugated(grad) : grad, from);
  });
}

Tensor permuted(const Tensor& self, IntList dims) {
  if (static_cast<int64_t>(dims.size()) != self.dim()) {
    fail("permute: the order {} does not fit a tensor of shape {}", dims, self.sizes());
  }
  const Dims distinct(dims, self.dim());
  Shape sizes;
  Shape strides;
  for (const int64_t dim : dims) {
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  return self.view_as_strided(sizes, strides, self.offset());
}

Tensor expanded(const Tensor& self, IntList size) {
  const int64_t added = static_cast<int64_t>(size.size()) - self.dim();
  if (added < 0) fail("expand: size {} has fewer dimensions than the shape {}", size, self.sizes());
  Shape sizes = size;
  Shape strides(size.size());
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    int64_t& wanted = sizes[added + dim];
    if (wanted == -1 || wanted == self.sizes()[dim]) {
      wanted = self.sizes()[dim];
      strides[added + dim] = self.strides()[dim];
    } else if (self.sizes()[dim] != 1) {
      fail("expand: shape {} cannot expand to {}, because dimension {} is not of size 1",
           self.sizes(), size, dim);
    }
  }
  return self.view_as_strided(sizes, strides, self.offset());
}

Tensor diagonal_of(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t rows = self.size(dim1);
  const int64_t columns = self.size(dim2);
  dim1 = wrap_dim(dim1, self.dim());
  dim2 = wrap_dim(dim2, self.dim());
  if (dim1 == dim2) fail("diagonal: the dimensions cannot be identical, but both are {}", dim1);
  offset = std::clamp(offset, -rows, columns);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(rows - row, columns - column);
  Shape sizes = self.sizes();
  Shape strides = self.strides();
  for (Shape* list : {&sizes, &strides}) {
    list->erase_at(std::max(dim1, dim2));
    list->erase_at(std::min(dim1, dim2));
  }
  sizes.push_back(length);
  strides.push_back(self.stride(dim1) + self.stride(dim2));
  const int64_t start = length > 0 ? row * self.stride(dim1) + column * self.stride(dim2) : 0;
  return self.view_as_strided(sizes, strides, self.offset() + start);
}

}  // namespace

const Op<Tensor(const Tensor&)> alias{"alias(Tensor(a) self) -> Tensor(a)",
                                      {.kernel =
                                           [](const Tensor& self) {
                                             return self.view_as_strided(
                                                 self.sizes(), self.strides(), self.offset());
                                           },
                                       .derivative = same_gradient,
                                       .forms = kHidden}};

const Op<Tensor(const Tensor&)> detach{
    "detach(Tensor(a) self) -> Tensor(a)",
    {.kernel = [](const Tensor& self) { return self.detached(); }, .constant = true}};

const Op<Tensor(const Tensor&, IntList, IntList, OptionalInt)> as_strided{
    "as_strided(Tensor(a) self, int[] size, int[] stride, int? storage_offset=None) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, IntList size, IntList stride, OptionalInt offset) {
           return self.view_as_strided(size, stride, offset.value_or(self.offset()));
         },
     .derivative = derive_as_strided,
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t, int64_t, int64_t)> unfold{
    "unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, int64_t dim, int64_t size, int64_t step) {
           dim = wrap_dim(dim, self.dim());
           const int64_t length = self.dim() > 0 ? self.size(dim) : 1;
           if (size < 0 || size > length || step <= 0) {
             fail("unfold: windows of size {} and step {} do not fit a dimension of size {}", size,
                  step, length);
           }
           Shape sizes = self.sizes();
           Shape strides = self.strides();
           sizes.push_back(size);
           strides.push_back(self.dim() > 0 ? strides[dim] : 1);
           if (self.dim() > 0) {
             sizes[dim] = (length - size) / step + 1;
             strides[dim] *= std::min(step, length + 1);
           }
           return self.view_as_strided(sizes, strides, self.offset());
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim, int64_t size, int64_t step) {
           r.gradient(self, [sizes = Shape(self.sizes()), dim, size, step](const Tensor& grad) {
             Tensor whole = zeros(sizes, grad.options());
             add_at(whole, Geometry(unfold(whole, dim, size, step)), grad);
             return whole;
           });
         },
     .forms = kMethod}};

const Op<Tensor(const Tensor&, IntList)> expand{
    "expand(Tensor(a) self, int[] size) -> Tensor(a)",
    {.kernel = expanded, .derivative = same_gradient, .forms = kMethod}};

const Op<Tensor(const Tensor&, IntList)> broadcast_to{
    "broadcast_to(Tensor(a) self, int[] size) -> Tensor(a)",
    {.composed = [](const Tensor& self, IntList size) { return expand(self, size); }}};

const Op<Tensor(const Tensor&, const Tensor&)> expand_as{
    "expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    {.composed = [](const Tensor& self,
                    const Tensor& other) { return expand(self, other.sizes()); },
     .forms = kMethod}};

const Op<Tensor(const Tensor&, IntList)> permute{
    "permute(Tensor(a) self, int[] dims) -> Tensor(a)",
    {.kernel = permuted, .derivative = [](Recorder& r, const Tensor& self, IntList dims) {
       Shape inverse(dims.size());
       for (int64_t i = 0; i < self.dim(); ++i) inverse[wrap_dim(dims[i], self.dim())] = i;
       r.gradient(self, [inverse](const Tensor& grad) { return permute(grad, inverse); });
     }}};

const Op<Tensor(const Tensor&, int64_t, int64_t)> transpose{
    "transpose(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, int64_t dim0, int64_t dim1) {
           dim0 = wrap_dim(dim0, self.dim());
           dim1 = wrap_dim(dim1, self.dim());
           Shape sizes = self.sizes();
           Shape strides = self.strides();
           if (dim0 != dim1) {
             std::swap(sizes[dim0], sizes[dim1]);
             std::swap(strides[dim0], strides[dim1]);
           }
           return self.view_as_strided(sizes, strides, self.offset());
         },
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t dim0, int64_t dim1) {
           r.gradient(self, [=](const Tensor& grad) { return transpose(grad, dim0, dim1); });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&)> t{
    "t(Tensor(a) self) -> Tensor(a)",
    {.composed =
         [](const Tensor& self) {
           if (self.dim() > 2)
             fail("t: expected at most 2 dimensions, but got shape {}", self.sizes());
           return transpose(self, 0, -1);
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, IntList, IntList)> movedim{
    "movedim(Tensor(a) self, int[1] source, int[1] destination) -> Tensor(a)",
    {.composed = [](const Tensor& self, IntList source, IntList destination) {
      if (source.size() != destination.size()) {
        fail("movedim: source {} and destination {} differ in length", source, destination);
      }
      const Dims moved(source, self.dim());
      const Dims filled(destination, self.dim());
      if (self.dim() == 0 || source.empty()) return alias(self);
      Shape order(self.dim());
      for (size_t i = 0; i < source.size(); ++i) {
        order[wrap_dim(destination[i], self.dim())] = source[i];
      }
      for (int64_t to = 0, from = 0; to < self.dim(); ++to) {
        if (filled.contains(to)) continue;
        while (moved.contains(from)) ++from;
        order[to] = from++;
      }
      return permute(self, order);
    }}};

const Op<Tensor(const Tensor&, int64_t, int64_t, int64_t)> diagonal{
    "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
    {.kernel = diagonal_of,
     .derivative = [](Recorder& r, const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
       derive_picking(r, self,
                      [=](const Tensor& whole) { return diagonal(whole, offset, dim1, dim2); });
     }}};

const Alias kAliases[] = {
    {"moveaxis", "movedim"}, {"swapaxes", "transpose"}, {"swapdims", "transpose"}};

}  // namespace rushlight::ops
