// NumPy's advanced indexing: `self[indices]`, with an undefined tensor in place of each `:`.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/addressing.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/iteration.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

bool is_mask(const Tensor& index) {
  return index.defined() && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
}

void check_indices(const Tensor& self, TensorList indices) {
  int64_t dim = 0;
  for (const Tensor& index : indices) {
    const int64_t taken = is_mask(index) ? index.dim() : 1;
    if (dim + taken > self.dim())
      fail<IndexError>("too many indices for tensor of dimension {}", self.dim());
    if (is_mask(index)) {
      if (index.sizes() != self.sizes().slice(dim, taken)) {
        fail<IndexError>(
            "the shape of the mask {} does not match the indexed tensor {} from dimension {}",
            index.sizes(), self.sizes(), dim);
      }
    } else if (index.defined() && index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
      fail<IndexError>(
          "tensors used as indices must be long, int, byte or bool tensors, but got {}",
          index.dtype());
    }
    dim += taken;
  }
}

Tensor on_device_of(const Tensor& self, const Tensor& other) {
  return other.device() == self.device() || !other.device().is_cpu() ? other
                                                                     : to(other, self.device());
}

/// One entry for each dimension of `self`, with masks turned into coordinates.
Tensors coordinates_of(const Tensor& self, TensorList indices) {
  Tensors coordinates;
  for (const Tensor& index : indices) {
    if (!is_mask(index)) {
      coordinates.push_back(index.defined() ? on_device_of(self, index) : index);
      continue;
    }
    if (index.dim() == 0)
      fail<IndexError>("index: a mask needs a dimension; unsqueeze it and the tensor");
    coordinates.append(unbind(on_device_of(self, nonzero(index)), 1));
  }
  coordinates.resize(self.dim());
  return coordinates;
}

Shape common_shape(TensorList coordinates) {
  Shape common;
  for (const Tensor& index : coordinates) {
    if (!index.defined()) continue;
    try {
      common = broadcast_shapes(common, index.sizes());
    } catch (const Error&) {
      fail<IndexError>(
          "shape mismatch: indexing tensors could not be broadcast together with shapes {}, {}",
          common.list(), index.sizes());
    }
  }
  return common;
}

Addressing address(const Tensor& self, TensorList indices) {
  const Tensors coordinates = coordinates_of(self, indices);
  const Shape common = common_shape(coordinates);
  // The common shape takes the place of neighbouring indices, and otherwise goes first.
  const auto is_given = [](const Tensor& index) { return index.defined(); };
  const Tensor* first = std::find_if(coordinates.begin(), coordinates.end(), is_given);
  const bool apart = std::any_of(std::find_if_not(first, coordinates.end(), is_given),
                                 coordinates.end(), is_given);
  const int64_t place = apart ? 0 : first - coordinates.begin();

  Addressing addressing{.bounds = {IndexError, true}};
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (dim == place) {
      addressing.sizes.append(common);
      addressing.strides.resize(addressing.sizes.size());
    }
    if (coordinates[dim].defined()) continue;
    addressing.sizes.push_back(self.sizes()[dim]);
    addressing.strides.push_back(self.strides()[dim]);
  }
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (!coordinates[dim].defined()) continue;
    if (self.sizes()[dim] == 0 && checked_product(common) > 0) {
      fail<IndexError>("index is out of bounds for dimension {} with size 0", dim);
    }
    Iteration spread(common);
    spread.add(coordinates[dim]);
    Shape strides(place);
    strides.append(spread.strides[0]);
    strides.resize(addressing.sizes.size());
    addressing.indices.push_back({coordinates[dim], std::move(strides), dim});
  }
  return addressing;
}

bool broadcasts_to(IntList sizes, IntList target) {
  return sizes.size() <= target.size() &&
         std::equal(sizes.begin(), sizes.end(), target.last(sizes.size()).begin(),
                    [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; });
}

