#include "rushlight/runtime/allocator.h"

#include <atomic>
#include <cstdlib>

#include "rushlight/runtime/memory_pool.h"

namespace rushlight::runtime {
namespace {

constexpr size_t kAlignment = 64;
/// Host blocks up to this size come from malloc, whose per-thread caches need no lock. Larger ones
/// would make it trim its heap and fault the pages in again.
constexpr size_t kLargestMalloc = 16 << 10;

// The host's pool comes first. Pools are never destroyed: tensors may be freed during exit.
std::atomic<MemoryPool*> pools[1 + kMaxDevicesOfAType];

/// Null for a device that cannot have a pool.
std::atomic<MemoryPool*>* slot(Device device) {
  if (device.is_cpu()) return &pools[0];
  const bool valid = device.is_cuda() && device.index >= 0 && device.index < kMaxDevicesOfAType;
  return valid ? &pools[1 + device.index] : nullptr;
}

MemoryPool* existing_pool(Device device) {
  const std::atomic<MemoryPool*>* place = slot(device);
  return place != nullptr ? place->load(std::memory_order_acquire) : nullptr;
}

MemoryPool& pool(Device device) {
  if (MemoryPool* existing = existing_pool(device)) return *existing;
  auto made = std::make_unique<MemoryPool>(
      backend(device), device.is_cpu() ? MemoryPool::Paging::Lazy : MemoryPool::Paging::Eager);
  invariant(slot(device) != nullptr, "memory was asked of a device that is not resolved");
  MemoryPool* first = nullptr;
  return slot(device)->compare_exchange_strong(first, made.get()) ? *made.release() : *first;
}

[[noreturn]] void fail_to_allocate(Device device, size_t bytes) {
  const auto gibibytes = [](auto count) { return static_cast<double>(count) / (1 << 30); };
  fail<OutOfMemoryError>(
      "{} out of memory: tried to allocate {} bytes ({:.2f} GiB) on {}, which has {:.2f} GiB in "
      "all, of which this process's tensors hold {:.2f} GiB",
      device.is_cuda() ? "CUDA" : "CPU", bytes, gibibytes(bytes), device,
      gibibytes(backend(device).chip().memory_bytes),
      gibibytes(memory_statistics(device).allocated));
}

[[gnu::noinline]] Allocation allocate_from_pool(Device device, size_t bytes) {
  const Allocation allocation = pool(device).allocate(bytes);
  if (allocation.data == nullptr) fail_to_allocate(device, bytes);
  return allocation;
}

}  // namespace

// The handle of a block from malloc is its address plus one. That of a pool's block is even.

Allocation allocate(Device device, size_t bytes) {
  if (bytes == 0 || device.is_meta()) return {};
  if (device.is_cpu() && bytes <= kLargestMalloc) {
    if (auto* raw = static_cast<char*>(std::malloc(bytes + kAlignment))) {
      return {raw + (-reinterpret_cast<uintptr_t>(raw) % kAlignment), raw + 1};
    }
  }
  return allocate_from_pool(device, bytes);
}

void deallocate(Device device, Allocation allocation) noexcept {
  if (reinterpret_cast<uintptr_t>(allocation.handle) % 2 != 0) {
    std::free(static_cast<char*>(allocation.handle) - 1);
  } else if (allocation.handle != nullptr) {
    existing_pool(device)->deallocate(allocation);
  }
}

void empty_cache(Device device) {
  if (MemoryPool* existing = existing_pool(device)) existing->empty();
}

MemoryStatistics memory_statistics(Device device) {
  const MemoryPool* existing = existing_pool(device);
  return existing != nullptr ? existing->statistics() : MemoryStatistics{};
}

void reset_peak_memory(Device device) {
  if (MemoryPool* existing = existing_pool(device)) existing->reset_peaks();
}

}  // namespace rushlight::runtime
