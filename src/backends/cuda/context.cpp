#include "rushlight/backends/cuda/context.h"

#include <utility>

#include "rushlight/backends/cuda/tensor_maps.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/graph.h"

namespace rushlight::cuda {

Context::Context(Device device, int number) : device_(device) {
  check(driver().DevicePrimaryCtxRetain(&handle_, number), "opening the device");
  const Driver& calls = enter();
  check(calls.MemAlloc(&claim_, kAnchorBytes), "opening the device");
  check(calls.MemsetD32Async(claim_, 0, 1, kDefaultStream), "opening the device");
  check(calls.StreamSynchronize(kDefaultStream), "opening the device");
  fault_ = new (allocate_pinned(sizeof(ir::Fault))) ir::Fault;
  check(calls.MemHostGetDevicePointer(&fault_address_, fault_, 0), "opening the device");
}

void* Context::allocate_pinned(size_t bytes) const {
  constexpr unsigned kMapToDevice = 2;
  void* memory = nullptr;
  check(enter().MemHostAlloc(&memory, bytes, kMapToDevice), "allocating pinned memory");
  return memory;
}

void Context::retire(Handle module) const noexcept {
  // Any graph may hold one of its kernels.
  if (runtime::Graph::captures_begun() > 0) return;
  runtime::attempt([&] {
    const Driver& calls = enter();
    calls.CtxSynchronize();
    calls.ModuleUnload(module);
  });
}

compiler::simt::FaultParameters Context::register_assertions(
    const std::vector<ir::Assertion>& assertions) {
  const std::scoped_lock lock(mutex_);
  const size_t first = assertions_.size();
  assertions_.insert(assertions_.end(), assertions.begin(), assertions.end());
  return {claim_, fault_address_, first};
}

void Context::raise_fault() {
  const std::scoped_lock lock(mutex_);
  if (fault_->assertion == 0) return;
  const Driver& calls = enter();
  // Another stream's kernel may be filling the record just now. Waiting would ruin a capture.
  if (!runtime::is_capturing(device_)) check(calls.CtxSynchronize(), "waiting for the device");
  const ir::Fault fault = std::exchange(*fault_, {});
  check(calls.MemsetD32Async(claim_, 0, 1, kDefaultStream), "clearing a failed assertion");
  check(calls.StreamSynchronize(kDefaultStream), "clearing a failed assertion");
  assertions_.at(fault.assertion - 1).raise(fault);
}

}  // namespace rushlight::cuda
