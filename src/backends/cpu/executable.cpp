#include "rushlight/backends/cpu/executable.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <optional>

#include "rushlight/backends/cpu/image.h"
#include "rushlight/backends/cpu/processor.h"
#include "rushlight/base/blocking.h"
#include "rushlight/base/environment.h"
#include "rushlight/base/interrupt.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/base/thread_pool.h"
#include "rushlight/compiler/cpu/compile.h"
#include "rushlight/compiler/cpu/entry.h"
#include "rushlight/ir/interpreter.h"
#include "rushlight/ir/verifier.h"
#include "rushlight/runtime/compiling.h"
#include "rushlight/runtime/kernel_cache.h"

namespace rushlight::backends::cpu {
namespace {

void raise_if_failed(const std::vector<ir::Assertion>& assertions, const ir::Fault& fault) {
  if (fault.assertion != 0) [[unlikely]] {
    assertions[fault.assertion - 1].raise(fault);
  }
}

/// This thread's scratch memory. Pages that a kernel never touches cost nothing.
Pages& own_scratch() {
  thread_local Pages scratch;
  return scratch;
}

void* scratch_memory(size_t bytes) {
  if (bytes == 0) return nullptr;
  Pages& scratch = own_scratch();
  if (scratch.size() < bytes) [[unlikely]] {
    scratch = Pages(next_power_of_2(static_cast<int64_t>(bytes)));
  }
  return scratch.data();
}

/// A launch that Ctrl-C can end.
struct WatchedLaunch : compiler::cpu::Launch {
  WatchedLaunch(const ir::Grid& grid, int64_t bypass_bytes)
      : Launch{.grid = grid, .bypass_bytes = bypass_bytes, .should_stop = poll} {}

  static bool poll(Launch* launch) {
    auto& self = static_cast<WatchedLaunch&>(*launch);
    if (self.watch.is_due()) {
      // A single program keeps the interpreter's lock until it turns out to be long.
      if (!self.blocking) self.blocking.emplace();
      // A signal handler may run kernels of its own.
      const ScopedValue set_aside(own_scratch(), Pages());
      self.watch.ask();
    }
    return self.watch.is_interrupted();
  }

  InterruptWatch watch;
  std::optional<BlockingScope> blocking;
};

/// Lets `perf report` name the kernel.
void announce_to_perf(const Image& image, const std::string& name) {
  FILE* map = std::fopen(format("/tmp/perf-{}.map", getpid()).c_str(), "ae");
  if (map == nullptr) return;
  std::fprintf(map, "%p %zx %s\n", image.entry(), image.entry_bytes(), name.c_str());
  std::fclose(map);
}

class Compiled final : public runtime::Executable {
 public:
  Compiled(const ir::Function& function, std::string_view binary)
      : image_(binary.substr(sizeof(scratch_bytes_)), compiler::cpu::kEntryName),
        entry_(reinterpret_cast<compiler::cpu::Entry>(image_.entry())),
        assertions_(ir::assertions(function)) {
    std::memcpy(&scratch_bytes_, binary.data(), sizeof(scratch_bytes_));
    if (environment("RUSHLIGHT_PERF_MAP") == "1") announce_to_perf(image_, function.name);
  }

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    WatchedLaunch launch(grid, bypass_bytes_);
    if (grid.x == 1 && grid.y == 1 && grid.z == 1) {
      entry_(arguments, &launch, scratch_memory(scratch_bytes_), 0, 0, 0);
    } else if (grid.x > 0 && grid.y > 0 && grid.z > 0) {
      share_out(launch, arguments);
    }
    launch.watch.raise_if_interrupted();
    raise_if_failed(assertions_, launch.fault);
  }

  /// A program's scratch memory does the work of a GPU's shared memory.
  runtime::Resources resources() const override { return {static_cast<int64_t>(scratch_bytes_)}; }

 private:
  [[gnu::noinline]] void share_out(WatchedLaunch& launch, const ir::Slot* arguments) const {
    constexpr int64_t kProgramsPerPoll = 8;
    const auto run = [&](int64_t begin, int64_t end) {
      const ir::Grid grid = launch.grid;
      void* scratch = scratch_memory(scratch_bytes_);
      auto x = static_cast<int32_t>(begin % grid.x);
      auto y = static_cast<int32_t>(begin / grid.x % grid.y);
      auto z = static_cast<int32_t>(begin / grid.x / grid.y);
      for (int64_t program = begin; program < end && !launch.watch.is_interrupted(); ++program) {
        entry_(arguments, &launch, scratch, x, y, z);
        if ((program + 1) % kProgramsPerPoll == 0) WatchedLaunch::poll(&launch);
        if (++x < grid.x) continue;
        x = 0;
        if (++y < grid.y) continue;
        y = 0;
        ++z;
      }
    };
    launch.blocking.emplace();
    parallel_for(launch.grid.count(), run, [&] { WatchedLaunch::poll(&launch); });
  }

  Image image_;
  compiler::cpu::Entry entry_;
  size_t scratch_bytes_ = 0;
  int64_t bypass_bytes_ = bypass_bytes();
  std::vector<ir::Assertion> assertions_;
};

class Interpreted final : public runtime::Executable {
 public:
  explicit Interpreted(const ir::Function& function)
      : function_(function), assertions_(ir::assertions(function)) {}

  void launch(const ir::Grid& grid, const ir::Slot* arguments) const override {
    const BlockingScope blocking;
    raise_if_failed(assertions_, ir::interpret(function_, grid, arguments));
  }

 private:
  ir::Function function_;
  std::vector<ir::Assertion> assertions_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load_compiled(const ir::Function& function,
                                                   compiler::cpu::Level level) {
  const BlockingScope blocking;
  const compiler::cpu::Target& target = compiler::cpu::target(level);
  // Code from any build of LLVM is equally valid, so the key need not name one.
  const std::string binary = runtime::cached_binary(
      function, target.name, [&] { return compiler::cpu::compile(function, target); });
  const runtime::Compiling loading;
  return std::make_unique<Compiled>(function, binary);
}

std::unique_ptr<runtime::Executable> load_interpreted(const ir::Function& function) {
  ir::verify(function);
  return std::make_unique<Interpreted>(function);
}

}  // namespace rushlight::backends::cpu
