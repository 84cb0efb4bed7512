// Random programs go through each form that a plug-in can ask for, and must match the interpreter.

#include <cstdlib>
#include <cstring>
#include <deque>

#include "rushlight/backends/plugin/forms.h"
#include "rushlight/backends/plugin/library.h"
#include "rushlight/backends/simulator/simulator.h"
#include "rushlight/base/environment.h"
#include "rushlight/interop/plugins.h"
#include "rushlight/ir/attribute_names.h"
#include "rushlight/ir/interpreter.h"
#include "rushlight/ir/parser.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"
#include "support/affine_program.h"
#include "support/random_program.h"
#include "support/scoped_variable.h"

namespace rushlight::test {
namespace {

using ir::Opcode;
namespace simt = compiler::simt;

/// Reads a RushlightKernel back into tile IR.
class Reader {
 public:
  explicit Reader(const RushlightKernel& kernel) : function{.name = kernel.name} {
    for (const RushlightType& type : List<RushlightType>(kernel.types, kernel.value_count)) {
      int dtype = 0;
      while (kDTypes[dtype].ir_name != type.element) ++dtype;
      function.add_value(
          {static_cast<DType>(dtype), type.is_pointer != 0, IntList(type.shape, type.rank)});
    }
    function.body = read(kernel.body);
  }

  ir::Function function;

 private:
  static ir::Values read(const RushlightValues& values) {
    ir::Values result;
    for (int32_t i = 0; i < values.count; ++i) result.push_back({values.ids[i]});
    return result;
  }

  ir::Region read(const RushlightRegion& listed) {
    ir::Region region{read(listed.arguments), {}, read(listed.yields)};
    for (const auto& step : List<RushlightInstruction>(listed.instructions, listed.count)) {
      if (step.op == std::string_view("fence")) continue;
      int opcode = 0;
      while (opcode < ir::kOpcodeCount && name(static_cast<Opcode>(opcode)) != step.op) ++opcode;
      if (opcode == ir::kOpcodeCount) fail("unknown op {}", std::string_view(step.op));
      ir::Instruction op{static_cast<Opcode>(opcode), read(step.results), read(step.operands)};
      for (int64_t kind = 0; !ir::attribute_name(op.opcode, kind).empty(); ++kind) {
        if (ir::attribute_name(op.opcode, kind) == step.kind) op.attributes.push_back(kind);
      }
      op.attributes.append(IntList(step.attributes, step.attribute_count));
      for (int32_t i = 0; i < step.region_count; ++i) op.regions.push_back(read(step.regions[i]));
      if (op.opcode >= Opcode::Load && op.opcode <= Opcode::Atomic &&
          !function.type(op.operands[0]).pointer) {
        const ir::Value pointer = function.add_value({function.type(op.operands[2]).element, true});
        region.body.push_back(
            {Opcode::Bitcast, {pointer}, {std::exchange(op.operands[0], pointer)}});
      }
      region.body.push_back(std::move(op));
    }
    return region;
  }
};

/// Device 0 takes tiles, and device 1 threads. Both have the host's memory, and interpret.
constexpr RushlightBackend kInterpreter{
    .version = RUSHLIGHT_BACKEND_VERSION,
    .count = [](int32_t* count) -> RushlightError {
      *count = 2;
      return nullptr;
    },
    .open = [](int32_t index, RushlightDeviceInfo* info, void**) -> RushlightError {
      *info = {
          "interpreter", "none", "", index == 0 ? RUSHLIGHT_TILES : RUSHLIGHT_THREADS, 1, 1, 3};
      return nullptr;
    },
    .allocate = [](void*, size_t bytes, void** address) -> RushlightError {
      *address = std::aligned_alloc(256, round_up(static_cast<int64_t>(bytes), 256));
      return nullptr;
    },
    .release = [](void*, void* address) { std::free(address); },
    .copy = [](void*, void*, void* to, const void* from, size_t bytes, int32_t) -> RushlightError {
      std::memcpy(to, from, bytes);
      return nullptr;
    },
    .synchronize = [](void*, void*) -> RushlightError { return nullptr; },
    .compile = [](void*, const RushlightKernel* kernel, void (*write)(void*, const void*, size_t),
                  void* sink) -> RushlightError {
      const ir::Function function = Reader(*kernel).function;
      ir::verify(function);
      EXPECT_TRUE(ir::assertions(function).empty());
      const std::string text = ir::print(function);
      write(sink, text.data(), text.size());
      return nullptr;
    },
    .load = [](void*, const void* binary, size_t bytes, void** kernel) -> RushlightError {
      static std::deque<ir::Function> loaded;
      *kernel = &loaded.emplace_back(ir::parse({static_cast<const char*>(binary), bytes}));
      return nullptr;
    },
    .launch = [](void*, void*, void* kernel, const int64_t* grid, int32_t,
                 const uint64_t* arguments, int32_t count) -> RushlightError {
      const auto& function = *static_cast<const ir::Function*>(kernel);
      if (count != std::ssize(function.body.arguments)) return "the number of arguments is wrong";
      ir::interpret(function, {grid[0], grid[1], grid[2]}, arguments);
      return nullptr;
    }};

runtime::Backend& interpreter(int8_t index) {
  static const DeviceType type = add_plugin("interpreter", &kInterpreter);
  return runtime::backend({type, index});
}

void each_program(int64_t usual_count, bool ragged,
                  FunctionRef<void(const Program&, int64_t seed)> check) {
  const ScopedVariable no_cache("RUSHLIGHT_CACHE_LIMIT_MB", "0");
  const int64_t count = environment_count("RUSHLIGHT_TEST_PROGRAMS").value_or(usual_count);
  const int64_t first = GTEST_FLAG_GET(random_seed);
  for (int64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Program program = seed % 8 == 7
                          ? affine_program(seed)
                          : random_program(seed, {.max_elements = seed % 5 == 0 ? 1024 : 128,
                                                  .ragged_shapes = ragged && seed % 2 == 0});
    program.function.options.warps = 1 << (seed % 3);
    check(program, seed);
  }
}

TEST(Forms, Tiles) {
  each_program(40, true, [](const Program& program, int64_t) {
    EXPECT_TRUE(matches_interpreter(program, interpreter(0)));
  });
}

TEST(Forms, OneThreadForEachProgram) {
  each_program(100, true, [](const Program& program, int64_t) {
    EXPECT_TRUE(matches_interpreter(program, interpreter(1)));
  });
}

/// Lowers for groups, and has the simulator run that, which finds races too.
class Groups final : public runtime::Backend {
 public:
  Groups(int32_t warp_size, uint64_t seed)
      : info_{.group_size = 64, .warp_size = warp_size, .shared_bytes = 160 << 10},
        simulator_(simulator::make_simulator(80, seed)) {}

