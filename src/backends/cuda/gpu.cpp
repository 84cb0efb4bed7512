#include "rushlight/backends/cuda/gpu.h"

#include "rushlight/backends/cuda/kernel.h"
#include "rushlight/backends/cuda/recording.h"
#include "rushlight/backends/cuda/transfers.h"
#include "rushlight/backends/cuda/waiting.h"
#include "rushlight/backends/cuda/window.h"

namespace rushlight::cuda {
namespace {

using runtime::Transfer;

constexpr int32_t kOldestArchitecture = 80;

constexpr const char* kSpinKernel = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry spin(.param .s64 cycles) {
  .reg .s64 %wanted, %start, %passed;
  .reg .pred %early;
  ld.param.s64 %wanted, [cycles];
  mov.u64 %start, %clock64;
again:
  mov.u64 %passed, %clock64;
  sub.s64 %passed, %passed, %start;
  setp.lt.s64 %early, %passed, %wanted;
  @%early bra again;
  ret;
})";

int attribute(Attribute which, int device) {
  int value = 0;
  check(driver().DeviceGetAttribute(&value, which, device), "asking about the device");
  return value;
}

int32_t architecture_of(int device) {
  return 10 * attribute(Attribute::CapabilityMajor, device) +
         attribute(Attribute::CapabilityMinor, device);
}

runtime::Chip describe(int device) {
  std::array<char, 256> name{};
  size_t memory_bytes = 0;
  check(driver().DeviceGetName(name.data(), name.size() - 1, device), "asking about the device");
  check(driver().DeviceTotalMem(&memory_bytes, device), "asking about the device");
  return {.name = name.data(),
          .architecture = format("sm_{}", architecture_of(device)),
          .simt = true,
          .processors = attribute(Attribute::Multiprocessors, device),
          .vector_registers = 255,
          .near_bytes = attribute(Attribute::SharedBytesPerBlock, device),
          .far_bytes = attribute(Attribute::SecondLevelCacheBytes, device),
          .memory_bytes = static_cast<int64_t>(memory_bytes)};
}

bool reaches(int device, int peer) {
  int can = 0;
  check(driver().DeviceCanAccessPeer(&can, device, peer), "asking about peer access");
  return can != 0;
}

class Gpu final : public runtime::Accelerator, public runtime::WindowSource {
 public:
  Gpu(Device device, int number)
      : Accelerator(device),
        number_(number),
        chip_(describe(number)),
        bus_{attribute(Attribute::MemoryClockKhz, number),
             attribute(Attribute::MemoryBusBits, number)},
        target_{architecture_of(number), chip_.near_bytes},
        context_(device, number),
        transfers_(context_) {}

  const runtime::Chip& chip() const override { return chip_; }

  runtime::DeviceFacts facts() const override {
    using enum Attribute;
    constexpr std::pair<const char*, Attribute> kNames[] = {
        {"clock_rate", ClockKhz},
        {"is_integrated", Integrated},
        {"is_multi_gpu_board", MultiGpuBoard},
        {"max_threads_per_multi_processor", ThreadsPerMultiprocessor},
        {"pci_bus_id", PciBus},
        {"pci_device_id", PciDevice},
        {"pci_domain_id", PciDomain},
        {"regs_per_multiprocessor", RegistersPerMultiprocessor},
        {"shared_memory_per_block", StaticSharedBytesPerBlock},
        {"shared_memory_per_multiprocessor", SharedBytesPerMultiprocessor}};
    runtime::DeviceFacts facts{.uuid = std::string(16, '\0')};
    check(driver().DeviceGetUuid(facts.uuid.data(), number_), "asking about the device");
    for (const auto& [name, which] : kNames) facts.numbers[name] = attribute(which, number_);
    return facts;
  }

  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override {
    return load_kernel(context_, function, target_);
  }

  void raise_fault() override { context_.raise_fault(); }

  // Memory.

  void* reserve(size_t bytes) override {
    DevicePointer memory = 0;
    // A vector, or an atomic's word, that starts inside is accessed whole.
    const Status status = context_.enter().MemAlloc(&memory, (bytes + 15) & ~size_t{15});
    if (status == kOutOfMemory) return nullptr;
    check(status, "allocating memory");
    return reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(void* memory, size_t /*bytes*/) noexcept override {
    // The driver waits for the work that may still use it.
    runtime::attempt([&] { context_.enter().MemFree(address_of(memory)); });
  }

  runtime::MemoryBus bus() const override { return bus_; }

  int64_t free_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(context_.enter().MemGetInfo(&free, &total), "asking about free memory");
    return static_cast<int64_t>(free);
  }

