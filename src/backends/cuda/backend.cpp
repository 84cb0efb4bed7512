// The device type "cuda": an NVIDIA GPU or, with RUSHLIGHT_SIMULATOR=1, the simulator.

#include "rushlight/backends/cuda/kernel.h"
#include "rushlight/backends/cuda/transfers.h"
#include "rushlight/backends/simulator/simulator.h"
#include "rushlight/base/blocking.h"
#include "rushlight/base/environment.h"
#include "rushlight/runtime/discrete_memory.h"

namespace rushlight::cuda {
namespace {

constexpr int32_t kOldestArchitecture = 80;

DevicePointer address_of(const void* memory) { return reinterpret_cast<DevicePointer>(memory); }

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

class Gpu final : public runtime::Backend, public runtime::DiscreteMemory {
 public:
  explicit Gpu(int device)
      : chip_(describe(device)),
        bus_{attribute(Attribute::MemoryClockKhz, device),
             attribute(Attribute::MemoryBusBits, device)},
        target_{architecture_of(device), chip_.near_bytes},
        context_(device),
        transfers_(context_) {}

  const runtime::Chip& chip() const override { return chip_; }

  void* reserve(size_t bytes) override {
    DevicePointer memory = 0;
    const Status status = context_.enter().MemAlloc(&memory, bytes);
    if (status == kOutOfMemory) return nullptr;
    check(status, "allocating memory");
    return reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(void* memory, size_t /*bytes*/) noexcept override {
    try {
      // The driver waits for the work that may still use it.
      context_.enter().MemFree(address_of(memory));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver is gone, and the memory
                              // with it.
    }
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
    try {
      context_.enter().MemFreeHost(memory);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as in `release`.
    }
  }

  void copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer) override {
    if (bytes == 0) {
      if (transfer == runtime::Transfer::DeviceToHost) synchronize();
    } else if (transfer == runtime::Transfer::HostToDevice) {
      transfers_.upload(address_of(to), from, bytes);
    } else if (transfer == runtime::Transfer::DeviceToHost) {
      transfers_.download(to, address_of(from), bytes);
      context_.raise_fault();
    } else {
      check(context_.enter().MemcpyAsync(address_of(to), address_of(from), bytes, kStream),
            "copying on the device");
    }
  }

  void synchronize() override {
    const BlockingScope blocking;
    check(context_.enter().StreamSynchronize(kStream), "waiting for the device");
    context_.raise_fault();
  }

  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override {
    return load_kernel(context_, function, target_);
  }

 private:
  const runtime::Chip chip_;
  const runtime::MemoryBus bus_;
  const compiler::simt::Target target_;
  Context context_;
  Transfers transfers_;
};

bool simulating() { return environment("RUSHLIGHT_SIMULATOR").value_or("0") != "0"; }

int count() { return simulating() ? 1 : count_devices(); }

std::unique_ptr<runtime::Backend> open(int index) {
  // Says why, if there is no driver or device at all.
  if (!simulating()) driver();
  if (index >= count())
    fail("there is no device cuda:{}; the CUDA devices number {}", index, count());
  if (simulating()) return simulator::make_simulator();
  int device = 0;
  check(driver().DeviceGet(&device, index), "opening the device");
  if (const int32_t architecture = architecture_of(device); architecture < kOldestArchitecture) {
    fail("cuda:{} ({}) has compute capability {}.{}, but rushlight needs 8.0 or later", index,
         describe(device).name, architecture / 10, architecture % 10);
  }
  return std::make_unique<Gpu>(device);
}

const runtime::Driver registration{DeviceType::CUDA, count, open};

}  // namespace
}  // namespace rushlight::cuda
