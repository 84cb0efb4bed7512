#pragma once

#include <cstddef>
#include <utility>

namespace rushlight::backends::cpu {

/// Zeroed, page-aligned memory from the system, or null. Large blocks ask for huge pages.
void* map_pages(size_t bytes);
void unmap_pages(void* memory, size_t bytes) noexcept;

/// Owns what `map_pages` gave.
class Pages {
 public:
  Pages() = default;
  /// Raises OutOfMemoryError.
  explicit Pages(size_t bytes);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages() { unmap_pages(data_, size_); }

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rushlight::backends::cpu
