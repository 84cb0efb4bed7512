// Views that keep the elements and their order.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/reduction/reduce.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/conjugation.h"

namespace rushlight::ops {
namespace {

/// `requested` with its -1, if any, worked out.
Shape infer_sizes(IntList requested, int64_t numel) {
  Shape sizes = requested;
  int64_t* open = nullptr;
  for (int64_t& size : sizes) {
    if (size != -1) continue;
    if (open != nullptr) fail("only one dimension can be inferred, but got shape {}", requested);
    open = &size;
    size = 1;
  }
  const int64_t known = checked_product(sizes);
  if (open != nullptr && known == 0 && numel == 0) {
    fail("cannot reshape a tensor of 0 elements into shape {}: -1 could be any size", requested);
  }
  if (open != nullptr ? known == 0 || numel % known != 0 : known != numel) {
    fail("shape '{}' is invalid for input of size {}", requested, numel);
  }
  if (open != nullptr) *open = numel / known;
  return sizes;
}

template <class... Ignored>
void reshape_gradient(Recorder& r, const Tensor& self, Ignored...) {
  r.gradient(self,
             [sizes = Shape(self.sizes())](const Tensor& grad) { return reshape(grad, sizes); });
}

/// Replaces dimensions `first` to `last` of `sizes` with `middle`.
Shape spliced(IntList sizes, int64_t first, int64_t last, IntList middle) {
  Shape result = sizes.first(first);
  result.append(middle);
  result.append(sizes.drop_front(last + 1));
  return result;
}

}  // namespace

std::optional<Shape> strides_of_view(const Tensor& self, IntList sizes) {
  if (self.is_contiguous()) return contiguous_strides(sizes);
  // From the inside out, each new dimension takes its elements from a run of old ones that are
  // evenly spaced.
  const IntList old_sizes = self.sizes();
  const IntList old_strides = self.strides();
  Shape strides(sizes.size());
  size_t unread = old_sizes.size();
  int64_t available = 1;
  int64_t stride = old_strides.back();
  for (size_t i = sizes.size(); i-- > 0;) {
    while (available % sizes[i] != 0) {
      --unread;
      if (old_sizes[unread] == 1) continue;
      if (available == 1) stride = old_strides[unread];
      if (old_strides[unread] != stride * available) return std::nullopt;
      available *= old_sizes[unread];
    }
    strides[i] = stride;
    stride *= sizes[i];
    available /= sizes[i];
  }
  return strides;
}

const Op<Tensor(const Tensor&, IntList)> view{
    "view(Tensor(a) self, int[] size) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, IntList size) {
           const Shape sizes = infer_sizes(size, self.numel());
           const std::optional<Shape> strides = strides_of_view(self, sizes);
           if (!strides) {
             fail(
                 "view size {} is not compatible with input tensor's size {} and stride {}. "
                 "Use .reshape(...) instead.",
                 size, self.sizes(), self.strides());
           }
           return self.view_as_strided(sizes, *strides, self.offset());
         },
     .derivative = reshape_gradient,
     .forms = kMethod}};

const Op<Tensor(const Tensor&, DType)> view_dtype{
    "view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, DType dtype) {
           if (is_marked_conjugate(self) && dtype != self.dtype()) {
             fail("cannot view a lazy conjugate or negation as {}; clone it first", dtype);
           }
           const int64_t from = size_of(self.dtype());
           const int64_t to = size_of(dtype);
           const auto rescale = [&](int64_t& count) {
             int64_t bytes = 0;
             if (self.dim() == 0 ||
                 (self.strides().back() != 1 && self.size(-1) > 1 && self.numel() > 0) ||
                 __builtin_mul_overflow(count, from, &bytes) || bytes % to != 0) {
               fail(
                   "cannot view {} as {} with shape {}, strides {} and offset {}: the last "
                   "dimension must be contiguous and hold whole elements",
                   self.dtype(), dtype, self.sizes(), self.strides(), self.offset());
             }
             count = bytes / to;
           };
           Shape sizes = self.sizes();
           Shape strides = self.strides();
           int64_t offset = self.offset();
           if (from != to) {
             rescale(offset);
             rescale(sizes.back());
             strides.back() = 1;
             for (size_t i = 0; i + 1 < strides.size(); ++i) {
               // A stride that is never taken may be another here than in PyTorch.
               const bool is_unused = sizes[i] == 1 || self.numel() == 0;
               if (is_unused && to > from && strides[i] % (to / from) != 0) strides[i] = to / from;
               rescale(strides[i]);
             }
           }
           Tensor result = self.detached();
           result.rebind(self.storage(), dtype, sizes, strides, offset);
           return result;
         },
     .constant = true,
     .forms = kMethod}};

