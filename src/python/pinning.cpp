// Tensors in page-locked memory.

#include "rushlight/python/pinning.h"

#include <cstring>
#include <map>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/python/bind.h"
#include "rushlight/python/tensor_object.h"
#include "rushlight/runtime/discrete_memory.h"

namespace rushlight::python {
namespace {

/// The size of each live block, by its address. The interpreter's lock guards it.
std::map<uintptr_t, size_t>& blocks() {
  static auto* const live = new std::map<uintptr_t, size_t>;  // Tensors may outlive statics.
  return *live;
}

class Block final : public Shared {
 public:
  explicit Block(size_t bytes)
      : source_(runtime::discrete_memory({DeviceType::CUDA})),
        data_(source_.reserve_pinned(bytes)) {
    if (data_ == nullptr) fail<OutOfMemoryError>("cannot pin {} bytes of host memory", bytes);
    blocks()[reinterpret_cast<uintptr_t>(data_)] = bytes;
  }

  ~Block() override {
    blocks().erase(reinterpret_cast<uintptr_t>(data_));
    source_.release_pinned(data_);
  }

  void* data() const { return data_; }

 private:
  runtime::DiscreteMemory& source_;
  void* data_;
};

bool is_pinned(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.storage()->data());
  const auto after = blocks().upper_bound(address);
  if (!tensor.device().is_cpu() || after == blocks().begin()) return false;
  const auto [start, bytes] = *std::prev(after);
  return address - start < bytes;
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
  const int64_t bytes = tensor.storage()->bytes();
  const auto block = make_ref<Block>(std::max<size_t>(bytes, 1));
  if (bytes > 0) std::memcpy(block->data(), tensor.storage()->data(), bytes);
  tensor.rebind(make_ref<Storage>(kCPU, block->data(), bytes, block, /*read_only=*/false),
                tensor.dtype(), Shape(tensor.sizes()), Shape(tensor.strides()), tensor.offset());
}

}  // namespace rushlight::python
