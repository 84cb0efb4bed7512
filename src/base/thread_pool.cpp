#include "rushlight/base/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "rushlight/base/cores.h"
#include "rushlight/base/environment.h"
#include "rushlight/base/error.h"

namespace rushlight {
namespace {

constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kChunksPerShare = 16;
/// Long enough to bridge the Python code between two kernels of a model.
constexpr std::chrono::microseconds kSpinTime{1000};
/// After this long, the thread that we wait for may well be waiting for this very core.
constexpr std::chrono::microseconds kYieldTime{150};

int64_t initial_thread_count() {
  int64_t count = environment_count("RUSHLIGHT_NUM_THREADS").value_or(0);
  // OpenMP allows a list, and ignores what it cannot read.
  if (count == 0) {
    count = std::strtoll(environment("OMP_NUM_THREADS").value_or("").c_str(), nullptr, 10);
  }
  return std::min(count > 0 ? count : available_cores(), kMaxThreads);
}

/// Tells the core that this thread is only waiting.
void relax() {
#if defined(__aarch64__)
  asm volatile("isb");
#else
  __builtin_ia32_pause();
#endif
}

/// Whether `done` came true within the spin time.
template <class Predicate>
bool spin_until(const Predicate& done) {
  for (int i = 0; i < 64; ++i) {
    if (done()) return true;
    relax();
  }
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
      relax();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kSpinTime) return false;
    if (waited > kYieldTime) sched_yield();
  }
}

/// A word that threads wait on, first spinning and then asleep.
class Signal {
 public:
  std::atomic<uint32_t> word = 0;

  /// `meanwhile` is called every few milliseconds.
  template <class Predicate>
  uint32_t wait(const Predicate& accepts, const FunctionRef<void()>* meanwhile = nullptr) {
    constexpr timespec kNap{.tv_nsec = 10'000'000};
    uint32_t seen = 0;
    const auto done = [&] { return accepts(seen = word.load()); };
    if (spin_until(done)) return seen;
    ++sleepers_;
    while (!done()) {
      syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, meanwhile != nullptr ? &kNap : nullptr);
      if (meanwhile != nullptr) (*meanwhile)();
    }
    --sleepers_;
    return seen;
  }

  void wake() {
    if (sleepers_.load() > 0) syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  std::atomic<int32_t> sleepers_ = 0;
};

class Pool {
 public:
  using Body = FunctionRef<void(int64_t, int64_t)>;

  /// Returns false, having done nothing, if the pool is in use.
  bool try_run(int64_t count, int64_t threads, const Body& body,
               const FunctionRef<void()>& waiting) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads);
    share_out(count, std::min(threads, threads_));
    body_ = &body;
    inside_.word = kOpen;
    for (int64_t i = 1; i < shares_; ++i) {
      ++seats_[i].calls.word;
      seats_[i].calls.wake();
    }
    work(0);
    // A worker that has not arrived by now is not waited for.
    inside_.word -= kOpen;
    inside_.wait([](uint32_t inside) { return inside == 0; }, &waiting);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  struct Seat {
    alignas(64) Signal calls;
    Pool* pool = nullptr;
    alignas(64) std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void start_workers(int64_t threads) {
    if (threads_ >= threads) return;
    // Signals are for the program's own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; threads_ < threads; ++threads_) {
      seats_[threads_].pool = this;
      pthread_t thread{};
      if (pthread_create(&thread, nullptr, serve, &seats_[threads_]) != 0) break;
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void share_out(int64_t count, int64_t shares) {
    shares_ = shares;
    chunk_ = std::max<int64_t>(1, count / (shares * kChunksPerShare));
    int64_t begin = 0;
    for (int64_t i = 0; i < shares; ++i) {
      seats_[i].next.store(begin, std::memory_order_relaxed);
      begin += count / shares + (i < count % shares ? 1 : 0);
      seats_[i].end = begin;
    }
  }

  static void* serve(void* argument) {
    pthread_setname_np(pthread_self(), "rushlight");
    // The first use of a library's thread-local memory allocates it, and aborts if that fails. So
    // ours and that for exceptions are used now, and not first when memory has run out.
    thread_local volatile int exceptions = 0;
    exceptions = std::uncaught_exceptions();
    static_cast<void>(exceptions);
    Seat& seat = *static_cast<Seat*>(argument);
    uint32_t served = 0;
    while (true) {
      served = seat.calls.wait([served](uint32_t calls) { return calls != served; });
      seat.pool->join(&seat - seat.pool->seats_);
    }
  }

  void join(int64_t index) {
    uint32_t inside = inside_.word.load();
    do {
      if ((inside & kOpen) == 0) return;
    } while (!inside_.word.compare_exchange_weak(inside, inside + 1));
    if (index < shares_) work(index);
    if (--inside_.word == 0) inside_.wake();
  }

  /// Does this thread's share, and then what is left of the others'.
  void work(int64_t index) noexcept {
    try {
      for (int64_t i = 0; i < shares_; ++i) {
        Seat& seat = seats_[(index + i) % shares_];
        while (seat.next.load(std::memory_order_relaxed) < seat.end) {
          const int64_t begin = seat.next.fetch_add(chunk_, std::memory_order_relaxed);
          if (begin < seat.end) (*body_)(begin, std::min(begin + chunk_, seat.end));
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::atomic<bool> busy_ = false;
  int64_t threads_ = 1;
  alignas(64) Signal inside_;  ///< How many workers are in the job, plus kOpen while more may come.
  const Body* body_ = nullptr;
  int64_t shares_ = 0;
  int64_t chunk_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  Seat seats_[kMaxThreads];
};

std::atomic<int64_t> chosen_thread_count;
// Never destroyed, since its workers outlive `main`. A forked child has none of them, so it leaves
// its parent's pool behind.
std::atomic<Pool*> current_pool;
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool.load(std::memory_order_acquire);
  if (existing != nullptr) return *existing;
  auto* created = new Pool;
  if (current_pool.compare_exchange_strong(existing, created)) return *created;
  delete created;
  return *existing;
}

}  // namespace

int64_t thread_count() {
  int64_t count = chosen_thread_count.load(std::memory_order_relaxed);
  if (count != 0) return count;
  chosen_thread_count.compare_exchange_strong(count, initial_thread_count());
  return chosen_thread_count;
}

void set_thread_count(int64_t count) {
  if (count <= 0) fail("set_num_threads expects a positive number of threads, but got {}", count);
  chosen_thread_count = std::min(count, kMaxThreads);
}

void parallel_for(int64_t count, FunctionRef<void(int64_t, int64_t)> body,
                  FunctionRef<void()> waiting) {
  if (count <= 0) return;
  const int64_t threads = std::min(count, thread_count());
  if (threads == 1 || !pool().try_run(count, threads, body, waiting)) body(0, count);
}

}  // namespace rushlight
