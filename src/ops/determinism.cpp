#include "rushlight/ops/determinism.h"

#include "rushlight/tensor/handles.h"

namespace rushlight::ops {
namespace {

/// The widest access of a GPU thread. Which elements a thread sums depends on whether it can use
/// it.

bool rows_start_on_vectors(const Strided& array) {
  auto bits = reinterpret_cast<intptr_t>(array.data);
  for (size_t dim = 0; dim + 1 < array.sizes.size(); ++dim) {
    if (array.sizes[dim] > 1) bits |= array.strides[dim] * size_of(array.dtype);
  }
  return bits % kVectorBytes == 0;
}

}  // namespace

std::atomic<bool> must_be_deterministic = false;

Strided uniform_rows(const Tensor& tensor, IntList sizes, IntList strides, Tensors& copies) {
  Strided array(tensor, sizes, strides);
  if (!must_be_deterministic || array.data == nullptr || sizes.empty()) return array;
  const bool simt = chip(tensor.device()).simt;
  // One such row may start on a vector, but several cannot.
  if (simt && sizes.back() * size_of(array.dtype) % kVectorBytes != 0) {
    return std::move(array).unspecialised();
  }
  if ((strides.back() == 1 || sizes.back() == 1) && (!simt || rows_start_on_vectors(array))) {
    return array;
  }
  copies.push_back(Tensor::empty(sizes, tensor.dtype(), tensor.device()));
  handles::copy_(copies.back(), tensor.view_as_strided(sizes, strides, tensor.offset()));
  return copies.back();
}

Strided uniform_rows(const Tensor& tensor, Tensors& copies) {
  return tensor.defined() ? uniform_rows(tensor, tensor.sizes(), tensor.strides(), copies) : tensor;
}

}  // namespace rushlight::ops
