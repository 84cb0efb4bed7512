// Tensors in page-locked memory.

#include "rushlight/python/pinning.h"

#include <cstring>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/python/bind.h"
#include "rushlight/python/tensor_object.h"
#include "rushlight/runtime/pinned.h"
#include "rushlight/tensor/addresses.h"

namespace rushlight::python {
namespace {

bool is_pinned(const Tensor& tensor) {
  return tensor.device().is_cpu() &&
         runtime::PinnedBlock::holding(tensor.storage()->data()) != nullptr;
}

Tensor pinned(const Tensor& tensor) {
  if (is_pinned(tensor)) return tensor;
  Tensor copy = ops::clone(tensor);
  pin_new_tensor(copy);
  return copy;
}

const Part kPinning{
    Part::kMembers, [](PyObject*) {
      add_methods(tensor_type,
                  {
                      method("is_pinned", "", [](const Tensor& self) { return is_pinned(self); }),
                      method("pin_memory", "", [](const Tensor& self) { return pinned(self); }),
                  });
    }};

}  // namespace

void pin_new_tensor(const Tensor& tensor) {
  if (!tensor.device().is_cpu())
    fail("only CPU tensors can be pinned, but got one on {}", tensor.device());
  if (tensor.storage()->hollow != nullptr || tensor.storage()->layers != 0) {
    fail<NotImplementedError>(
        "a tensor that is batched by vmap, has a tangent or wraps another cannot be pinned");
  }
  const int64_t bytes = tensor.storage()->bytes();
  const Ref<Storage> block = pinned_storage(bytes);
  if (bytes > 0) std::memcpy(block->data(), tensor.storage()->data(), bytes);
  tensor.rebind(block, tensor.dtype(), Shape(tensor.sizes()), Shape(tensor.strides()),
                tensor.offset());
}

}  // namespace rushlight::python