  void* reserve_pinned(size_t bytes) override {
    constexpr unsigned kForAllDevices = 1;
    void* memory = nullptr;
    const Status status = context_.enter().MemHostAlloc(&memory, bytes, kForAllDevices);
    if (status == kOutOfMemory) return nullptr;
    check(status, "allocating pinned memory");
    return memory;
  }

  void release_pinned(void* memory) noexcept override {
    runtime::attempt([&] { context_.enter().MemFreeHost(memory); });
  }

  void* reserve_addresses(size_t bytes) override {
    if (bytes > static_cast<size_t>(chip_.memory_bytes)) return nullptr;
    DevicePointer start = 0;
    const Status status = context_.enter().MemAddressReserve(&start, bytes, kMappingBytes, 0, 0);
    if (status == kOutOfMemory) return nullptr;
    check(status, "reserving addresses");
    return reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
  }

  void release_addresses(void* start, size_t bytes) noexcept override {
    runtime::attempt([&] { context_.enter().MemAddressFree(address_of(start), bytes); });
  }

  bool map(void* start, size_t bytes) override {
    const Driver& calls = context_.enter();
    const MemoryProperties properties{.location = {.device = number_}};
    uint64_t memory = 0;
    Status status = calls.MemCreate(&memory, bytes, &properties, 0);
    if (status == kSuccess) {
      status = calls.MemMap(address_of(start), bytes, 0, memory, 0);
      calls.MemRelease(memory);  // The mapping holds it from here on.
    }
    if (status == kSuccess) {
      const MemoryAccess access{properties.location};
      status = calls.MemSetAccess(address_of(start), bytes, &access, 1);
      if (status != kSuccess) calls.MemUnmap(address_of(start), bytes);
    }
    if (status == kOutOfMemory) return false;
    check(status, "mapping memory");
    share_with_peers(start, bytes);
    return true;
  }

  void unmap(void* start, size_t bytes) noexcept override {
    runtime::attempt([&] { context_.enter().MemUnmap(address_of(start), bytes); });
  }

  Ref<runtime::Window> create_window(int64_t bytes) override {
    return export_window(context_, bytes);
  }

  Ref<runtime::Window> open_window(const runtime::Ticket& ticket) override {
    return import_window(context_, ticket);
  }

  // Streams and events.

  int most_urgent_priority() override {
    int least = 0;
    int most = 0;
    check(context_.enter().CtxGetStreamPriorityRange(&least, &most), "asking about priorities");
    return most;
  }

  Handle create_stream(int priority) override {
    constexpr unsigned kApartFromDefault = 1;
    Handle stream = nullptr;
    check(context_.enter().StreamCreateWithPriority(&stream, kApartFromDefault, priority),
          "creating a stream");
    const std::scoped_lock lock(streams_mutex_);
    streams_.push_back(stream);
    return stream;
  }

  int priority_of(Handle stream) override {
    int priority = 0;
    check(context_.enter().StreamGetPriority(stream, &priority), "adopting a stream");
    return priority;
  }

  bool is_idle(Handle stream) override {
    return is_ready(context_.enter().StreamQuery(stream), "asking about a stream");
  }

  void wait_for_stream(Handle stream) override {
    check(context_.enter().StreamSynchronize(stream), "waiting for a stream");
  }

  void wait_for_all_streams() override {
    check(context_.enter().CtxSynchronize(), "waiting for the device");
  }

  void await_stream(Handle stream) override { cuda::await_stream(context_.enter(), stream); }
  void await_event(Handle event) override { cuda::await_event(context_.enter(), event); }

  void await_all_streams() override {
    std::unique_lock lock(streams_mutex_);
    const SmallVector<Handle, 8> streams = streams_;
    lock.unlock();
    for (Handle stream : streams) await_stream(stream);
  }

  void spin(Handle stream, int64_t cycles) override {
    const Driver& calls = context_.enter();
    std::call_once(spin_loaded_, [&] {
      Handle module = nullptr;
      check(calls.ModuleLoadData(&module, kSpinKernel), "loading kernel 'spin'");
      check(calls.ModuleGetFunction(&spin_, module, "spin"), "loading kernel 'spin'");
    });
    const void* arguments[] = {&cycles};
    check(calls.LaunchKernel(spin_, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr),
          "launching kernel 'spin'");
  }

  Handle create_event(const runtime::Event::Options& options) override {
    constexpr unsigned kSleeping = 1;
    const unsigned flags =
        (options.blocking ? kSleeping : 0) | (options.timing ? 0 : kWithoutTiming);
    Handle event = nullptr;
    check(context_.enter().EventCreate(&event, flags), "creating an event");
    return event;
  }

