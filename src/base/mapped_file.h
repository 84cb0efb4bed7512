#pragma once

#include <cstdint>
#include <string>

#include "rushlight/base/ref.h"

namespace rushlight {

/// The start of a file, mapped for reading and writing.
class MappedFile final : public Shared {
 public:
  /// Writes reach the file only if `shared`, which also creates or extends it.
  MappedFile(const std::string& path, bool shared, int64_t bytes);
  ~MappedFile() override;

  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  int64_t bytes_;
};

}  // namespace rushlight
