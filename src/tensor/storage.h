#pragma once

#include <cstddef>
#include <string>

#include "rushlight/base/device.h"
#include "rushlight/base/ref.h"
#include "rushlight/runtime/allocator.h"
#include "rushlight/tensor/thread_state.h"

namespace rushlight {

/// Bytes on a device, which any number of tensors may view.
class Storage final : public Shared {
 public:
  /// Uninitialised memory from the caching allocator.
  Storage(Device device, int64_t bytes);
  /// Someone else's memory, of any alignment. `owner` keeps it alive.
  Storage(Device device, void* data, int64_t bytes, Ref<Shared> owner, bool read_only);
  ~Storage() override;

  /// Maps the first `bytes` of a file. Writes reach the file only if `shared`, which also creates
  /// or extends it.
  static Ref<Storage> map_file(const std::string& path, bool shared, int64_t bytes);

  /// A storage with a size and a device but no memory. Reading it raises with `reason`.
  static Ref<Storage> make_hollow(Device device, int64_t bytes, const char* reason);

  std::byte* data() const { return static_cast<std::byte*>(allocation_.data); }
  int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }
  bool is_read_only() const { return read_only_; }
  bool is_resizable() const { return !owner_ && pins == 0 && layers == 0; }

  /// Moves to a new allocation, keeping the contents that fit.
  void resize(int64_t bytes);

  /// Counts writes, for the tensors that have no counter of their own.
  std::atomic<uint32_t> version = 0;
  /// How many users rely on the address: exported arrays, and kernels in other threads.
  std::atomic<uint32_t> pins = 0;

  // What transforms know is kept here, so that it holds for every view without further work.
  /// The layers that ops on any view of this storage pass through.
  Layers layers = 0;
  Ref<Shared> batch;     ///< See batch.h.
  Ref<Shared> tangents;  ///< See autograd/forward.h.
  /// If set, the storage stands for data that is elsewhere, and this says why it cannot be read.
  const char* hollow = nullptr;

 private:
  runtime::Allocation allocation_;
  int64_t bytes_;
  Ref<Shared> owner_;
  Device device_;
  bool read_only_ = false;
};

/// Keeps a storage alive and its address fixed.
class Pin final : public Shared {
 public:
  explicit Pin(Ref<Storage> storage) : storage_(std::move(storage)) { ++storage_->pins; }
  ~Pin() override { --storage_->pins; }

 private:
  Ref<Storage> storage_;
};

/// Copies bytes between any two devices that hold data.
void copy_bytes(Device to_device, void* to, Device from_device, const void* from, int64_t bytes);

}  // namespace rushlight
