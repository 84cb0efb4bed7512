// Tensors in page-locked memory.

#include "rushlight/python/pinning.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <tuple>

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

/// Locking pages is slow and releasing them waits for the GPU, so a loader's blocks are reused.
/// That is safe at once, since a transfer has finished with host memory when it returns.
class Spares {
 public:
  static Spares& instance() {
    static auto* const spares = new Spares;
    if (spares->process_ != getpid()) *spares = Spares();  // A forked child lacks these pages.
    return *spares;
  }

  /// The address and size of a block that is not much too large, or null.
  std::pair<void*, size_t> take(size_t bytes) {
    const auto found = by_size_.lower_bound(bytes);
    if (found == by_size_.end() || found->first > 2 * bytes) return {};
    const auto [size, data] = *found;
    by_size_.erase(found);
    total_ -= size;
    return {data, size};
  }

  /// Makes room by releasing the smallest blocks, which suits batches that grow.
  void keep(void* data, size_t bytes, runtime::DiscreteMemory& source) {
    if (bytes > kMostBytes) {
      source.release_pinned(data);
      return;
    }
    while (total_ + bytes > kMostBytes) source.release_pinned(take(by_size_.begin()->first).first);
    by_size_.emplace(bytes, data);
    total_ += bytes;
  }

 private:
  static constexpr size_t kMostBytes = size_t{1} << 30;

  std::multimap<size_t, void*> by_size_;
  size_t total_ = 0;
  pid_t process_ = getpid();
};

class Block final : public Shared {
 public:
  explicit Block(size_t bytes) : source_(runtime::discrete_memory({DeviceType::CUDA})) {
    std::tie(data_, bytes_) = Spares::instance().take(bytes);
    if (data_ == nullptr) std::tie(data_, bytes_) = std::pair(source_.reserve_pinned(bytes), bytes);
    if (data_ == nullptr) fail<OutOfMemoryError>("cannot pin {} bytes of host memory", bytes);
    blocks()[reinterpret_cast<uintptr_t>(data_)] = bytes;
  }

  ~Block() override {
    blocks().erase(reinterpret_cast<uintptr_t>(data_));
    if (process_ == getpid()) Spares::instance().keep(data_, bytes_, source_);
  }

  void* data() const { return data_; }

 private:
  runtime::DiscreteMemory& source_;
  void* data_ = nullptr;
  size_t bytes_ = 0;
  pid_t process_ = getpid();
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
