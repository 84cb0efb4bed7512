#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <utility>

namespace rushlight::runtime {

/// Owns a descriptor, or the -1 of a call that failed to make one.
class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(other.release()) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  // These move all the bytes, or give false with the reason in `errno`.
  bool read(char* to, int64_t bytes, int64_t offset) const {
    return transfer(pread, to, bytes, offset);
  }
  bool write(const char* from, int64_t bytes, int64_t offset) const {
    return transfer(pwrite, from, bytes, offset);
  }

 private:
  template <class Call, class Byte>
  bool transfer(Call call, Byte* data, int64_t bytes, int64_t offset) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t moved = call(descriptor_, data + done, bytes - done, offset + done);
      if (moved == 0) errno = EIO;  // The file ends early.
      if (moved > 0) {
        done += moved;
      } else if (errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  int descriptor_;
};

}  // namespace rushlight::runtime
