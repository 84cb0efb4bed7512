#include "rushlight/base/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <exception>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

/// Below a new stack lies this much that cannot be touched: whole pages on any system.
constexpr size_t kGuardBytes = size_t{1} << 16;

struct Extent {
  void* lowest = nullptr;
  size_t bytes = 0;
};

Extent own_stack() {
  Extent extent;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return extent;
  pthread_attr_getstack(&attributes, &extent.lowest, &extent.bytes);
  pthread_attr_destroy(&attributes);
  return extent;
}

struct Call {
  FunctionRef<void()> body;
  std::exception_ptr error;
};

/// `makecontext` passes no pointers.
thread_local Call* starting = nullptr;

void run_call() {
  Call& call = *starting;
  try {
    call.body();
  } catch (...) {
    call.error = std::current_exception();
  }
}

}  // namespace

size_t stack_left() {
  thread_local const Extent stack = own_stack();
  const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                      reinterpret_cast<uintptr_t>(stack.lowest);
  return left < stack.bytes ? left : SIZE_MAX;
}

void with_stack(size_t bytes, FunctionRef<void()> body) {
  if (stack_left() >= bytes) {
    body();
    return;
  }
  const size_t mapped = kGuardBytes + bytes;
  void* memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) {
    fail<OutOfMemoryError>("CPU out of memory: tried to allocate a stack of {} bytes", bytes);
  }
  mprotect(memory, kGuardBytes, PROT_NONE);
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = memory, .ss_flags = 0, .ss_size = mapped};
  callee.uc_link = &caller;
  makecontext(&callee, run_call, 0);
  Call call{body, nullptr};
  starting = &call;
  swapcontext(&caller, &callee);
  starting = nullptr;
  munmap(memory, mapped);
  if (call.error) std::rethrow_exception(call.error);
}

}  // namespace rushlight
