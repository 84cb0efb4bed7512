#include "rushlight/runtime/saved_segment.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "rushlight/runtime/accelerator.h"

namespace rushlight::runtime {
namespace {

/// How much passes through host memory at a time, between a GPU and a file.
constexpr int64_t kChunk = 16 << 20;

[[noreturn]] void fail_file(std::string_view doing) {
  fail<OSError>("memory saver: cannot {}: {}", doing, std::generic_category().message(errno));
}

void move_with_file(const File& file, char* data, int64_t bytes, int64_t offset, bool writing) {
  if (writing ? file.write(data, bytes, offset) : file.read(data, bytes, offset)) return;
  fail_file(writing ? "write a disk backup" : "read a disk backup");
}

void move_with_device(Device device, char* on_device, char* on_host, int64_t bytes, bool saving) {
  Accelerator& gpu = accelerator(device);
  if (saving) {
    gpu.copy_with_host(on_host, on_device, bytes, Transfer::DeviceToHost, nullptr);
  } else {
    gpu.copy_with_host(on_device, on_host, bytes, Transfer::HostToDevice, nullptr);
  }
}

}  // namespace

SavedSegment::SavedSegment(Device device, size_t bytes, Backup backup, const std::string& folder)
    : device_(device), bytes_(bytes), backup_(backup) {
  if (backup == Backup::Disk) {
    std::string path = folder + "/rushlight-backup-XXXXXX";
    file_ = File(mkostemp(path.data(), O_CLOEXEC));
    if (!file_.is_open()) fail_file(format("create a disk backup in '{}'", folder));
    unlink(path.c_str());
    return;
  }
  data_ = static_cast<char*>(backup == Backup::Pinned ? accelerator(device).reserve_pinned(bytes)
                                                      : backend(kCPU).reserve(bytes));
  if (data_ == nullptr) {
    fail<OutOfMemoryError>("CPU out of memory: there is no room for a backup of {} bytes", bytes);
  }
}

SavedSegment::~SavedSegment() {
  switch (backup_) {
    case Backup::Disk: break;
    case Backup::Pinned: accelerator(device_).release_pinned(data_); break;
    default: backend(kCPU).release(data_, bytes_);
  }
}

void SavedSegment::save(const SegmentView& segment) {
  ranges_.clear();
  for (const BlockView& block : segment.blocks) {
    if (block.state == BlockView::State::Free) continue;
    const int64_t offset = block.data - segment.data;
    if (ranges_.empty() || ranges_.back().offset + ranges_.back().bytes != offset) {
      ranges_.push_back({offset, 0});
    }
    ranges_.back().bytes += block.size;
  }
  move(segment.data, /*saving=*/true);
}

void SavedSegment::restore(char* segment) const { move(segment, /*saving=*/false); }

bool SavedSegment::holds(int64_t offset) const {
  return std::any_of(ranges_.begin(), ranges_.end(), [&](const Range& range) {
    return range.offset <= offset && offset < range.offset + range.bytes;
  });
}

void SavedSegment::forget(int64_t offset, int64_t bytes) {
  std::vector<Range> kept;
  for (const Range& range : ranges_) {
    const int64_t before = std::min(range.bytes, offset - range.offset);
    const int64_t after = std::min(range.bytes, range.offset + range.bytes - (offset + bytes));
    if (before > 0) kept.push_back({range.offset, before});
    if (after > 0) kept.push_back({range.offset + range.bytes - after, after});
  }
  ranges_ = std::move(kept);
}

void SavedSegment::move(char* segment, bool saving) const {
  std::vector<char> chunk;
  for (const auto [offset, bytes] : ranges_) {
    if (!file_.is_open()) {
      move_with_device(device_, segment + offset, data_ + offset, bytes, saving);
    } else if (device_.is_cpu()) {
      move_with_file(file_, segment + offset, bytes, offset, saving);
    } else {
      for (int64_t at = offset; at < offset + bytes; at += kChunk) {
        chunk.resize(std::min(kChunk, offset + bytes - at));
        if (saving) move_with_device(device_, segment + at, chunk.data(), std::ssize(chunk), true);
        move_with_file(file_, chunk.data(), std::ssize(chunk), at, saving);
        if (!saving)
          move_with_device(device_, segment + at, chunk.data(), std::ssize(chunk), false);
      }
    }
  }
}

}  // namespace rushlight::runtime
