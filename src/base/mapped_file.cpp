#include "rushlight/base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

struct OpenFile {
  int descriptor;

  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

[[noreturn]] void fail_system(std::string_view action, const std::string& path) {
  const int code = errno;
  fail("unable to {} file <{}>: {}", action, path, std::generic_category().message(code));
}

}  // namespace

MappedFile::MappedFile(const std::string& path, bool shared, int64_t bytes) : bytes_(bytes) {
  if (bytes < 0) fail("cannot map {} bytes of file <{}>", bytes, path);
  const OpenFile file{open(path.c_str(), O_CLOEXEC | (shared ? O_RDWR | O_CREAT : O_RDONLY), 0600)};
  struct stat status{};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) fail_system("open", path);
  if (status.st_size < bytes) {
    // Touching a page past the end of the file would kill the process.
    if (!shared) fail("file <{}> has {} bytes, but {} are needed", path, status.st_size, bytes);
    if (ftruncate(file.descriptor, bytes) != 0) fail_system("extend", path);
  }
  if (bytes == 0) return;
  data_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE,
               file.descriptor, 0);
  if (data_ == MAP_FAILED) fail_system("map", path);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

}  // namespace rushlight
