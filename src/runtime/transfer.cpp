#include "rushlight/runtime/transfer.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/pinned.h"

namespace rushlight::runtime {
namespace {

/// Above this, the driver's own staging is quicker than a copy to pinned memory.
constexpr size_t kLargestSnapshot = 256 << 10;

void copy_through_host(Backend& receiver, char* to, Backend& sender, const char* from,
                       size_t bytes) {
  constexpr size_t kPiece = 16 << 20;
  std::vector<char> staged(std::min(bytes, kPiece));
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t size = std::min(bytes - done, kPiece);
    sender.copy(staged.data(), from + done, size, Transfer::DeviceToHost);
    receiver.copy(to + done, staged.data(), size, Transfer::HostToDevice);
  }
}

}  // namespace

void start_upload(Device device, void* to, PinnedBlock& block, const void* from, size_t bytes,
                  uint32_t version) {
  Stream& stream = current_stream(device);
  accelerator(device).start_copy(to, from, bytes, Transfer::HostToDevice, stream.handle());
  block.note_copy(stream, from, bytes, version);
}

void start_download(Device device, PinnedBlock& block, void* to, const void* from, size_t bytes) {
  Stream& stream = current_stream(device);
  accelerator(device).start_copy(to, from, bytes, Transfer::DeviceToHost, stream.handle());
  block.note_copy(stream, to, bytes, std::nullopt);
}

void upload_for_current_stream(Device device, void* to, const void* from, size_t bytes) {
  if (bytes <= kLargestSnapshot && has_side_streams()) {
    upload_snapshot(device, to, from, bytes);
  } else {
    backend(device).copy(to, from, bytes, Transfer::HostToDevice);
  }
}

void upload_snapshot(Device device, void* to, const void* from, size_t bytes) {
  const auto block = make_ref<PinnedBlock>(bytes, device);
  std::memcpy(block->data(), from, bytes);
  start_upload(device, to, *block, block->data(), bytes, 0);
}

void copy_between(Device to_device, void* to, Device from_device, const void* from, size_t bytes) {
  if (!to_device.is_cuda() || !from_device.is_cuda()) {
    return copy_through_host(backend(to_device), static_cast<char*>(to), backend(from_device),
                             static_cast<const char*>(from), bytes);
  }
  Stream& sending = current_stream(from_device);
  Stream& receiving = current_stream(to_device);
  for (const Stream* stream : {&sending, &receiving}) {
    refuse_if_capturing(*stream, "copying between devices");
  }
  sending.wait(receiving);
  accelerator(from_device).start_copy_to(accelerator(to_device), to, from, bytes, sending.handle());
  receiving.wait(sending);
}

}  // namespace rushlight::runtime
