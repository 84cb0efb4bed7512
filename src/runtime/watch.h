#pragma once

// Uses of memory matter while some of it is paused or promised, while a graph is being captured,
// and while a copy to or from pinned memory may be under way. At other times they cost one load.

#include <atomic>

#include "rushlight/base/device.h"
#include "rushlight/base/ref.h"

namespace rushlight::runtime {

namespace detail {
extern std::atomic<int> watchers;
}

inline void start_watching() { ++detail::watchers; }
inline void stop_watching() { --detail::watchers; }
inline bool is_watching() { return detail::watchers.load(std::memory_order_relaxed) != 0; }

/// Bytes that are about to be read or written.
struct Use {
  Device device;
  const void* start;
  int64_t bytes;
  /// Changes with each write, before that begins.
  uint32_t version;
  /// What keeps them allocated.
  const Shared& owner;
};

/// Needed only if `is_watching`. Raises if the memory is paused, and waits for a promise, or a copy
/// that the use would race with. If the current stream is being captured, its graph keeps the
/// owner.
void note(const Use& use);

}  // namespace rushlight::runtime
