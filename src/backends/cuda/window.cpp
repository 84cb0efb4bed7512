#include "rushlight/backends/cuda/window.h"

#include <bit>

#include "rushlight/runtime/accelerator.h"

namespace rushlight::cuda {
namespace {

class GpuWindow final : public runtime::Window {
 public:
  using End = Status (*)(DevicePointer);

  GpuWindow(const Context& context, DevicePointer memory, const runtime::Ticket& ticket, End end)
      : context_(context), end_(end) {
    data_ = reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
    ticket_ = ticket;
  }

  ~GpuWindow() override {
    runtime::attempt([&] {
      context_.enter();
      end_(address_of(data_));
    });
  }

 private:
  const Context& context_;
  End end_;
};

}  // namespace

Ref<runtime::Window> export_window(const Context& context, int64_t bytes) {
  const Driver& calls = context.enter();
  DevicePointer memory = 0;
  // The driver packs smaller allocations together, and a handle would share them all.
  check(calls.MemAlloc(&memory, round_up(bytes, runtime::Accelerator::kMappingBytes)),
        "allocating memory to share");
  IpcHandle handle{};
  const Status status = calls.IpcGetMemHandle(&handle, memory);
  if (status != kSuccess) calls.MemFree(memory);
  check(status, "sharing memory with other processes");
  const runtime::Ticket ticket{bytes, std::bit_cast<runtime::Ticket::Key>(handle)};
  return make_ref<GpuWindow>(context, memory, ticket, calls.MemFree);
}

Ref<runtime::Window> import_window(const Context& context, const runtime::Ticket& ticket) {
  constexpr unsigned kEnablePeerAccess = 1;
  const Driver& calls = context.enter();
  DevicePointer memory = 0;
  check(calls.IpcOpenMemHandle(&memory, std::bit_cast<IpcHandle>(ticket.key), kEnablePeerAccess),
        "opening another process's memory");
  return make_ref<GpuWindow>(context, memory, ticket, calls.IpcCloseMemHandle);
}

}  // namespace rushlight::cuda
