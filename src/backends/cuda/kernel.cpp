#include "rushlight/backends/cuda/kernel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "rushlight/backends/cuda/ptx.h"
#include "rushlight/backends/cuda/tensor_maps.h"
#include "rushlight/base/blocking.h"
#include "rushlight/base/environment.h"
#include "rushlight/runtime/kernel_cache.h"
#include "rushlight/runtime/map_fallback.h"

namespace rushlight::cuda {
namespace {

namespace simt = compiler::simt;

constexpr int64_t kMostBlocksAlongYZ = 65535;
/// The hardware takes 4 KB of parameters.
constexpr size_t kMostSlots = 512;
constexpr size_t kHiddenSlots =
    (sizeof(simt::FaultParameters) + sizeof(GridParameters)) / sizeof(ir::Slot);

/// A cache entry holds this, the tensor maps, and the code on a 16-byte boundary.
struct Header {
  int64_t shared_bytes;
  int64_t threads;
  size_t maps;
  int32_t blocks_together;
  int32_t saturates;

  size_t code_offset() const {
    return round_up(static_cast<int64_t>(sizeof(Header) + maps * sizeof(simt::TensorMap)), 16);
  }
};

std::string assemble(const Driver& calls, const std::string& ptx, const std::string& name) {
  constexpr int kPtxInput = 1;
  constexpr int kErrorLog = 5;
  constexpr int kErrorLogBytes = 6;
  std::array<char, 4096> log{};
  std::array options{kErrorLog, kErrorLogBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes numbers in pointers.
  std::array<void*, 2> settings{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  Handle linker = nullptr;
  check(calls.LinkCreate(options.size(), options.data(), settings.data(), &linker),
        "starting the driver's compiler");
  void* cubin = nullptr;
  size_t bytes = 0;
  Status status = calls.LinkAddData(linker, kPtxInput, ptx.c_str(), ptx.size() + 1, name.c_str(), 0,
                                    nullptr, nullptr);
  if (status == kSuccess) status = calls.LinkComplete(linker, &cubin, &bytes);
  std::string result =
      status == kSuccess ? std::string(static_cast<const char*>(cubin), bytes) : "";
  calls.LinkDestroy(linker);
  check(status, format("compiling kernel '{}' ({})", name, log.data()));
  return result;
}

/// Only the driver's linker hands out machine code. But it calls a library for these instructions,
/// and in a kernel with any call it runs `wgmma` one at a time. It also ignores `setmaxnreg`. Such
/// a kernel stays PTX, which the driver compiles as a whole when it is loaded, and keeps in a cache
/// of its own.
bool suffers_from_linking(std::string_view ptx) {
  constexpr std::array kCalled{"div.rn.", "rcp.rn.", "sqrt.rn.", "rsqrt.approx.f64",
                               "div.s64", "div.u64", "rem.s64",  "rem.u64"};
  const auto has = [&](std::string_view text) { return ptx.find(text) != std::string_view::npos; };
  return has("setmaxnreg.") || (has("wgmma.") && std::any_of(kCalled.begin(), kCalled.end(), has));
}

std::string compile(const Driver& calls, const ir::Function& function, const simt::Target& target) {
  const simt::Program program = simt::lower(function, target);
  if (debugging(Debug::Code)) debug_print(to_string(program));
  const std::string ptx = to_ptx(program, target.architecture);
  if (debugging(Debug::Code)) debug_print(ptx);
  const Header header{program.shared_bytes, program.all_threads(), program.tensor_maps.size(),
                      program.paired ? 2 : 1, program.saturates ? 1 : 0};
  std::string entry(reinterpret_cast<const char*>(&header), sizeof(header));
  for (const simt::TensorMap& map : program.tensor_maps)
    entry.append(reinterpret_cast<const char*>(&map), sizeof(map));
  entry.resize(header.code_offset());
  return entry + (suffers_from_linking(ptx) ? ptx : assemble(calls, ptx, function.name));
}

class Kernel final : public runtime::Executable {
 public:
  Kernel(Context& context, const ir::Function& function, const std::string& entry, bool early)
      : context_(context), name_(function.name), parameters_(function.body.arguments.size()) {
    Header header{};
    std::memcpy(&header, entry.data(), sizeof(header));
    shared_bytes_ = static_cast<int>(header.shared_bytes);
    threads_ = static_cast<int>(header.threads);
    constexpr int kClusterShape = 4;
    constexpr int kStartEarly = 6;
    paired_ = header.blocks_together == 2;
    if (paired_) attributes_.push_back({kClusterShape, {2, 1, 1}});
    // Blocks that start early crowd onto the multiprocessors that the kernel ahead left idle.
    if (early && header.saturates == 0) attributes_.push_back({kStartEarly, {1}});
    for (size_t i = 0; i < header.maps; ++i) {
      std::memcpy(&maps_.emplace_back(), &entry[sizeof(header) + i * sizeof(simt::TensorMap)],
                  sizeof(simt::TensorMap));
    }
    const std::vector<ir::Assertion> assertions = ir::assertions(function);
    if (!assertions.empty()) fault_ = context.register_assertions(assertions);

    constexpr int kMostDynamicSharedBytes = 8;
    const Driver& calls = context.enter();
    const std::string doing = format("loading kernel '{}'", name_);
    check(calls.ModuleLoadData(&module_, entry.data() + header.code_offset()), doing);
    check(calls.ModuleGetFunction(&function_, module_, entry_name(name_).c_str()), doing);
    check(calls.FuncSetAttribute(function_, kMostDynamicSharedBytes, shared_bytes_), doing);
  }

  ~Kernel() override { context_.retire(module_); }
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  const std::vector<simt::TensorMap>& maps() const { return maps_; }
  bool is_paired() const { return paired_; }

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return;
    if (std::max({grid.x, grid.y, grid.z}) > INT32_MAX) [[unlikely]] {
      fail("kernel '{}' has the grid ({}, {}, {}), but each size must be below 2^31", name_, grid.x,
           grid.y, grid.z);
    }
    GridParameters place{0, pair(grid.y, grid.z)};
    std::array<const void*, kMostSlots + 1>
        slots;  // NOLINT(*-member-init): only the first few are used.
    const void** next = slots.data();
    for (size_t i = 0; i < parameters_; ++i) *next++ = &arguments[i];
    if (fault_) {
      for (const ir::Slot* slot : {&fault_->claim, &fault_->record, &fault_->first}) *next++ = slot;
    }
    for (const ir::Slot* slot : {&place.origin, &place.size}) *next++ = slot;

    const Driver& calls = context_.enter();
    const DevicePointer anchor = context_.anchor();
    std::array<EncodedMap, simt::kMostTensorMaps> encoded;  // NOLINT(*-member-init)
    *next++ = &anchor;
    for (size_t i = 0; i < maps_.size(); ++i) {
      encoded[i] = encode(calls, maps_[i], arguments, anchor);
      *next++ = &encoded[i];
    }
    LaunchConfig config{{static_cast<unsigned>(grid.x)},
                        {static_cast<unsigned>(threads_), 1, 1},
                        static_cast<unsigned>(shared_bytes_),
                        context_.stream(),
                        attributes_.data(),
                        static_cast<unsigned>(attributes_.size())};
    for (int64_t z = 0; z < grid.z; z += kMostBlocksAlongYZ) {
      for (int64_t y = 0; y < grid.y; y += kMostBlocksAlongYZ) {
        place.origin = pair(y, z);
        config.grid[1] = std::min(grid.y - y, kMostBlocksAlongYZ);
        config.grid[2] = std::min(grid.z - z, kMostBlocksAlongYZ);
        const Status status = calls.LaunchKernelEx(&config, function_, slots.data(), nullptr);
        if (status != kSuccess) [[unlikely]] {
          fail_call(status, format("launching kernel '{}'", name_));
        }
      }
    }
  }

  runtime::Resources resources() const override {
    constexpr int kLocalBytes = 3;
    constexpr int kRegisters = 4;
    const auto attribute = [&](int which) {
      int value = 0;
      check(context_.enter().FuncGetAttribute(&value, which, function_), "asking about a kernel");
      return value;
    };
    return {shared_bytes_, attribute(kRegisters), attribute(kLocalBytes)};
  }

 private:
  static ir::Slot pair(int64_t y, int64_t z) { return y | z << 32; }

  const Context& context_;
  std::string name_;
  size_t parameters_;
  bool paired_ = false;
  std::vector<LaunchAttribute> attributes_;
  int threads_ = 0;
  std::vector<simt::TensorMap> maps_;
  int shared_bytes_ = 0;
  std::optional<simt::FaultParameters> fault_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::Executable> load_kernel(Context& context, const ir::Function& function,
                                                 const simt::Target& target) {
  if (function.body.arguments.size() > kMostSlots - kHiddenSlots) {
    fail<ValueError>("kernel '{}' has {} parameters, but CUDA takes at most {}", function.name,
                     function.body.arguments.size(), kMostSlots - kHiddenSlots);
  }
  const BlockingScope blocking;
  const Driver& calls = context.enter();
  int version = 0;
  calls.DriverGetVersion(&version);
  const std::string key = format("sm_{} {} {} {}", target.architecture, target.shared_bytes,
                                 target.tensor_maps, version);
  // Older drivers cannot capture such a launch in a graph.
  constexpr int kFirstToCaptureEarlyStarts = 12030;
  auto kernel = std::make_unique<Kernel>(
      context, function,
      runtime::cached_binary(function, key, [&] { return compile(calls, function, target); }),
      starts_early(target.architecture) && version >= kFirstToCaptureEarlyStarts);
  std::vector<simt::TensorMap> maps = kernel->maps();
  if (maps.empty()) return kernel;
  const bool paired = kernel->is_paired();
  return runtime::with_fallback(
      std::move(kernel), std::move(maps), paired, [&context, function, target] {
        return load_kernel(context, function, {target.architecture, target.shared_bytes, false});
      });
}

}  // namespace rushlight::cuda
