#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "rushlight/backends/cuda/context.h"

namespace rushlight::cuda {

/// Copies between host and device. Small ones pass through pinned memory of our own: from ordinary
/// memory the driver may first wait for all earlier work.
class Transfers {
 public:
  explicit Transfers(const Context& context);

  /// `from` may change as soon as this returns.
  void upload(DevicePointer to, const void* from, size_t bytes, Handle stream);
  /// Waits for the stream's earlier work.
  void download(void* to, DevicePointer from, size_t bytes, Handle stream);

 private:
  static constexpr size_t kSmallBytes = 256 << 10;

  /// Uploads on the default stream fill one area while the device may still be reading the other.
  struct Area {
    static constexpr size_t kBytes = 2 * kSmallBytes;

    std::byte* memory = nullptr;
    Handle read = nullptr;  ///< An event, recorded when the area is full.
  };

  /// Null while another thread has the landing area, since that one may wait for another stream.
  std::byte* take_landing();

  const Context& context_;
  std::mutex upload_mutex_;
  std::array<Area, 2> areas_;
  size_t used_ = 0;  ///< Of the first area.
  std::atomic<std::byte*> landing_;
  std::atomic<bool> landing_is_lost_ = false;
};

}  // namespace rushlight::cuda
