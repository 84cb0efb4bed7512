#include "rushlight/runtime/compiling.h"

#include <pthread.h>

namespace rushlight::runtime {
namespace {

// A writer goes first, so that threads that keep compiling cannot hold up a fork for good.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = kOpenGate;

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(stop_compiling, [] { pthread_rwlock_unlock(&gate); }, [] { gate = kOpenGate; });

}  // namespace

// The thread that stopped the others is refused the lock, and goes on without it.
Compiling::Compiling() : locked_(pthread_rwlock_rdlock(&gate) == 0) {}

Compiling::~Compiling() {
  if (locked_) pthread_rwlock_unlock(&gate);
}

void stop_compiling() { pthread_rwlock_wrlock(&gate); }

}  // namespace rushlight::runtime
