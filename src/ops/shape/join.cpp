// Ops that take a list of tensors.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/shape/concatenate.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// `cat` skips a tensor of shape [0], whatever the shape of the others.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

void check_joins(const Tensor& part, const Tensor& model, int64_t dim, size_t place) {
  bool fits = part.dim() == model.dim();
  for (int64_t i = 0; fits && i < part.dim(); ++i)
    fits = i == dim || part.sizes()[i] == model.sizes()[i];
  if (!fits) {
    fail(
        "cat: Sizes of tensors must match except in dimension {}, but tensor {} has shape {} and "
        "an earlier one {}",
        dim, place, part.sizes(), model.sizes());
  }
}

Tensor concatenated(TensorList tensors, int64_t dim) {
  if (tensors.empty()) fail<ValueError>("cat: expected a non-empty list of tensors");
  DType dtype = tensors[0].dtype();
  MemoryFormat format = suggested_format(tensors[0]);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dim() == 0)
      fail("cat: the zero-dimensional tensor at position {} cannot be concatenated", i);
    if (tensors[i].dtype() != dtype) dtype = promote_types(dtype, tensors[i].dtype());
    if (format != MemoryFormat::Contiguous && suggested_format(tensors[i]) != format)
      format = MemoryFormat::Contiguous;
  }
  const Device device = common_device("cat", tensors);
  const Tensor* model = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  if (model == tensors.end()) return Tensor::empty({0}, dtype, device);

  dim = wrap_dim(dim, model->dim());
  Shape sizes = model->sizes();
  sizes[dim] = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_placeholder(tensors[i])) continue;
    check_joins(tensors[i], *model, dim, i);
    if (__builtin_add_overflow(sizes[dim], tensors[i].sizes()[dim], &sizes[dim])) {
      fail("cat: the size of dimension {} overflows", dim);
    }
  }
  Tensor result = Tensor::empty(sizes, strides_for(sizes, format), dtype, device);
  concatenate_into(result, tensors, dim);
  return result;
}

void derive_cat(Recorder& r, TensorList tensors, int64_t dim) {
  constexpr int64_t kSkipped = -1;
  Shape lengths;
  for (const Tensor& part : tensors)
    lengths.push_back(is_placeholder(part) ? kSkipped : part.size(dim));
  r.gradients(tensors, [lengths, dim](const Gradients& grads) {
    const Tensor grad = grads[0];
    Tensors parts(lengths.size());
    int64_t start = 0;
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (grads.wants(i)) {
        parts[i] = lengths[i] == kSkipped ? zeros({0}, grad.options())
                                          : narrow(grad, dim, start, lengths[i]);
      }
      start += std::max<int64_t>(lengths[i], 0);
    }
    return parts;
  });
}

void check_not_empty(std::string_view op, TensorList tensors) {
  if (tensors.empty()) fail("{}: expected a non-empty list of tensors", op);
}

Tensor stacked(TensorList tensors, int64_t dim) {
  check_not_empty("stack", tensors);
  Tensors parts;
  for (const Tensor& tensor : tensors) {
    if (tensor.sizes() != tensors[0].sizes()) {
      fail("stack expects each tensor to be equal size, but got {} at entry 0 and {} at entry {}",
           tensors[0].sizes(), tensor.sizes(), parts.size());
    }
    parts.push_back(unsqueeze(tensor, dim));
  }
  // Images with their channels last must not make a batch in that format, as `cat` would.
  if (suggested_format(parts[0]) != MemoryFormat::Contiguous) parts[0] = contiguous(parts[0]);
  return cat(parts, dim);
}

template <int64_t kRank>
Tensor with_rank(const Tensor& self) {
  Tensor result = self;
  // A vector becomes a row, and a matrix gains a depth.
  while (result.dim() < kRank) result = unsqueeze(result, result.dim() == 2 ? 2 : 0);
  return result;
}

template <int64_t kRank>
Tensors each_with_rank(TensorList tensors) {
  Tensors results;
  for (const Tensor& tensor : tensors) results.push_back(with_rank<kRank>(tensor));
  return results;
}

Tensors grids(TensorList tensors, std::optional<std::string_view> indexing) {
  check_not_empty("meshgrid", tensors);
  common_device("meshgrid", tensors);
  if (indexing && indexing != "ij" && indexing != "xy") {
    fail("meshgrid: indexing must be 'ij' or 'xy', but got '{}'", *indexing);
  }
  const bool swapped = indexing == "xy" && tensors.size() > 1;
  const auto dim_of = [&](size_t i) { return swapped && i < 2 ? 1 - i : i; };
  Shape sizes(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dim() > 1 || tensors[i].dtype() != tensors[0].dtype()) {
      fail("meshgrid: expected vectors of {}, but got a {} tensor of shape {}", tensors[0].dtype(),
           tensors[i].dtype(), tensors[i].sizes());
    }
    sizes[dim_of(i)] = tensors[i].numel();
  }
  Tensors results;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Shape own(tensors.size(), 1);
    own[dim_of(i)] = tensors[i].numel();
    results.push_back(expand(view(tensors[i], own), sizes));
  }
  return results;
}

}  // namespace

