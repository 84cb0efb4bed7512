// Runs random kernels on a backend and in the interpreter. __main__.py describes the protocol.
// With an argument N it prints N kernels instead, for the fuzzer of the parser.

#include <sys/mman.h>

#include <iostream>

#include "gpu/kernels.h"
#include "programs.h"
#include "rushlight/backends/cpu/backend.h"
#include "rushlight/backends/cpu/host.h"
#include "rushlight/backends/cpu/pages.h"
#include "rushlight/backends/simulator/simulator.h"
#include "rushlight/ir/printer.h"
#include "support/affine_program.h"
#include "support/random_program.h"

namespace rushlight::test {
namespace {

using namespace ir;

/// A CPU whose buffers end at an unreadable page, or as near to it as their alignment allows.
class FencedCpu final : public runtime::Backend {
 public:
  FencedCpu(compiler::cpu::Level level, int64_t alignment)
      : cpu_(backends::cpu::make_backend(level)), alignment_(alignment) {}

  void* reserve(size_t bytes) override {
    constexpr int64_t kPage = 4096;
    const int64_t size = round_up(static_cast<int64_t>(bytes), alignment_);
    char* end = pages_.emplace_back(round_up(size, kPage) + kPage).data() + round_up(size, kPage);
    mprotect(end, kPage, PROT_NONE);
    return end - size;
  }
  void release(void* /*memory*/, size_t /*bytes*/) noexcept override {}

  const runtime::Chip& chip() const override { return cpu_->chip(); }
  void copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer) override {
    cpu_->copy(to, from, bytes, transfer);
  }
  void synchronize() override {}
  std::unique_ptr<runtime::Executable> load(const Function& function) override {
    return cpu_->load(function);
  }

 private:
  std::unique_ptr<runtime::Backend> cpu_;
  int64_t alignment_;
  std::vector<backends::cpu::Pages> pages_;
};

struct Case {
  std::string_view family;
  Program program;
  int64_t alignment = 1;  ///< What the kernel is promised of its buffers.
};

/// Kernels that lack some features go deeper into the others.
Features random_features(Random& random, bool is_gpu) {
  Features features{.steps = random.pick({1, 2, 3, 5, 8, 16}),
                    .max_elements = random.pick({16, 64, 256, 256, 1024}),
                    .ragged_shapes = random.one_in(2) && !is_gpu};
  for (bool* feature :
       {&features.narrow_floats, &features.math, &features.rearranging, &features.blocks,
        &features.atomics, &features.barriers, &features.reductions, &features.scans,
        &features.dots, &features.control_flow, &features.asserts}) {
    *feature = !random.one_in(3);
  }
  return features;
}

Case make_case(Random& random, bool is_gpu) {
  const uint64_t seed = random.next();
  switch (random.below(10)) {
    case 0: return {"affine", affine_program(seed)};
    case 1: return {"matrix", matrix_program(seed), 16};
    case 2:
    case 3:
    case 4: return {"index", index_program(seed), 16};
    default: return {"general", random_program(seed, random_features(random, is_gpu))};
  }
}

compiler::cpu::Level random_level(Random& random) {
  std::vector<compiler::cpu::Level> levels;
  for (const compiler::cpu::Target& target : compiler::cpu::kTargets) {
    if (compiler::cpu::target(backends::cpu::chosen_level()).has(target.level))
      levels.push_back(target.level);
  }
  return random.pick_from(levels);
}

/// The line that answers the seed.
std::string run_case(uint64_t seed) {
  Random random(seed);
  const bool is_gpu = random.one_in(2);
  const Case made = make_case(random, is_gpu);
  std::unique_ptr<runtime::Backend> backend;
  if (is_gpu) {
    backend = simulator::make_simulator(random.pick({80, 90}), seed);
  } else {
    backend = std::make_unique<FencedCpu>(random_level(random), made.alignment);
  }
  const std::string place = backend->chip().architecture;
  std::cerr << format("{} on {}\n{}", made.family, place, print(made.program.function));
  try {
    const testing::AssertionResult result =
        matches_interpreter(made.program, run_on(*backend, made.program));
    if (result) return format("pass\tagree, on {}\tagree, of the kind {}", place, made.family);
    const std::string_view message = result.message();
    std::cerr << message.substr(0, message.find('\n')) << '\n';
  } catch (const OutOfSharedMemory&) {
    return "pass\trefused for lack of shared memory";
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
  }
  return "fail\ta failed check";
}

}  // namespace
}  // namespace rushlight::test

int main(int count, char** arguments) {
  using namespace rushlight;
  if (count > 1) {
    test::Random random(0);
    for (int left = std::stoi(arguments[1]); left > 0; --left) {
      std::cout << ir::print(test::make_case(random, true).program.function) << '\n';
    }
    return 0;
  }
  setenv("RUSHLIGHT_CACHE_LIMIT_MB", "0", 1);
  std::cout << "ready\n" << std::flush;
  for (uint64_t seed = 0; std::cin >> seed;)
    std::cout << test::run_case(seed) << '\n' << std::flush;
}
