#include "rushlight/backends/simulator/simulator.h"

#include <cstdlib>
#include <mutex>
#include <numeric>
#include <optional>

#include "rushlight/backends/simulator/warp.h"
#include "rushlight/base/blocking.h"
#include "rushlight/base/environment.h"
#include "rushlight/compiler/simt/lower.h"
#include "rushlight/ir/printer.h"
#include "rushlight/runtime/discrete_memory.h"

namespace rushlight::simulator {
namespace {

/// Puts things in an order that depends on the seed alone.
class Shuffler {
 public:
  explicit Shuffler(uint64_t seed) : state_(seed) {}

  uint64_t below(uint64_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 24) % limit;
  }
  template <class Items>
  void shuffle(Items& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t state_;
};

class Device final : public Simulator, public runtime::DiscreteMemory {
 public:
  Device(int32_t architecture, uint64_t seed)
      : target_{architecture, architecture == 90 ? 227 << 10 : 163 << 10},
        chip_{.name = "rushlight simulator",
              .architecture = format("sm_{}", architecture),
              .simt = true,
              .processors = 4,
              .vector_registers = 255,
              .near_bytes = target_.shared_bytes,
              .far_bytes = 40 << 20,
              .memory_bytes = int64_t{8} << 30},
        shuffler_(seed) {
    memory_.add(&claim_, sizeof(claim_));
    memory_.add(&fault_, sizeof(fault_));
  }

  const runtime::Chip& chip() const override { return chip_; }

  void* reserve(size_t bytes) override {
    if (bytes > static_cast<size_t>(chip_.memory_bytes)) return nullptr;
    const auto size = static_cast<int64_t>(bytes);
    void* memory = std::aligned_alloc(256, round_up(size + 1, 256));
    const std::scoped_lock lock(mutex_);
    if (memory == nullptr) return nullptr;
    // A vector that starts inside may be read whole.
    memory_.add(memory, round_up(size, simt::kVectorBytes));
    reserved_ += size;
    return memory;
  }

  void release(void* memory, size_t bytes) noexcept override {
    const std::scoped_lock lock(mutex_);
    memory_.remove(memory);
    reserved_ -= static_cast<int64_t>(bytes);
    std::free(memory);
  }

  /// Nominal figures, for libraries that choose an algorithm by bandwidth.
  runtime::MemoryBus bus() const override { return {.clock_khz = 2'000'000, .width_bits = 4096}; }

  int64_t free_bytes() override {
    const std::scoped_lock lock(mutex_);
    return std::max<int64_t>(chip_.memory_bytes - reserved_, 0);
  }

  void* reserve_pinned(size_t bytes) override {
    return std::aligned_alloc(256, round_up(static_cast<int64_t>(bytes), 256));
  }

  void release_pinned(void* memory) noexcept override { std::free(memory); }

  void copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer) override {
    if (bytes > 0) {
      const std::scoped_lock lock(mutex_);
      if (transfer != runtime::Transfer::DeviceToHost)
        memory_.check(reinterpret_cast<uint64_t>(to), bytes, 1);
      if (transfer != runtime::Transfer::HostToDevice)
        memory_.check(reinterpret_cast<uint64_t>(from), bytes, 1);
      std::memmove(to, from, bytes);
    }
    if (transfer == runtime::Transfer::DeviceToHost) synchronize();
  }

  void synchronize() override {
    const std::scoped_lock lock(mutex_);
    claim_ = 0;
    if (const auto failed = std::exchange(failed_, std::nullopt))
      failed->raise(std::exchange(fault_, {}));
  }

  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override {
    if (debugging(Debug::Kernels))
      debug_print(format("rushlight: lowering {} for the simulator", function.name));
    if (debugging(Debug::TileIR)) debug_print(ir::print(function));
    simt::Program program = simt::lower(function, target_);
    if (debugging(Debug::Code)) debug_print(to_string(program));
    return load(std::move(program));
  }
  std::unique_ptr<runtime::Executable> load(simt::Program program) override;

  void launch(const Code& code, const ir::Grid& grid, const ir::Slot* arguments) {
    const simt::Program& program = code.program;
    const BlockingScope blocking;
    const std::scoped_lock lock(mutex_);
    std::vector<ir::Slot> slots;
    if (!program.assertions.empty())
      slots = {reinterpret_cast<ir::Slot>(&claim_), reinterpret_cast<ir::Slot>(&fault_), 0};
    slots.insert(slots.begin(), arguments, arguments + (code.parameters.size() - slots.size()));
    try {
      run_grid(code, grid, slots.data());
    } catch (const Error& error) {
      fail("the simulator stopped kernel '{}': {}", program.name, error.what());
    }
    if (fault_.assertion != 0 && !failed_) failed_ = program.assertions[fault_.assertion - 1];
  }

 private:
  void run_grid(const Code& code, const ir::Grid& grid, const ir::Slot* arguments) {
    Block block{
        code, memory_, {code.program.shared_bytes, code.shared_piece}, {grid.x, grid.y, grid.z}};
    std::iota(block.lane_order.begin(), block.lane_order.end(), 0);
    std::vector<Warp> warps;
    std::vector<Warp*> order;
    warps.reserve(code.program.warps);
    for (int i = 0; i < code.program.warps; ++i)
      order.push_back(&warps.emplace_back(block, i, arguments));

    const int64_t count = grid.count();
    const auto first = static_cast<int64_t>(shuffler_.below(count));
    for (int64_t i = count; i > 0; --i) {
      const int64_t number = (first + i) % count;
      block.position = {number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y};
      run_block(block, order);
    }
  }

  void run_block(Block& block, std::vector<Warp*>& warps) {
    block.shared.start_block();
    for (Warp* warp : warps) warp->restart();
    for (bool running = true; running; block.shared.barrier()) {
      shuffler_.shuffle(warps);
      shuffler_.shuffle(block.lane_order);
      const Step* barrier = warps[0]->run();
      for (size_t i = 1; i < warps.size(); ++i) {
        if (warps[i]->run() != barrier) fail("the warps of a block diverge at a barrier");
      }
      running = barrier != nullptr;
    }
  }

  const simt::Target target_;
  const runtime::Chip chip_;
  std::mutex mutex_;
  Shuffler shuffler_;
  GlobalMemory memory_;
  int64_t reserved_ = 0;
  uint32_t claim_ = 0;
  ir::Fault fault_;
  std::optional<ir::Assertion> failed_;
};

class Kernel final : public runtime::Executable {
 public:
  Kernel(Device& device, simt::Program program)
      : device_(device), program_(std::move(program)), code_(program_) {}

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    if (grid.x > 0 && grid.y > 0 && grid.z > 0) device_.launch(code_, grid, arguments);
  }

 private:
  Device& device_;
  simt::Program program_;
  Code code_;
};

std::unique_ptr<runtime::Executable> Device::load(simt::Program program) {
  return std::make_unique<Kernel>(*this, std::move(program));
}

}  // namespace

std::unique_ptr<Simulator> make_simulator(int32_t architecture, uint64_t seed) {
  return std::make_unique<Device>(architecture, seed);
}

}  // namespace rushlight::simulator