MemoryFormat format_in_memory(const Tensor& tensor) {
  if (tensor.is_contiguous()) return MemoryFormat::Contiguous;
  const MemoryFormat format =
      tensor.dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  return tensor.is_contiguous(format) ? format : MemoryFormat::Contiguous;
}

MemoryFormat suggested_format(const Tensor& tensor) {
  const MemoryFormat format = format_in_memory(tensor);
  if (format == MemoryFormat::Contiguous) return format;
  const auto encloses = [&](int64_t outer, int64_t inner) {
    return tensor.stride(outer) >= tensor.stride(inner) * tensor.size(inner);
  };
  bool is_ordered = encloses(0, 2) && encloses(-1, 1);
  for (int64_t dim = 2; dim + 1 < tensor.dim(); ++dim)
    is_ordered = is_ordered && encloses(dim, dim + 1);
  return is_ordered ? format : MemoryFormat::Contiguous;
}

const Op<Tensor(TensorList, int64_t)> cat{
    "cat(Tensor[] tensors, int dim=0) -> Tensor",
    {.kernel = concatenated, .derivative = derive_cat, .forms = kFunction}};

const Op<Tensor(TensorList, int64_t)> stack{"stack(Tensor[] tensors, int dim=0) -> Tensor",
                                            {.composed = stacked, .forms = kFunction}};

const Op<Tensor(TensorList)> hstack{"hstack(Tensor[] tensors) -> Tensor",
                                    {.composed =
                                         [](TensorList tensors) {
                                           check_not_empty("hstack", tensors);
                                           return cat(each_with_rank<1>(tensors),
                                                      tensors[0].dim() > 1 ? 1 : 0);
                                         },
                                     .forms = kFunction}};

const Op<Tensor(TensorList)> vstack{"vstack(Tensor[] tensors) -> Tensor",
                                    {.composed =
                                         [](TensorList tensors) {
                                           check_not_empty("vstack", tensors);
                                           return cat(each_with_rank<2>(tensors), 0);
                                         },
                                     .forms = kFunction}};

const Op<Tensor(TensorList)> dstack{"dstack(Tensor[] tensors) -> Tensor",
                                    {.composed =
                                         [](TensorList tensors) {
                                           check_not_empty("dstack", tensors);
                                           return cat(each_with_rank<3>(tensors), 2);
                                         },
                                     .forms = kFunction}};

const Op<Tensor(TensorList)> column_stack{
    "column_stack(Tensor[] tensors) -> Tensor",
    {.composed =
         [](TensorList tensors) {
           check_not_empty("column_stack", tensors);
           Tensors columns;
           for (const Tensor& tensor : tensors) {
             columns.push_back(tensor.dim() > 1 ? tensor : reshape(tensor, {tensor.numel(), 1}));
           }
           return cat(columns, 1);
         },
     .forms = kFunction}};

// The public functions of these names take their tensors one by one, and are written in Python.

const Op<Tensor(const Tensor&)> atleast_1d{"atleast_1d(Tensor self) -> Tensor",
                                           {.composed = with_rank<1>, .forms = kHidden}};
const Op<Tensor(const Tensor&)> atleast_2d{"atleast_2d(Tensor self) -> Tensor",
                                           {.composed = with_rank<2>, .forms = kHidden}};
const Op<Tensor(const Tensor&)> atleast_3d{"atleast_3d(Tensor self) -> Tensor",
                                           {.composed = with_rank<3>, .forms = kHidden}};

const Op<Tensors(TensorList, std::optional<std::string_view>)> meshgrid{
    "meshgrid(Tensor[] tensors, *, str? indexing=None) -> Tensor[]",
    {.composed = grids, .forms = kHidden}};

const Op<Tensors(TensorList)> broadcast_tensors{"broadcast_tensors(Tensor[] tensors) -> Tensor[]",
                                                {.composed =
                                                     [](TensorList tensors) {
                                                       Shape sizes;
                                                       for (const Tensor& tensor : tensors)
                                                         sizes = broadcast_shapes(sizes,
                                                                                  tensor.sizes());
                                                       Tensors results;
                                                       for (const Tensor& tensor : tensors)
                                                         results.push_back(expand(tensor, sizes));
                                                       return results;
                                                     },
                                                 .forms = kHidden}};

const Alias kJoinAliases[] = {{"concat", "cat"}, {"concatenate", "cat"}, {"row_stack", "vstack"}};

}  // namespace rushlight::ops
