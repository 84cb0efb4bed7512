#pragma once

#include <cstddef>
#include <cstdint>

#include "rushlight/base/device.h"

namespace rushlight::runtime {

struct Allocation {
  void* data = nullptr;
  void* handle = nullptr;  ///< The allocator's own record.
};

struct MemoryStatistics {
  int64_t allocated = 0;  ///< Bytes in use.
  int64_t reserved = 0;   ///< Bytes taken from the system, whether in use or cached.
  int64_t peak_allocated = 0;
  int64_t peak_reserved = 0;
};

/// Memory on a resolved device, aligned to at least 64 bytes; null for zero bytes and on the meta
/// device. Raises OutOfMemoryError, after giving back what is cached.
Allocation allocate(Device device, size_t bytes);
/// Work that was already submitted to the device may still use the memory.
void deallocate(Device device, Allocation allocation) noexcept;

/// Gives cached memory back to the system.
void empty_cache(Device device);
/// On the CPU this leaves out small blocks, which come from `malloc`.
MemoryStatistics memory_statistics(Device device);
void reset_peak_memory(Device device);

}  // namespace rushlight::runtime
