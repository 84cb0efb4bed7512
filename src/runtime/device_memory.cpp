#include "rushlight/runtime/device_memory.h"

#include "rushlight/base/device_types.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/pausable.h"

namespace rushlight::runtime {
namespace {

// The host's comes first. None is ever destroyed: tensors may be freed during exit.
std::atomic<DeviceMemory*> memories[1 + kAcceleratorSlots];

/// Null for a device that cannot have memory.
std::atomic<DeviceMemory*>* slot(Device device) {
  if (device.is_cpu()) return &memories[0];
  const int place = accelerator_slot(device);
  return place >= 0 ? &memories[1 + place] : nullptr;
}

double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

[[noreturn]] void fail_to_allocate(const DeviceMemory& memory, size_t bytes) {
  const Device device = memory.device();
  std::string more;
  if (device.is_cuda()) {
    const Ledger ledger = memory.ledger();
    const int64_t idle = ledger.counters[Ledger::kReservedBytes][Ledger::kAll].current -
                         ledger.counters[Ledger::kAllocatedBytes][Ledger::kAll].current;
    more = format(". {:.2f} GiB is free, and {:.2f} GiB is cached in pieces or private pools",
                  gibibytes(accelerator(device).free_bytes()), gibibytes(idle));
    if (memory.limit() != INT64_MAX) {
      more += format(". This process is allowed {:.2f} GiB", gibibytes(memory.limit()));
    }
  }
  fail<OutOfMemoryError>(
      "{} out of memory: tried to allocate {} bytes ({:.2f} GiB) on {}, which has {:.2f} GiB in "
      "all, of which this process's tensors hold {:.2f} GiB{}",
      is_plugin(device.type) ? to_string(device.type)
      : device.is_cuda()     ? "CUDA"
                             : "CPU",
      bytes, static_cast<double>(bytes) / (1 << 30), device,
      gibibytes(backend(device).chip().memory_bytes),
      gibibytes(memory_statistics(device).allocated), more);
}

}  // namespace

Cache::Cache(DeviceMemory& owner, Placement placement, Ledger* ledger)
    : placement(placement),
      pausable(placement.region != nullptr
                   ? std::make_shared<PausableSegments>(owner, *placement.region)
                   : nullptr),
      owner_(owner),
      blocks_(*this,
              owner.device().is_cpu() && !pausable ? MemoryPool::Paging::Lazy
                                                   : MemoryPool::Paging::Eager,
              owner.device().is_cpu() ? nullptr : ledger) {}

void* Cache::reserve(size_t bytes) {
  if (!owner_.has_room_for(static_cast<int64_t>(bytes))) return nullptr;
  return pausable ? pausable->reserve(bytes) : backend(owner_.device()).reserve(bytes);
}

void Cache::release(void* memory, size_t bytes) noexcept {
  if (pausable) {
    pausable->release(memory);
  } else {
    backend(owner_.device()).release(memory, bytes);
  }
}

bool Cache::may_release() const {
  // Releasing waits for the device, which would ruin a capture.
  return !is_capturing(owner_.device()) &&
         (placement.pool == kDefaultPool || pool_users(placement.pool) == 0);
}

DeviceMemory& DeviceMemory::of(Device device) {
  if (DeviceMemory* known = existing(device)) return *known;
  backend(device);
  invariant(slot(device) != nullptr, "memory was asked of a device that is not resolved");
  auto made = std::make_unique<DeviceMemory>(device);
  DeviceMemory* first = nullptr;
  return slot(device)->compare_exchange_strong(first, made.get()) ? *made.release() : *first;
}

DeviceMemory* DeviceMemory::existing(Device device) {
  const std::atomic<DeviceMemory*>* place = slot(device);
  return place != nullptr ? place->load(std::memory_order_acquire) : nullptr;
}

DeviceMemory::DeviceMemory(Device device)
    : device_(device),
      default_(&cache_for({.stream = device.is_cpu() ? nullptr : &default_stream(device)})) {}

Allocation DeviceMemory::allocate(size_t bytes) {
  if (has_placements(device_)) return allocate(bytes, current_placement(device_));
  return allocate_from(*default_, bytes);
}

Allocation DeviceMemory::allocate(size_t bytes, const Placement& placement) {
  const Allocation allocation =
      allocate_from(placement == default_->placement ? *default_ : cache_for(placement), bytes);
  if (placement.region == nullptr) return allocation;
  if (const auto segments = PausableSegments::holding(allocation.data)) {
    segments->forget(allocation.data, bytes);
  }
  return allocation;
}

Cache& DeviceMemory::cache_for(const Placement& placement) {
  const std::scoped_lock lock(memory_mutex());
  for (const std::shared_ptr<Cache>& cache : caches_) {
    // A pause holds for the tensors that it found. Later ones get a cache beside theirs.
    if (cache->placement == placement && !(cache->pausable && cache->pausable->is_paused())) {
      return *cache;
    }
  }
  return *caches_.emplace_back(std::make_shared<Cache>(*this, placement, &ledger_));
}

Allocation DeviceMemory::allocate_from(Cache& cache, size_t bytes) {
  if (has_retired_.load(std::memory_order_relaxed)) [[unlikely]] {
    reclaim(/*wait=*/false);
  }
  const Allocation allocation = cache.blocks().allocate(bytes);
  return allocation.data != nullptr ? allocation : allocate_after_emptying(cache, bytes);
}

[[gnu::noinline]] Allocation DeviceMemory::allocate_after_emptying(Cache& cache, size_t bytes) {
  const Placement placement = cache.placement;
  empty();  // This drops the cache too, if nothing retains its pool.
  const Allocation allocation = cache_for(placement).blocks().allocate(bytes);
  {
    const std::scoped_lock lock(memory_mutex());
    ++ledger_.retries;
    if (allocation.data != nullptr) return allocation;
    ++ledger_.failures;
  }
  fail_to_allocate(*this, bytes);
}

void DeviceMemory::deallocate(Allocation allocation) noexcept {
  if (has_uses_.load(std::memory_order_relaxed) && retire(allocation)) [[unlikely]] {
    return;
  }
  MemoryPool::deallocate(allocation);
}

void DeviceMemory::record_stream(const void* address, Stream& stream) {
  for (const std::shared_ptr<Cache>& cache : caches()) {
    if (!cache->blocks().contains(address)) continue;
    if (cache->placement.stream == &stream) return;
    const std::scoped_lock lock(memory_mutex());
    std::vector<Stream*>& users = uses_[static_cast<const char*>(address)];
    if (std::find(users.begin(), users.end(), &stream) == users.end()) users.push_back(&stream);
    has_uses_ = true;
    return;
  }
}

bool DeviceMemory::retire(Allocation allocation) noexcept {
  Retired retired{allocation};
  {
    const auto* start = static_cast<const char*>(allocation.data);
    const std::scoped_lock lock(memory_mutex());
    const auto first = uses_.lower_bound(start);
    const auto last = uses_.lower_bound(start + MemoryPool::size_of(allocation));
    if (first == last) return false;
    for (auto use = first; use != last; ++use) {
      for (Stream* stream : use->second) retired.fence.add(*stream);
    }
    uses_.erase(first, last);
    has_uses_ = !uses_.empty();
  }
  MemoryPool::retire(allocation);
  attempt([&] { retired.fence.close(); });
  const std::scoped_lock lock(memory_mutex());
  retired_.push_back(std::move(retired));
  has_retired_ = true;
  return true;
}

void DeviceMemory::reclaim(bool wait) {
  // Asking about a fence costs a call of the driver, so each allocation asks about few in vain.
  constexpr int kMostMisses = 4;
  size_t left = 0;
  {
    const std::scoped_lock lock(memory_mutex());
    left = retired_.size();
  }
  for (int misses = 0; left > 0 && (wait || misses < kMostMisses); --left) {
    std::unique_lock lock(memory_mutex());
    if (retired_.empty()) return;
    Retired oldest = std::move(retired_.front());
    retired_.pop_front();
    has_retired_ = !retired_.empty();
    lock.unlock();
    if (wait) oldest.fence.wait();
    if (oldest.fence.has_passed()) {
      MemoryPool::deallocate(oldest.allocation);
      continue;
    }
    ++misses;
    lock.lock();
    retired_.push_back(std::move(oldest));
    has_retired_ = true;
  }
}

void DeviceMemory::empty() {
  if (is_capturing(device_)) return;
  reclaim(/*wait=*/true);
  for (const std::shared_ptr<Cache>& cache : caches()) {
    cache->blocks().empty();
    const PoolId pool = cache->placement.pool;
    if (pool != kDefaultPool && pool_users(pool) == 0 &&
        cache->blocks().statistics().reserved == 0) {
      const std::scoped_lock lock(memory_mutex());
      std::erase(caches_, cache);
    }
  }
}

bool DeviceMemory::has_room_for(int64_t bytes) const {
  const std::scoped_lock lock(memory_mutex());
  const int64_t reserved = ledger_.counters[Ledger::kReservedBytes][Ledger::kAll].current;
  return reserved - ledger_.paused_bytes + bytes <= limit_;
}

std::vector<std::shared_ptr<Cache>> DeviceMemory::caches() const {
  const std::scoped_lock lock(memory_mutex());
  return caches_;
}

bool DeviceMemory::is_in_pool(const void* address, PoolId pool) const {
  const std::vector<std::shared_ptr<Cache>> all = caches();
  return std::any_of(all.begin(), all.end(), [&](const std::shared_ptr<Cache>& cache) {
    return cache->placement.pool == pool && cache->blocks().contains(address);
  });
}

Ledger DeviceMemory::ledger() const {
  const std::scoped_lock lock(memory_mutex());
  return ledger_;
}

void DeviceMemory::count_paused(int64_t bytes) {
  const std::scoped_lock lock(memory_mutex());
  ledger_.paused_bytes += bytes;
}

void DeviceMemory::reset_peaks() {
  default_->blocks().reset_peaks();
  const std::scoped_lock lock(memory_mutex());
  for (auto& shares : ledger_.counters) {
    for (Counter& counter : shares) counter.reset_peak();
  }
}

void DeviceMemory::reset_totals() {
  const std::scoped_lock lock(memory_mutex());
  for (auto& shares : ledger_.counters) {
    for (Counter& counter : shares) counter.reset_totals();
  }
  ledger_.retries = ledger_.failures = 0;
}

}  // namespace rushlight::runtime
