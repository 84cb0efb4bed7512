#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

namespace rushlight {

/// Lets an embedding interpreter see to its signals during long work, which `hook` ends by
/// throwing. It is called inside a BlockingScope as well as outside one.
void set_interrupt_hook(void (*hook)());

/// Lets Ctrl-C end one piece of work. Work that takes under 50 ms never reaches the hook.
///
/// Make it outside any BlockingScope, since it may hold an exception of the interpreter's.
class InterruptWatch {
 public:
  /// Whether it is time to `ask`. Never so on another thread than the one that made the watch.
  bool is_due();
  /// Calls the hook, and keeps what that throws. No lock may be held.
  void ask() noexcept;

  /// Any thread may look, to stop its share of the work.
  bool is_interrupted() const { return interrupted_.load(std::memory_order_relaxed); }
  void raise_if_interrupted() const {
    if (is_interrupted()) [[unlikely]] {
      std::rethrow_exception(reason_);
    }
  }

  /// All of the above, for work on one thread.
  void check() {
    if (is_due()) ask();
    raise_if_interrupted();
  }

 private:
  std::thread::id owner_ = std::this_thread::get_id();
  int64_t due_milliseconds_ = 0;
  std::atomic<bool> interrupted_ = false;
  std::exception_ptr reason_;
};

}  // namespace rushlight
