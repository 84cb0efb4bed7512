#include "rushlight/runtime/window.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <climits>
#include <system_error>

#include "rushlight/base/error.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/runtime/file.h"

namespace rushlight::runtime {
namespace {

/// The parts of a HostWindow's key.
enum : uint8_t { kProcess, kDescriptor, kFileSystem, kInode };

[[noreturn]] void fail_system(std::string_view doing) {
  fail("could not {} shared memory: {}", doing, std::generic_category().message(errno));
}

File opened(int descriptor, std::string_view doing) {
  if (descriptor < 0) fail_system(doing);
  return File(descriptor);
}

std::string path_of(const File& file) { return format("/proc/self/fd/{}", file.descriptor()); }

Ticket::Key key_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail_system("identify");
  return {getpid(), file.descriptor(), static_cast<int64_t>(status.st_dev),
          static_cast<int64_t>(status.st_ino)};
}

WindowSource& source_of(Device device) {
  auto* source = dynamic_cast<WindowSource*>(&backend(device));
  if (source == nullptr) fail("processes cannot share the memory of {}", device);
  return *source;
}

void check_size(int64_t bytes) {
  if (bytes <= 0) fail<ValueError>("processes cannot share {} bytes", bytes);
}

}  // namespace

HostWindow::HostWindow(int64_t bytes) {
  File file = opened(memfd_create("rushlight-window", MFD_CLOEXEC), "create");
  file_ = make_ref<MappedFile>(path_of(file), true, bytes);
  data_ = file_->data();
  ticket_ = {bytes, key_of(file)};
  descriptor_ = file.release();
}

HostWindow::HostWindow(const Ticket& ticket) {
  const std::string path = format("/proc/{}/fd/{}", ticket.key[kProcess], ticket.key[kDescriptor]);
  // In another container, or once the creator has let go, the path may lead to some other file.
  // O_PATH holds on to that without opening it.
  const File file = opened(open(path.c_str(), O_PATH | O_CLOEXEC), "reach another process's");
  const Ticket::Key found = key_of(file);
  if (found[kFileSystem] != ticket.key[kFileSystem] || found[kInode] != ticket.key[kInode]) {
    fail("could not reach another process's shared memory: {} is not it", path);
  }
  file_ = make_ref<MappedFile>(path_of(file), true, ticket.bytes);
  data_ = file_->data();
  ticket_ = ticket;
}

HostWindow::~HostWindow() {
  if (descriptor_ >= 0) close(descriptor_);
}

Ref<Window> create_window(Device device, int64_t bytes) {
  check_size(bytes);
  if (device.is_cpu()) return make_ref<HostWindow>(bytes);
  return source_of(device).create_window(bytes);
}

Ref<Window> open_window(Device device, const Ticket& ticket) {
  check_size(ticket.bytes);
  if (device.is_cpu()) return make_ref<HostWindow>(ticket);
  return source_of(device).open_window(ticket);
}

// A futex has 32 bits, which are the counter's low ones.
static_assert(std::endian::native == std::endian::little);

void raise_counter(int64_t& counter, int64_t value) {
  std::atomic_ref(counter).store(value);
  syscall(SYS_futex, &counter, FUTEX_WAKE, INT_MAX);
}

bool await_counter(int64_t& counter, int64_t value, std::chrono::nanoseconds patience) {
  using Clock = std::chrono::steady_clock;
  // Falling asleep and waking up takes about as long.
  constexpr std::chrono::microseconds kSpin(50);
  constexpr int64_t kSecond = 1'000'000'000;
  for (const Clock::time_point start = Clock::now();;) {
    const int64_t seen = std::atomic_ref(counter).load();
    const std::chrono::nanoseconds waited = Clock::now() - start;
    if (seen >= value || waited >= patience) return seen >= value;
    if (waited < kSpin) continue;
    const int64_t left = (patience - waited).count();
    const timespec limit{left / kSecond, left % kSecond};
    syscall(SYS_futex, &counter, FUTEX_WAIT, static_cast<uint32_t>(seen), &limit);
  }
}

}  // namespace rushlight::runtime