  void destroy_event(Handle event) noexcept override {
    runtime::attempt([&] { context_.enter().EventDestroy(event); });
  }

  void record(Handle event, Handle stream, bool as_step) override {
    check(context_.enter().EventRecordWithFlags(event, stream, as_step ? 1 : 0),
          "recording an event");
  }

  void hold_until(Handle stream, Handle event, bool as_step) override {
    check(context_.enter().StreamWaitEvent(stream, event, as_step ? 1 : 0),
          "making a stream wait for an event");
  }

  bool has_happened(Handle event) override {
    return is_ready(context_.enter().EventQuery(event), "asking about an event");
  }

  void wait_for_event(Handle event) override {
    check(context_.enter().EventSynchronize(event), "waiting for an event");
  }

  double milliseconds_between(Handle start, Handle end) override {
    float milliseconds = 0;
    check(context_.enter().EventElapsedTime(&milliseconds, start, end), "timing events");
    return milliseconds;
  }

  void begin_capture(Handle stream) override {
    // The stricter modes would forbid allocating memory and loading kernels meanwhile.
    constexpr int kRelaxed = 2;
    check(context_.enter().StreamBeginCapture(stream, kRelaxed), "beginning a graph capture");
  }

  std::unique_ptr<runtime::Recording> end_capture(Handle stream) override {
    Handle graph = nullptr;
    const Status status = context_.enter().StreamEndCapture(stream, &graph);
    if (status == kCaptureUnjoined) return nullptr;
    check(status, "ending a graph capture");
    return adopt_graph(context_, graph);
  }

  // Copies.

  void copy_with_host(void* to, const void* from, size_t bytes, Transfer transfer,
                      Handle stream) override {
    if (transfer == Transfer::HostToDevice) {
      transfers_.upload(address_of(to), from, bytes, stream);
    } else {
      transfers_.download(to, address_of(from), bytes, stream);
    }
  }

  void start_copy(void* to, const void* from, size_t bytes, Transfer /*transfer*/,
                  Handle stream) override {
    check(context_.enter().MemcpyAsync(address_of(to), address_of(from), bytes, stream), "copying");
  }

  void start_copy_to(Accelerator& peer, void* to, const void* from, size_t bytes,
                     Handle stream) override {
    const Gpu& target = static_cast<Gpu&>(peer);
    const Driver& calls = context_.enter();
    // Without direct access, whether it is absent or refused, the driver goes through the host.
    std::call_once(peer_tried_[target.device().index], [&] {
      if (can_access(peer)) calls.CtxEnablePeerAccess(target.context_.handle(), 0);
    });
    check(calls.MemcpyPeerAsync(address_of(to), target.context_.handle(), address_of(from),
                                context_.handle(), bytes, stream),
          "copying between devices");
  }

  bool can_access(Accelerator& peer) override {
    return reaches(number_, static_cast<Gpu&>(peer).number_);
  }

 private:
  /// Peer access to a context does not extend to its mapped memory.
  void share_with_peers(void* start, size_t bytes) const {
    const Driver& calls = context_.enter();
    int count = 0;
    calls.DeviceGetCount(&count);
    for (int index = 0; index < count; ++index) {
      MemoryAccess access{};
      int can = 0;
      calls.DeviceGet(&access.location.device, index);
      if (access.location.device == number_) continue;
      calls.DeviceCanAccessPeer(&can, access.location.device, number_);
      if (can != 0) calls.MemSetAccess(address_of(start), bytes, &access, 1);
    }
  }

  const int number_;
  const runtime::Chip chip_;
  const runtime::MemoryBus bus_;
  const compiler::simt::Target target_;
  Context context_;
  Transfers transfers_;
  std::mutex streams_mutex_;
  SmallVector<Handle, 8> streams_{kDefaultStream};  ///< Not those of other libraries.
  std::once_flag spin_loaded_;
  Handle spin_ = nullptr;
  std::array<std::once_flag, kMaxDevicesOfAType> peer_tried_;
};

}  // namespace

std::unique_ptr<runtime::Accelerator> open_gpu(Device device) {
  int number = 0;
  check(driver().DeviceGet(&number, device.index), "opening the device");
  if (const int32_t architecture = architecture_of(number); architecture < kOldestArchitecture) {
    fail("{} ({}) has compute capability {}.{}, but rushlight needs 8.0 or later", device,
         describe(number).name, architecture / 10, architecture % 10);
  }
  return std::make_unique<Gpu>(device, number);
}

}  // namespace rushlight::cuda