  const runtime::Chip& chip() const override { return simulator_->chip(); }
  void* reserve(size_t bytes) override { return simulator_->reserve(bytes); }
  void release(void* memory, size_t bytes) noexcept override { simulator_->release(memory, bytes); }
  void copy(void* to, const void* from, size_t bytes, runtime::Transfer transfer) override {
    simulator_->copy(to, from, bytes, transfer);
  }
  void synchronize() override { simulator_->synchronize(); }

  std::unique_ptr<runtime::Executable> load(const ir::Function& function) override {
    plugin::Listing listing(function.name);
    // This raises for an instruction that the form lacks.
    EXPECT_LE(plugin::lower(listing, function, info_).kernel.threads, info_.group_size);
    simt::Program program = plugin::lower_for_groups(function, info_);
    simt::walk(program.body, [&](const simt::Instruction& instruction) {
      if (instruction.op == simt::Op::Shuffle)
        EXPECT_LT(instruction.attributes[0], info_.warp_size);
    });
    return simulator_->load(std::move(program));
  }

 private:
  RushlightDeviceInfo info_;
  std::unique_ptr<simulator::Simulator> simulator_;
};

TEST(Forms, GroupsOfEachWarpSize) {
  each_program(60, false, [](const Program& program, int64_t seed) {
    constexpr int32_t kWarpSizes[] = {1, 4, 1, 32, 64, 1, 16};
    Groups groups(kWarpSizes[seed % 7], seed);
    EXPECT_TRUE(matches_interpreter(program, groups));
  });
}

TEST(Forms, GivenPlugin) {
  const auto path = environment("RUSHLIGHT_TEST_PLUGIN");
  if (!path) GTEST_SKIP() << "RUSHLIGHT_TEST_PLUGIN names no library";
  runtime::Backend& backend =
      runtime::backend({add_plugin("given", plugin::open_library(*path)), 0});
  each_program(20, !backend.chip().simt, [&](const Program& program, int64_t) {
    EXPECT_TRUE(matches_interpreter(program, backend));
  });
}

}  // namespace
}  // namespace rushlight::test
