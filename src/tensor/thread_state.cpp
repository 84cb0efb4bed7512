#include "rushlight/tensor/thread_state.h"

#include <atomic>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

constinit thread_local ThreadState state;
std::atomic<DType> default_float = DType::Float32;

}  // namespace

ThreadState& thread_state() { return state; }

void set_grad_enabled(bool enabled) {
  state.suppressed &= ~bit(Layer::Autograd);
  if (!enabled) state.suppressed |= bit(Layer::Autograd);
}

DType default_dtype() { return default_float.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_float(dtype) || size_of(dtype) == 1) {
    fail<TypeError>("only floating-point types are supported as the default type, not {}", dtype);
  }
  default_float = dtype;
}

}  // namespace rushlight
