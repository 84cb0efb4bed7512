#include "rushlight/runtime/pausable.h"

#include <sys/mman.h>

#include <cstring>

#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/device_memory.h"
#include "rushlight/runtime/saved_segment.h"
#include "rushlight/runtime/watch.h"

namespace rushlight::runtime {
namespace {

struct Span {
  const char* end;
  PausableSegments* owner;
};

/// The segments of all regions, by address. `memory_mutex` guards it.
std::map<const char*, Span>& spans() {
  static auto* const all = new std::map<const char*, Span>;  // Tensors may outlive statics.
  return *all;
}

std::atomic<bool> any_span = false;

}  // namespace

std::atomic<int64_t> PausableSegments::margin_bytes = 0;

std::recursive_mutex& PausableSegments::mutex() {
  static auto* const one = new std::recursive_mutex;
  return *one;
}

std::shared_ptr<PausableSegments> PausableSegments::holding(const void* address) {
  if (!any_span.load(std::memory_order_relaxed)) return nullptr;
  const std::scoped_lock lock(memory_mutex());
  const auto after = spans().upper_bound(static_cast<const char*>(address));
  if (after == spans().begin()) return nullptr;
  const Span& span = std::prev(after)->second;
  return std::less<>{}(address, span.end) ? span.owner->shared_from_this() : nullptr;
}

PausableSegments::PausableSegments(DeviceMemory& memory, const Region& region)
    : memory_(memory), region_(region) {}

PausableSegments::~PausableSegments() = default;

void* PausableSegments::reserve(size_t bytes) {
  const Device device = memory_.device();
  const std::scoped_lock lock(mutex());
  // Another thread has paused the region since this cache was chosen.
  refuse_if_paused("the memory to allocate from");
  auto* start = static_cast<char*>(device.is_cpu() ? backend(kCPU).reserve(bytes)
                                                   : accelerator(device).reserve_addresses(bytes));
  if (start == nullptr) return nullptr;
  Segment& segment = segments_[start] = {bytes};
  memory_.count_paused(static_cast<int64_t>(bytes));
  try {
    if (map(start, segment)) {
      const std::scoped_lock books(memory_mutex());
      spans()[start] = {start + bytes, this};
      any_span = true;
      return start;
    }
  } catch (const Error&) {
    release(start);
    throw;
  }
  release(start);
  return nullptr;
}

void PausableSegments::release(void* start) noexcept {
  const Device device = memory_.device();
  const std::scoped_lock lock(mutex());
  auto released = segments_.extract(static_cast<char*>(start));
  Segment& segment = released.mapped();
  {
    const std::scoped_lock books(memory_mutex());
    spans().erase(released.key());
  }
  if (device.is_cuda() && segment.mapped) {
    attempt([&] { accelerator(device).wait_for_all_streams(); });
  }
  unmap(released.key(), segment);
  memory_.count_paused(-static_cast<int64_t>(segment.bytes));
  if (device.is_cpu()) {
    backend(kCPU).release(start, segment.bytes);
  } else {
    accelerator(device).release_addresses(start, segment.bytes);
  }
  if (segments_.empty()) set_paused(false);
}

void PausableSegments::refuse_if_paused(std::string_view subject) const {
  if (paused_) {
    fail("{} is paused under the tag '{}'; call the memory saver's resume('{}') first", subject,
         region_.tag, region_.tag);
  }
}

void PausableSegments::set_paused(bool paused) {
  paused = paused && !segments_.empty();
  if (paused_.exchange(paused) == paused) return;
  paused ? start_watching() : stop_watching();
}

bool PausableSegments::stays_in_place() const {
  return memory_.device().is_cpu() &&
         (region_.backup == Backup::Pinned || region_.backup == Backup::Pageable);
}

void PausableSegments::save(const std::vector<SegmentView>& segments, const std::string& folder) {
  if (region_.backup == Backup::None || stays_in_place()) return;
  has_backups_ = true;
  for (const SegmentView& view : segments) {
    Ref<SavedSegment>& saved = segments_.at(view.data).saved;
    if (!saved) saved = make_ref<SavedSegment>(memory_.device(), view.size, region_.backup, folder);
    saved->save(view);
  }
}

void PausableSegments::restore() const {
  for (const auto& [start, segment] : segments_) {
    if (segment.saved) segment.saved->restore(start);
  }
  if (memory_.device().is_cuda()) accelerator(memory_.device()).wait_for_stream(nullptr);
}

void PausableSegments::drop_backups() {
  for (auto& [start, segment] : segments_) segment.saved = {};
  has_backups_ = false;
}

void PausableSegments::forget(const void* address, size_t bytes) {
  if (!has_backups_) return;
  const std::scoped_lock lock(mutex());
  const auto* first = static_cast<const char*>(address);
  const auto& [start, segment] = *std::prev(segments_.upper_bound(first));
  if (segment.saved) segment.saved->forget(first - start, static_cast<int64_t>(bytes));
}

HostBytes PausableSegments::backup_of(const void* address, size_t bytes) const {
  const std::scoped_lock lock(mutex());
  if (stays_in_place() && paused_) {
    const auto copy = make_ref<SavedSegment>(kCPU, bytes, Backup::Pageable, "");
    std::memcpy(copy->data(), address, bytes);
    return {copy->data(), copy};
  }
  const auto* first = static_cast<const char*>(address);
  const auto& [start, segment] = *std::prev(segments_.upper_bound(first));
  const Ref<SavedSegment>& saved = segment.saved;
  if (!saved || saved->data() == nullptr || !saved->holds(first - start)) return {};
  return {saved->data() + (first - start), saved};
}

void PausableSegments::unmap() {
  if (stays_in_place()) return;
  for (auto& [start, segment] : segments_) unmap(start, segment);
}

bool PausableSegments::map() {
  for (auto& [start, segment] : segments_) {
    if (!map(start, segment)) return false;
  }
  return true;
}

int64_t PausableSegments::bytes() const {
  size_t total = 0;
  for (const auto& [start, segment] : segments_) total += segment.bytes;
  return static_cast<int64_t>(total);
}

// Host pages stay accessible, so that no stale pointer can crash the process. The system brings
// them back as they are touched.

bool PausableSegments::map(char* start, Segment& segment) {
  if (segment.mapped) return true;
  const auto bytes = static_cast<int64_t>(segment.bytes);
  if (memory_.device().is_cuda()) {
    Accelerator& gpu = accelerator(memory_.device());
    if (paused_ && !memory_.has_room_for(bytes)) return false;
    if (margin_bytes > 0 && gpu.free_bytes() - bytes < margin_bytes) return false;
    if (!gpu.map(start, segment.bytes)) return false;
  }
  memory_.count_paused(-bytes);
  segment.mapped = true;
  return true;
}

void PausableSegments::unmap(char* start, Segment& segment) noexcept {
  if (!std::exchange(segment.mapped, false)) return;
  if (memory_.device().is_cpu()) {
    madvise(start, segment.bytes, MADV_DONTNEED);
  } else {
    accelerator(memory_.device()).unmap(start, segment.bytes);
  }
  memory_.count_paused(static_cast<int64_t>(segment.bytes));
}

Export::Export(const void* address) : segments_(PausableSegments::holding(address)) {
  if (segments_) ++segments_->exports;
}

Export::~Export() {
  if (segments_) --segments_->exports;
}

}  // namespace rushlight::runtime
