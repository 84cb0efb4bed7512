#include "rushlight/backends/cpu/backend.h"

#include <cstring>

#include "rushlight/backends/cpu/executable.h"
#include "rushlight/backends/cpu/host.h"
#include "rushlight/backends/cpu/pages.h"
#include "rushlight/base/environment.h"
#include "rushlight/base/thread_pool.h"

namespace rushlight::backends::cpu {
namespace {

class CpuBackend final : public runtime::Backend {
 public:
  explicit CpuBackend(compiler::cpu::Level level) : level_(level) {}

  const runtime::Chip& chip() const override { return chip_; }
  int64_t parallelism() const override { return thread_count(); }

  void* reserve(size_t bytes) override { return map_pages(bytes); }
  void release(void* memory, size_t bytes) noexcept override { unmap_pages(memory, bytes); }

  void copy(void* to, const void* from, size_t bytes, runtime::Transfer /*transfer*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  /// A launch has finished when it returns.
  void synchronize() override {}

  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override {
    return interprets_ ? load_interpreted(function) : load_compiled(function, level_);
  }

 private:
  compiler::cpu::Level level_;
  runtime::Chip chip_ = describe_host(level_);
  bool interprets_ = environment_count("RUSHLIGHT_INTERPRET").value_or(0) != 0;
};

const runtime::Driver kDriver(
    DeviceType::CPU, [] { return 1; }, [](int /*index*/) { return make_backend(chosen_level()); });

}  // namespace

std::unique_ptr<runtime::Backend> make_backend(compiler::cpu::Level level) {
  return std::make_unique<CpuBackend>(level);
}

}  // namespace rushlight::backends::cpu
