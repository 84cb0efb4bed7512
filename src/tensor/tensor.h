#pragma once

#include <optional>

#include "rushlight/base/error.h"
#include "rushlight/base/shape.h"
#include "rushlight/tensor/scalar.h"
#include "rushlight/tensor/storage.h"
#include "rushlight/tensor/thread_state.h"

namespace rushlight {

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// What a factory is told about the tensor to make. `tensor.options()` gives that tensor's own.
struct TensorOptions {
  std::optional<DType> dtype;
  std::optional<Device> device;
  std::optional<MemoryFormat> memory_format;

  TensorOptions with(DType other) const { return {other, device, memory_format}; }
};

/// What is shared by every handle to one tensor. Use it through Tensor.
struct TensorImpl {
  /// Lets an embedding interpreter keep one object for each tensor. That object holds a reference
  /// to the tensor, and the tensor holds one to the object for as long as it has any other.
  struct WrapperHooks {
    void (*retain)(void* wrapper);
    void (*release)(void* wrapper);
  };
  static WrapperHooks wrapper_hooks;

  struct Version final : Shared {
    std::atomic<uint32_t> count = 0;
  };

  void retain();
  void release();

  std::atomic<uint32_t> references = 1;
  DType dtype = DType::Float32;
  Device device;
  /// The layers that ops on this tensor pass through. It requires grad if this holds Autograd.
  Layers layers = 0;
  bool contiguous = true;
  /// A view, made with grad mode off, of a tensor that requires grad. It has no `base`.
  bool severed = false;
  /// Made in inference mode, so autograd may not save it.
  bool inference = false;
  Ref<Storage> storage;
  int64_t offset = 0;
  int64_t numel = 0;
  /// How many bytes of the storage lie up to the end of the last element.
  int64_t extent = 0;
  Shape sizes;
  Shape strides;
  /// For a view whose history follows in-place changes to another tensor, that tensor.
  Ref<TensorImpl> base;
  /// Null when writes are counted in the storage.
  Ref<Version> version;
  Ref<Shared> autograd;  ///< An autograd::History.
  void* wrapper = nullptr;
};

/// A handle to a strided view of a storage. Copies of a handle are the same tensor, and `const`
/// protects only the handle. A default-constructed handle is undefined, and stands for None.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Ref<TensorImpl> impl) : impl_(std::move(impl)) {}

  /// New uninitialised memory on a resolved device, row-major unless strides are given.
  static Tensor empty(IntList sizes, DType dtype, Device device);
  static Tensor empty(IntList sizes, IntList strides, DType dtype, Device device);
  /// Raises if any element would lie outside `storage`.
  static Tensor over(Ref<Storage> storage, DType dtype, IntList sizes, IntList strides,
                     int64_t offset);

  bool defined() const { return static_cast<bool>(impl_); }
  bool is(const Tensor& other) const { return impl_ == other.impl_; }
  TensorImpl* impl() const { return impl_.get(); }
  /// Whether this is the only handle, and nothing else sees its memory.
  bool is_sole_owner() const;

  DType dtype() const { return impl_->dtype; }
  Device device() const { return impl_->device; }
  TensorOptions options() const { return {dtype(), device()}; }
  int64_t dim() const { return static_cast<int64_t>(impl_->sizes.size()); }
  int64_t numel() const { return impl_->numel; }
  IntList sizes() const { return impl_->sizes; }
  IntList strides() const { return impl_->strides; }
  /// A dimension may count from the end.
  int64_t size(int64_t dim) const { return impl_->sizes[existing_dim(dim)]; }
  int64_t stride(int64_t dim) const { return impl_->strides[existing_dim(dim)]; }
  int64_t offset() const { return impl_->offset; }
  const Ref<Storage>& storage() const { return impl_->storage; }
  bool is_contiguous() const { return impl_->contiguous; }
  bool is_contiguous(MemoryFormat format) const;
  /// Whether the elements fill a block of memory exactly once, in any order of dimensions.
  bool is_dense() const;
  /// The address of the first element. Raises if the storage has shrunk from under the tensor.
  std::byte* data() const;
  /// The only element; on a GPU this waits for it.
  Scalar item() const;

  Layers layers() const {
    return impl_->layers | storage()->layers | (impl_->base ? impl_->base->layers : 0);
  }
  bool requires_grad() const { return (layers() & bit(Layer::Autograd)) != 0; }
  Tensor base() const { return Tensor(impl_->base); }
  uint32_t version() const { return version_counter().load(std::memory_order_relaxed); }
  /// Raises unless the tensor can be written elementwise, and counts the write.
  void begin_write(std::string_view op) const;

  /// A view of the same storage. The geometry is checked, but no derivative is recorded: view ops
  /// are built on this.
  Tensor view_as_strided(IntList sizes, IntList strides, int64_t offset) const;
  /// The same elements and version counter, with no history.
  Tensor detached() const;
  /// As `detached`, but writes to it are not counted against this tensor.
  Tensor untracked() const;

  /// Makes this tensor, and so every handle to it, a view of other memory.
  void rebind(Ref<Storage> storage, DType dtype, IntList sizes, IntList strides,
              int64_t offset) const;
  /// Gives this tensor a row-major shape, growing its storage if need be.
  void resize(IntList sizes) const;

 private:
  int64_t existing_dim(int64_t dim) const {
    if (impl_->sizes.empty()) [[unlikely]] {
      fail<IndexError>("Dimension specified as {} but tensor has no dimensions", dim);
    }
    return wrap_dim(dim, this->dim());
  }
  std::atomic<uint32_t>& version_counter() const {
    return impl_->version ? impl_->version->count : impl_->storage->version;
  }

  Ref<TensorImpl> impl_;
};

using TensorList = List<Tensor>;
using Tensors = SmallVector<Tensor, 3>;

/// The strides of a dense tensor in `format`, which must not be Preserve.
Shape strides_for(IntList sizes, MemoryFormat format);
/// Dense strides for `sizes` that keep the order of dimensions which `strides` has.
Shape dense_strides_like(IntList sizes, IntList strides);

/// Whether a write to one might change the other.
bool may_overlap(const Tensor& a, const Tensor& b);
/// Whether both name the same elements in the same order.
bool same_elements(const Tensor& a, const Tensor& b);

}  // namespace rushlight
