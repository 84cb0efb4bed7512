#pragma once

#include <string>
#include <vector>

#include "rushlight/base/ref.h"
#include "rushlight/runtime/file.h"
#include "rushlight/runtime/memory_pool.h"
#include "rushlight/runtime/placement.h"

namespace rushlight::runtime {

/// The contents of a paused segment, at the same offsets in host memory or in a file without a
/// name.
class SavedSegment final : public Shared {
 public:
  /// Raises OutOfMemoryError, or OSError for a file.
  SavedSegment(Device device, size_t bytes, Backup backup, const std::string& folder);
  ~SavedSegment() override;

  /// Null for a file.
  char* data() const { return data_; }

  /// Takes the blocks that are in use.
  void save(const SegmentView& segment);
  void restore(char* segment) const;
  bool holds(int64_t offset) const;
  void forget(int64_t offset, int64_t bytes);

 private:
  struct Range {
    int64_t offset;
    int64_t bytes;
  };

  void move(char* segment, bool saving) const;

  Device device_;
  size_t bytes_;
  Backup backup_;
  char* data_ = nullptr;
  File file_;
  std::vector<Range> ranges_;
};

}  // namespace rushlight::runtime
