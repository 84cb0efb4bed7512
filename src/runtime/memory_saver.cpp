#include "rushlight/runtime/memory_saver.h"

#include "rushlight/base/blocking.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/device_memory.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/pausable.h"

namespace rushlight::runtime {
namespace {

struct Target {
  DeviceMemory* memory;
  std::shared_ptr<Cache> cache;

  PausableSegments& segments() const { return *cache->pausable; }
  const std::string& tag() const { return cache->placement.region->tag; }
};

/// The caches of `tag` that are paused, or those that are not.
std::vector<Target> caches_of(const std::optional<std::string>& tag, bool paused) {
  std::vector<Target> found;
  for (int8_t index = -1; index < kMaxDevicesOfAType; ++index) {
    DeviceMemory* memory =
        DeviceMemory::existing(index < 0 ? kCPU : Device{DeviceType::CUDA, index});
    if (memory == nullptr) continue;
    for (std::shared_ptr<Cache>& cache : memory->caches()) {
      if (!cache->pausable || cache->pausable->is_paused() != paused) continue;
      if (!tag || *tag == cache->placement.region->tag) found.push_back({memory, std::move(cache)});
    }
  }
  return found;
}

/// Those of them that hold tensors, and now no more than they must.
std::vector<Target> targets(const std::optional<std::string>& tag, bool paused,
                            std::string_view doing) {
  std::vector<Target> found;
  for (Target& target : caches_of(tag, paused)) {
    target.cache->blocks().empty();
    if (target.segments().bytes() == 0) continue;
    refuse_if_capturing(target.memory->device(), doing);
    found.push_back(std::move(target));
  }
  return found;
}

void map(const Target& target) {
  if (target.segments().map()) return;
  target.memory->empty();
  if (target.segments().map()) return;
  fail<OutOfMemoryError>(
      "CUDA out of memory: the tag '{}' needs {} bytes on {} to resume. It is still paused and has "
      "lost nothing; free some memory and resume again",
      target.tag(), target.segments().bytes(), target.memory->device());
}

}  // namespace

void pause(const std::optional<std::string>& tag, const std::string& folder) {
  const BlockingScope blocking;
  // The wait that Ctrl-C can end runs the interpreter, so it comes before the lock and any change.
  for (const Target& target : caches_of(tag, /*paused=*/false)) {
    const Device device = target.memory->device();
    if (device.is_cuda() && !is_capturing(device)) accelerator(device).await_all_streams();
  }
  const std::scoped_lock lock(PausableSegments::mutex());
  const std::vector<Target> chosen = targets(tag, /*paused=*/false, "pausing memory");
  for (const Target& target : chosen) {
    if (target.segments().exports > 0) {
      fail<BufferError>(
          "cannot pause the tag '{}' while a NumPy array or another library views its CPU memory; "
          "delete the view, or keep a copy in its place",
          target.tag());
    }
  }
  // The mark comes first, so that no new work can start on the memory.
  for (const Target& target : chosen) target.segments().set_paused(true);
  try {
    for (const Target& target : chosen) {
      if (const Device device = target.memory->device(); device.is_cuda()) {
        accelerator(device).wait_for_all_streams();
        accelerator(device).raise_fault();
      }
      target.segments().save(target.cache->blocks().segments(), folder);
    }
  } catch (const std::exception&) {
    for (const Target& target : chosen) {
      target.segments().drop_backups();
      target.segments().set_paused(false);
    }
    throw;
  }
  for (const Target& target : chosen) target.segments().unmap();
}

void resume(const std::optional<std::string>& tag, bool keep_backups) {
  const BlockingScope blocking;
  const std::scoped_lock lock(PausableSegments::mutex());
  const std::vector<Target> chosen = targets(tag, /*paused=*/true, "resuming memory");
  try {
    for (const Target& target : chosen) map(target);
    for (const Target& target : chosen) target.segments().restore();
  } catch (const std::exception&) {
    for (const Target& target : chosen) {
      const Device device = target.memory->device();
      if (device.is_cuda()) attempt([&] { accelerator(device).wait_for_stream(nullptr); });
      target.segments().unmap();
    }
    throw;
  }
  for (const Target& target : chosen) {
    if (!keep_backups) target.segments().drop_backups();
    target.segments().set_paused(false);
  }
}

}  // namespace rushlight::runtime
