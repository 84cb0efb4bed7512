#pragma once

#include <cstddef>
#include <cstdint>

#include "rushlight/base/device.h"

namespace rushlight::runtime {

struct MemoryBus {
  int64_t clock_khz = 0;
  int64_t width_bits = 0;
};

/// What a Backend also derives from if its memory is not the host's.
class DiscreteMemory {
 public:
  virtual ~DiscreteMemory() = default;

  virtual MemoryBus bus() const = 0;
  /// How many bytes `reserve` could still get, given what all processes hold.
  virtual int64_t free_bytes() = 0;

  /// Host memory that is never paged out, so that transfers need no staging; null if there is none.
  virtual void* reserve_pinned(size_t bytes) = 0;
  virtual void release_pinned(void* memory) noexcept = 0;
};

/// Raises if `device` has no memory of its own.
DiscreteMemory& discrete_memory(Device device);

}  // namespace rushlight::runtime