const Op<Tensor(const Tensor&, IntList)> reshape{
    "reshape(Tensor(a) self, int[] shape) -> Tensor(a)",
    {.composed = [](const Tensor& self, IntList shape) {
      if (self.is_contiguous() || strides_of_view(self, infer_sizes(shape, self.numel()))) {
        return view(self, shape);
      }
      return view(clone(self, MemoryFormat::Contiguous), shape);
    }}};

const Op<Tensor(const Tensor&, const Tensor&)> view_as{
    "view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    {.composed = [](const Tensor& self, const Tensor& other) { return view(self, other.sizes()); },
     .forms = kMethod}};

const Op<Tensor(const Tensor&, const Tensor&)> reshape_as{
    "reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    {.composed = [](const Tensor& self,
                    const Tensor& other) { return reshape(self, other.sizes()); },
     .forms = kMethod}};

const Op<Tensor(const Tensor&, int64_t, int64_t)> flatten{
    "flatten(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    {.composed = [](const Tensor& self, int64_t start_dim, int64_t end_dim) {
      const int64_t first = wrap_dim(start_dim, self.dim());
      const int64_t last = wrap_dim(end_dim, self.dim());
      if (first > last) fail("flatten: start_dim {} comes after end_dim {}", start_dim, end_dim);
      if (self.dim() == 0) return reshape(self, {1});
      if (first == last) return self;
      const int64_t merged = product(self.sizes().slice(first, last - first + 1));
      return reshape(self, spliced(self.sizes(), first, last, {merged}));
    }}};

const Op<Tensor(const Tensor&)> ravel{
    "ravel(Tensor(a) self) -> Tensor(a)",
    {.composed = [](const Tensor& self) { return view(contiguous(self), {-1}); }}};

const Op<Tensor(const Tensor&, int64_t, IntList)> unflatten{
    "unflatten(Tensor(a) self, int dim, int[] sizes) -> Tensor(a)",
    {.composed = [](const Tensor& self, int64_t dim, IntList sizes) {
      if (sizes.empty()) fail("unflatten: sizes must be non-empty");
      const Shape parts = infer_sizes(sizes, self.size(dim));
      dim = wrap_dim(dim, self.dim());
      return view(self, spliced(self.sizes(), dim, dim, parts));
    }}};

const Op<Tensor(const Tensor&, int64_t)> unsqueeze{
    "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, int64_t dim) {
           dim = wrap_dim(dim, self.dim() + 1);
           Shape sizes = self.sizes();
           Shape strides = self.strides();
           strides.insert_at(dim, dim < self.dim() ? sizes[dim] * strides[dim] : 1);
           sizes.insert_at(dim, 1);
           return self.view_as_strided(sizes, strides, self.offset());
         },
     .derivative = reshape_gradient,
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, std::optional<IntList>)> squeeze{
    "squeeze(Tensor(a) self, int[1]? dim=None) -> Tensor(a)",
    {.kernel =
         [](const Tensor& self, std::optional<IntList> dim) {
           const Dims dims(dim.value_or(IntList()), self.dim());
           const bool none = dim && dim->empty();
           Shape sizes;
           Shape strides;
           for (int64_t i = 0; i < self.dim(); ++i) {
             if (!none && dims.contains(i) && self.sizes()[i] == 1) continue;
             sizes.push_back(self.sizes()[i]);
             strides.push_back(self.strides()[i]);
           }
           return self.view_as_strided(sizes, strides, self.offset());
         },
     .derivative = reshape_gradient,
     .forms = kAllForms}};

}  // namespace rushlight::ops
