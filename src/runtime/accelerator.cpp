#include "rushlight/runtime/accelerator.h"

#include "rushlight/base/blocking.h"
#include "rushlight/base/device_types.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/transfer.h"

namespace rushlight::runtime {

void Accelerator::copy(void* to, const void* from, size_t bytes, Transfer transfer) {
  Stream& stream = current_stream(device_);
  if (transfer == Transfer::DeviceToHost) {
    refuse_if_capturing(stream, "reading a CUDA tensor's values on the CPU");
    if (bytes == 0) {
      stream.synchronize();
      return;
    }
    const BlockingScope blocking;
    copy_with_host(to, from, bytes, transfer, stream.handle());
    raise_fault();
  } else if (bytes == 0) {
    return;
  } else if (transfer == Transfer::DeviceToDevice) {
    start_copy(to, from, bytes, transfer, stream.handle());
  } else if (stream.is_capturing()) {
    upload_snapshot(device_, to, from, bytes);
  } else {
    copy_with_host(to, from, bytes, transfer, stream.handle());
    // The result may be used on any stream. While there is only one, that needs no wait.
    if (has_side_streams()) {
      const BlockingScope blocking;
      await_stream(stream.handle());
      wait_for_stream(stream.handle());
    }
  }
}

void Accelerator::synchronize() {
  refuse_if_capturing(device_, "synchronising the device");
  const BlockingScope blocking;
  await_all_streams();
  wait_for_all_streams();
  raise_fault();
}

Accelerator& accelerator(Device device) {
  if (!is_accelerator(device.type)) fail<ValueError>("the device {} has no streams", device);
  return static_cast<Accelerator&>(backend(device));
}

}  // namespace rushlight::runtime
