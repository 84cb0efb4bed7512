#include "rushlight/tensor/storage.h"

#include <algorithm>
#include <cstring>

#include "rushlight/base/error.h"
#include "rushlight/base/mapped_file.h"
#include "rushlight/base/release.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/transfer.h"
#include "rushlight/tensor/addresses.h"
#include "rushlight/tensor/running_op.h"
#include "rushlight/tensor/transfers.h"

namespace rushlight {
namespace {

runtime::Allocation allocate_bytes(Device device, int64_t bytes) {
  if (bytes < 0) fail("a storage cannot have {} bytes", bytes);
  // Even an empty tensor must not name a device that is not there.
  if (!device.is_cpu() && !device.is_meta()) runtime::backend(device);
  return runtime::allocate(device, bytes);
}

}  // namespace

Storage::Storage(Device device, int64_t bytes)
    : allocation_(allocate_bytes(device, bytes)), bytes_(bytes), device_(device) {}

Storage::Storage(Device device, void* data, int64_t bytes, Ref<Shared> owner, bool read_only)
    : allocation_{data},
      bytes_(bytes),
      owner_(std::move(owner)),
      device_(device),
      read_only_(read_only) {}

Storage::~Storage() {
  if (owner_) {
    release_in_turn(std::move(owner_));  // It may hold another storage, which has an owner too.
  } else {
    runtime::deallocate(device_, allocation_);
  }
}

Ref<Storage> Storage::map_file(const std::string& path, bool shared, int64_t bytes) {
  const auto file = make_ref<MappedFile>(path, shared, bytes);
  return make_ref<Storage>(kCPU, file->data(), bytes, file, false);
}

Ref<Storage> Storage::make_hollow(Device device, int64_t bytes, const char* reason) {
  struct NoOwner final : Shared {};
  auto storage = make_ref<Storage>(device, nullptr, bytes, make_ref<NoOwner>(), false);
  storage->hollow = reason;
  return storage;
}

void Storage::resize(int64_t bytes) {
  if (bytes == bytes_) return;
  RunningOp::check_moving(*this, "resize a storage");
  if (!is_resizable()) {
    fail("cannot resize a storage of {} bytes to {}: its memory is shared with another owner",
         bytes_, bytes);
  }
  Storage resized(device_, bytes);
  if (const int64_t kept = std::min(bytes, bytes_); kept > 0) {
    copy_bytes(device_, resized.data(), device_, data_for_use(*this), kept);
  }
  if (device_.is_cuda()) runtime::Graph::note_moved(*this);
  std::swap(allocation_, resized.allocation_);
  std::swap(bytes_, resized.bytes_);
}

namespace {

std::atomic<int64_t> elements_read;
std::atomic<int64_t> blocks_read;

}  // namespace

HostReads host_reads() { return {elements_read, blocks_read}; }

void copy_bytes(Device to_device, void* to, Device from_device, const void* from, int64_t bytes) {
  using runtime::Transfer;
  if (bytes == 0 || to_device.is_meta()) return;
  if (from_device.is_meta()) fail<NotImplementedError>("Cannot copy out of meta tensor; no data!");
  if (to_device.is_cpu() && from_device.is_cpu()) {
    std::memmove(to, from, bytes);
  } else if (to_device.is_cpu()) {
    ++(bytes > size_of(DType::Complex128) ? blocks_read : elements_read);
    runtime::backend(from_device).copy(to, from, bytes, Transfer::DeviceToHost);
  } else if (from_device.is_cpu()) {
    runtime::backend(to_device).copy(to, from, bytes, Transfer::HostToDevice);
  } else if (to_device == from_device) {
    runtime::backend(to_device).copy(to, from, bytes, Transfer::DeviceToDevice);
  } else {
    runtime::copy_between(to_device, to, from_device, from, bytes);
  }
}

}  // namespace rushlight
