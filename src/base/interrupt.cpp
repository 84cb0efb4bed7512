#include "rushlight/base/interrupt.h"

#include <ctime>

namespace rushlight {
namespace {

constexpr int64_t kIntervalMilliseconds = 50;

void (*installed)() = nullptr;

/// The coarse clock takes a few nanoseconds to read.
int64_t now_in_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

void set_interrupt_hook(void (*hook)()) { installed = hook; }

bool InterruptWatch::is_due() {
  if (std::this_thread::get_id() != owner_ || is_interrupted()) return false;
  const int64_t now = now_in_milliseconds();
  if (due_milliseconds_ == 0) due_milliseconds_ = now + kIntervalMilliseconds;
  return now >= due_milliseconds_;
}

void InterruptWatch::ask() noexcept {
  try {
    if (installed != nullptr) installed();
  } catch (const std::exception&) {
    reason_ = std::current_exception();
    interrupted_ = true;
  }
  due_milliseconds_ = now_in_milliseconds() + kIntervalMilliseconds;
}

}  // namespace rushlight