/// Writing one value through one mask needs no coordinates, and so no wait for the device.
bool fill_through_mask(const Tensor& self, TensorList indices, const Tensor& values) {
  const auto is_given = [](const Tensor& index) { return index.defined(); };
  const Tensor* mask = std::find_if(indices.begin(), indices.end(), is_given);
  if (values.dim() != 0 || std::count_if(indices.begin(), indices.end(), is_given) != 1 ||
      mask->dtype() != DType::Bool) {
    return false;
  }
  Shape sizes = mask->sizes();
  sizes.resize(self.dim() - (mask - indices.begin()), 1);
  masked_fill.in_place(self, view(on_device_of(self, *mask), sizes), values);
  return true;
}

void put_values(const Tensor& self, TensorList indices, const Tensor& values, bool accumulate) {
  check_indices(self, indices);
  if (!accumulate && fill_through_mask(self, indices, values)) return;
  const Addressing addressing = address(self, indices);
  check_same_dtype("index_put", self, values);
  if (!broadcasts_to(values.sizes(), addressing.sizes)) {
    fail(
        "shape mismatch: value tensor of shape {} cannot be broadcast to indexing result of shape "
        "{}",
        values.sizes(), addressing.sizes.list());
  }
  write_at("index_put", self, addressing, values.numel() == 1 ? on_device_of(self, values) : values,
           accumulate ? Update::Add : Update::Assign);
}

class SavedIndices {
 public:
  SavedIndices(Recorder& r, TensorList indices) {
    for (const Tensor& index : indices) saved_.push_back(r.save(index));
  }

  Tensors operator*() const {
    Tensors indices;
    for (const Saved& index : saved_) indices.push_back(*index);
    return indices;
  }

 private:
  SmallVector<Saved, 2> saved_;
};

void check_flat_index(std::string_view op, const Tensor& index) {
  if (index.dtype() != DType::Int64)
    fail("{}: indices must be int64, but got {}", op, index.dtype());
}

Tensor put_flat(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  check_flat_index("put", index);
  if (source.numel() != index.numel()) {
    fail<IndexError>("put: got {} indices, but {} values", index.numel(), source.numel());
  }
  return view(
      index_put(reshape(self, {-1}), {reshape(index, {-1})}, reshape(source, {-1}), accumulate),
      self.sizes());
}

}  // namespace

const Op<Tensor(const Tensor&, TensorList)> index_get{
    "index(Tensor self, Tensor?[] indices) -> Tensor",
    {.kernel =
         [](const Tensor& self, TensorList indices) {
           check_indices(self, indices);
           return read_at("index", self, address(self, indices));
         },
     .derivative =
         [](Recorder& r, const Tensor& self, TensorList indices) {
           r.gradient(self, [indices = SavedIndices(r, indices),
                             sizes = Shape(self.sizes())](const Tensor& grad) {
             Tensor whole = zeros(sizes, grad.options());
             index_put.in_place(whole, *indices, grad, true);
             return whole;
           });
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, TensorList, const Tensor&, bool)> index_put{
    "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
    {.in_place = put_values,
     .derivative =
         [](Recorder& r, const Tensor& self, TensorList indices, const Tensor& values,
            bool accumulate) {
           const SavedIndices saved(r, indices);
           r.gradient(self, [saved, accumulate](const Tensor& grad) {
             return accumulate ? grad : index_put(grad, *saved, zeros({}, grad.options()));
           });
           r.gradient(values, [saved](const Tensor& grad) { return index_get(grad, *saved); });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, const Tensor&)> take{
    "take(Tensor self, Tensor index) -> Tensor",
    {.composed = [](const Tensor& self, const Tensor& index) {
      check_flat_index("take", index);
      return index_get(reshape(self, {-1}), {index});
    }}};

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, bool)> put{
    "put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
    {.composed = put_flat, .forms = kAllForms}};

}  // namespace rushlight::ops
