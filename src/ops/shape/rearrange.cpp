// Ops that reverse, rotate or repeat the elements of one tensor.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/indexing/addressing.h"
#include "rushlight/ops/reduction/reduce.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

Tensor flipped(const Tensor& self, IntList dims) {
  const Dims chosen(dims, self.dim());
  Addressing backwards{.sizes = self.sizes(), .strides = self.strides()};
  for (int64_t dim = 0; dim < self.dim() && !dims.empty(); ++dim) {
    if (!chosen.contains(dim)) continue;
    backwards.offset += (self.sizes()[dim] - 1) * self.strides()[dim];
    backwards.strides[dim] = -self.strides()[dim];
  }
  return read_at("flip", self, backwards);
}

template <int64_t kDim>
Tensor flipped_along(const Tensor& self) {
  if (self.dim() <= kDim)
    fail("flip: expected at least {} dimensions, but got shape {}", kDim + 1, self.sizes());
  return flip(self, {kDim});
}

Tensor rotated(const Tensor& self, int64_t k, IntList dims) {
  if (dims.size() != 2 || self.dim() < 2 || std::max(dims[0], dims[1]) >= self.dim() ||
      std::min(dims[0], dims[1]) < -self.dim() ||
      wrap_dim(dims[0], self.dim()) == wrap_dim(dims[1], self.dim())) {
    fail("rot90: expected two different dimensions of shape {}, but got {}", self.sizes(), dims);
  }
  const int64_t turns = k & 3;
  if (turns % 2 == 0) return flip(self, turns == 2 ? dims : IntList());
  return transpose(flip(self, {dims[turns == 1 ? 1 : 0]}), dims[0], dims[1]);
}

Tensor rolled(const Tensor& self, IntList shifts, IntList dims) {
  if (dims.empty() && shifts.size() == 1)
    return view(rolled(reshape(self, {-1}), shifts, {0}), self.sizes());
  if (shifts.empty() || shifts.size() != dims.size()) {
    fail("roll: expected one shift for each dimension, but got shifts {} and dims {}", shifts,
         dims);
  }
  Tensor result = self;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = self.size(dims[i]);
    const int64_t moved = size == 0 ? 0 : (shifts[i] % size + size) % size;
    result = cat(
        {narrow(result, dims[i], size - moved, moved), narrow(result, dims[i], 0, size - moved)},
        dims[i]);
  }
  return result;
}

Tensor repeated(const Tensor& self, IntList repeats) {
  const int64_t added = static_cast<int64_t>(repeats.size()) - self.dim();
  if (added < 0)
    fail("repeat: the repeats {} have fewer dimensions than the shape {}", repeats, self.sizes());
  Shape single;
  Shape spread;
  Shape sizes;
  for (int64_t dim = 0; dim < self.dim() + added; ++dim) {
    const int64_t size = dim < added ? 1 : self.sizes()[dim - added];
    if (repeats[dim] < 0) fail("repeat: the repeats {} must not be negative", repeats);
    sizes.push_back(checked_product({repeats[dim], size}));
    if (repeats[dim] != 1) {
      single.push_back(1);
      spread.push_back(repeats[dim]);
    }
    single.push_back(size);
    spread.push_back(size);
  }
  return view(clone(expand(reshape(self, single), spread), MemoryFormat::Contiguous), sizes);
}

Tensor interleaved(const Tensor& whole, int64_t repeats, OptionalInt along,
                   OptionalInt output_size) {
  if (repeats < 0) fail("repeat_interleave: repeats must not be negative, but got {}", repeats);
  const Tensor self = along ? whole : reshape(whole, {-1});
  const int64_t size = checked_product({self.size(along.value_or(0)), repeats});
  if (output_size.value_or(size) != size) {
    fail("repeat_interleave: output_size is {}, but the result has size {}", *output_size, size);
  }
  const int64_t dim = wrap_dim(along.value_or(0), self.dim());
  Shape spread = self.sizes();
  spread.insert_at(dim + 1, repeats);
  return flatten(clone(expand(unsqueeze(self, dim + 1), spread), MemoryFormat::Contiguous), dim,
                 dim + 1);
}

}  // namespace

const Op<Tensor(const Tensor&, IntList)> flip{
    "flip(Tensor self, int[] dims) -> Tensor",
    {.kernel = flipped, .derivative = [](Recorder& r, const Tensor& self, IntList dims) {
       r.gradient(self, [dims = Shape(dims)](const Tensor& grad) { return flip(grad, dims); });
     }}};

const Op<Tensor(const Tensor&)> flipud{"flipud(Tensor self) -> Tensor",
                                       {.composed = flipped_along<0>}};
const Op<Tensor(const Tensor&)> fliplr{"fliplr(Tensor self) -> Tensor",
                                       {.composed = flipped_along<1>}};

const Op<Tensor(const Tensor&, int64_t, IntList)> rot90{
    "rot90(Tensor self, int k=1, int[] dims=[0,1]) -> Tensor", {.composed = rotated}};

const Op<Tensor(const Tensor&, IntList, IntList)> roll{
    "roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor", {.composed = rolled}};

const Op<Tensor(const Tensor&, IntList)> repeat{"repeat(Tensor self, int[] repeats) -> Tensor",
                                                {.composed = repeated, .forms = kMethod}};

const Op<Tensor(const Tensor&, IntList)> tile{"tile(Tensor self, int[] dims) -> Tensor",
                                              {.composed = [](const Tensor& self, IntList dims) {
                                                Shape repeats = dims;
                                                while (repeats.size() < self.sizes().size())
                                                  repeats.insert_at(0, 1);
                                                return repeat(self, repeats);
                                              }}};

const Op<Tensor(const Tensor&, int64_t, OptionalInt, OptionalInt)> repeat_interleave{
    "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, *, int? output_size=None) "
    "-> Tensor",
    {.composed = interleaved}};

}  // namespace rushlight::ops
