#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "rushlight/base/ref.h"
#include "rushlight/runtime/memory_pool.h"
#include "rushlight/runtime/placement.h"

namespace rushlight::runtime {

class DeviceMemory;
class SavedSegment;

/// Host memory, and what keeps it alive.
struct HostBytes {
  void* data = nullptr;
  Ref<Shared> owner;
};

/// The segments of one cache in a region. They keep their addresses while their memory comes and
/// goes. memory_saver.h drives the steps of pausing and resuming, with `mutex` held.
class PausableSegments : public std::enable_shared_from_this<PausableSegments> {
 public:
  /// Guards the segments of all regions, for as long as a pause takes.
  static std::recursive_mutex& mutex();
  /// Null if `address` is in no region.
  static std::shared_ptr<PausableSegments> holding(const void* address);
  /// No region may leave less than this free on a GPU.
  static std::atomic<int64_t> margin_bytes;

  PausableSegments(DeviceMemory& memory, const Region& region);
  ~PausableSegments();

  /// Null if there is no memory.
  void* reserve(size_t bytes);
  void release(void* start) noexcept;

  bool is_paused() const { return paused_; }
  /// `subject` is that of "... is paused".
  void refuse_if_paused(std::string_view subject) const;
  /// Only marks them. Without segments nothing is paused.
  void set_paused(bool paused);

  /// Backs up the blocks in use, if the region asks for that. A disk backup goes in `folder`.
  void save(const std::vector<SegmentView>& segments, const std::string& folder);
  void restore() const;
  void drop_backups();
  /// For bytes that go to a new tensor, since a backup that was kept has another's there.
  void forget(const void* address, size_t bytes);
  /// The backup of some bytes; null if they have none in host memory.
  HostBytes backup_of(const void* address, size_t bytes) const;

  void unmap();
  /// False if memory ran out, which leaves some mapped.
  bool map();
  int64_t bytes() const;

  /// How many users outside the library know an address here.
  std::atomic<int64_t> exports = 0;

 private:
  struct Segment {
    size_t bytes;
    bool mapped = false;
    Ref<SavedSegment> saved;
  };

  /// A copy in host memory would free nothing on the CPU, so there the pages are their own backup.
  bool stays_in_place() const;
  bool map(char* start, Segment& segment);
  void unmap(char* start, Segment& segment) noexcept;

  DeviceMemory& memory_;
  const Region& region_;
  std::atomic<bool> paused_ = false;
  std::atomic<bool> has_backups_ = false;
  std::map<char*, Segment, std::less<>> segments_;
};

/// Held by whatever hands a CPU address to another library, which would read zeros during a pause.
/// The pause is refused instead.
class Export {
 public:
  explicit Export(const void* address);
  Export(Export&&) noexcept = default;
  Export& operator=(Export&&) = delete;
  ~Export();

 private:
  std::shared_ptr<PausableSegments> segments_;
};

}  // namespace rushlight::runtime
