// The same programs go to the simulator as two chips, to a real GPU if there is one, and to
// NVIDIA's assembler if it is installed.

#include <cstdio>
#include <cstdlib>

#include "gpu/kernels.h"
#include "rushlight/backends/cuda/ptx.h"
#include "rushlight/backends/simulator/simulator.h"
#include "rushlight/base/environment.h"
#include "support/affine_program.h"
#include "support/random_program.h"

namespace rushlight::test {
namespace {

using namespace ir;

enum class Runner : uint8_t { Simulator80, Simulator90, Device, Assembler80, Assembler90 };

class Programs : public testing::TestWithParam<Runner> {
 protected:
  void SetUp() override {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (assembling() && std::system("ptxas --version >/dev/null 2>&1") != 0)
      GTEST_SKIP() << "ptxas is not installed";
    if (GetParam() == Runner::Device && runtime::device_count(DeviceType::CUDA) == 0)
      GTEST_SKIP() << "there is no GPU";
  }

  static bool assembling() { return GetParam() >= Runner::Assembler80; }
  static compiler::simt::Target target() {
    return GetParam() == Runner::Simulator80 || GetParam() == Runner::Assembler80 ? kAmpere
                                                                                  : kHopper;
  }

  void check(const Program& program, bool always_assemble = false) {
    ++checked_;
    if (assembling()) {
      // The assembler is slow, so it gets a sample.
      if (always_assemble || checked_ % 7 == 1 || environment("RUSHLIGHT_TEST_PROGRAMS"))
        assemble(program);
    } else if (GetParam() == Runner::Device) {
      EXPECT_TRUE(matches_interpreter(program, runtime::backend({DeviceType::CUDA, 0})));
    } else {
      EXPECT_TRUE(matches_interpreter(program,
                                      *simulator::make_simulator(target().architecture, checked_)));
    }
  }

 private:
  static void assemble(const Program& program) {
    const int32_t architecture = target().architecture;
    const std::string ptx =
        cuda::to_ptx(compiler::simt::lower(program.function, target()), architecture);
    const std::string command =
        format("ptxas -arch=sm_{}{} -o /dev/null -", architecture, architecture == 90 ? "a" : "");
    FILE* assembler = popen(command.c_str(), "w");
    ASSERT_NE(assembler, nullptr);
    std::fwrite(ptx.data(), 1, ptx.size(), assembler);
    EXPECT_EQ(pclose(assembler), 0) << ptx;
  }

  uint64_t checked_ = 0;
};

TEST_P(Programs, Random) {
  const int64_t count = environment_count("RUSHLIGHT_TEST_PROGRAMS").value_or(150);
  const int64_t first = GTEST_FLAG_GET(random_seed);
  for (int64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Program program = random_program(seed, {.max_elements = seed % 5 == 0 ? 2048 : 256});
    program.function.options.warps = 1 << (seed % 4);
    check(program);
  }
}

TEST_P(Programs, Affine) {
  const int64_t count = environment_count("FUZZ_COUNT").value_or(assembling() ? 4 : 40);
  for (int64_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    check(affine_program(seed));
  }
}

TEST_P(Programs, EachOpcodeAndConversionOfEachType) {
  constexpr int64_t kCount = 128;
  constexpr auto kRealTypes = static_cast<size_t>(DType::Complex32);
  for (size_t type = 0; type < kRealTypes; ++type) {
    const auto dtype = static_cast<DType>(type);
    SCOPED_TRACE(to_string(dtype));
    Sketch sketch;
    const Tiles x{sketch.odd_values(dtype, kCount), sketch.odd_values(dtype, kCount),
                  sketch.odd_values(dtype, kCount)};
    const auto keep = [&](const Tile& result) {
      store(sketch.buffer(result.dtype(), kCount) + arange(kCount), result);
    };
    for (auto opcode = Opcode::Neg; opcode <= Opcode::Fma;
         opcode = static_cast<Opcode>(static_cast<int>(opcode) + 1)) {
      if (evaluator(opcode, dtype, dtype) == nullptr) continue;
      const std::vector<Operand> operands(x.begin(), x.begin() + (opcode <= Opcode::Round ? 1 : 2) +
                                                         static_cast<int>(opcode == Opcode::Fma));
      const Tile result = elementwise(opcode, operands);
      // Adding 0 hides which zero a Min or Max chose.
      keep(is_float(dtype) && opcode >= Opcode::Min && opcode <= Opcode::MaxNum ? result + 0
                                                                                : result);
    }
    for (size_t to = 0; to < kRealTypes; ++to) keep(x[0].to(static_cast<DType>(to)));
    check(sketch.finish(), true);
  }
}

TEST_P(Programs, ProductsOfEachTypeAndOrder) {
  for (const DType dtype : {bf16, f16, f32, f64, DType::Int8, DType::Float8E4M3FN}) {
    for (int order = 0; order < 4; ++order) {
      SCOPED_TRACE(format("{} {}", dtype, order));
      check(product({.dtype = dtype,
                     .n = 32,
                     .a_by_columns = (order & 1) != 0,
                     .b_by_columns = (order & 2) != 0}));
    }
  }
  for (const bool by_columns : {false, true}) {
    check(product({.dtype = f32,
                   .a_by_columns = by_columns,
                   .b_by_columns = !by_columns,
                   .precision = DotPrecision::Tf32}));
  }
}

TEST_P(Programs, ProductsAlongKOfEachType) {
  for (const DType dtype : {f32, DType::Int8, DType::Float8E4M3FN, DType::Float8E5M2}) {
    for (const bool b_by_columns : {false, true}) {
      SCOPED_TRACE(format("{} {}", dtype, b_by_columns));
      check(product({.dtype = dtype,
                     .k = 64,
                     .b_by_columns = b_by_columns,
                     .precision = DotPrecision::Tf32}),
            b_by_columns);
    }
  }
}

TEST_P(Programs, ProductsOfOneBlockAfterAnother) {
  for (int addressing = 0; addressing <= static_cast<int>(Addressing::Wrapped); ++addressing) {
    for (const auto& [warps, stages] : {std::pair{4, 2}, {8, 3}, {2, 4}}) {
      SCOPED_TRACE(format("{} {}", addressing, warps));
      check(blockwise_products(static_cast<Addressing>(addressing), warps, stages));
    }
  }
}

TEST_P(Programs, ProductsInPairsAndWithOneLeftOver) {
  for (const int64_t programs : {4, 3}) {
    for (const bool by_columns : {false, true}) check(paired_products(programs, by_columns));
  }
}

TEST_P(Programs, DivisionsByWhatALoopDoesNotChange) {
  for (const DType dtype : {i32, u32}) {
    Sketch sketch;
    const Tile dividends = sketch.odd_values(dtype, 64).unsqueeze(1);
    const Tile divisors = sketch.odd_values(dtype, 64);
    const Tile out = sketch.buffer(dtype, 3 * 2 * 4096) + arange(4096).reshape({64, 64});
    for (const Tile round : steps(sketch.number(3))) {
      const Tile moved = dividends + round.to(dtype);
      store(out + round * 8192, moved / divisors);
      store(out + round * 8192 + 4096, moved % divisors);
    }
    check(sketch.finish(), true);
  }
}

TEST_P(Programs, ProductsSideBySide) {
  for (const bool by_columns : {false, true}) {
    check(products_side_by_side(128, {64, 64, 32, 16}, by_columns));
    check(products_side_by_side(256, {64, 16}, by_columns));
    check(products_side_by_side(64, {64, 64, 32}, by_columns));
  }
}

TEST_P(Programs, StoresInPieces) {
  for (const DType dtype : {bf16, f32}) {
    for (const bool transposed : {false, true}) check(large_stores(dtype, transposed));
  }
}

TEST_P(Programs, TilesThatOutgrowTheRegisters) {
  check(product({.m = 256, .n = 256, .k = 16, .warps = 16, .stages = 2}), true);
  check(product({.m = 64, .n = 256, .k = 32, .stages = 2}), true);
  check(attention(bf16, 64, 32, 256, 4), true);
}

TEST_P(Programs, ProductsOfManyShapes) {
  Random random(3);
  for (int i = 0; i < 40 && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    check(product({.dtype = random.pick({bf16, bf16, f16, f32}),
                   .m = random.pick({1, 4, 16, 32, 64, 64, 128}),
                   .n = random.pick({2, 8, 16, 32, 64, 128}),
                   .k = random.pick({4, 16, 32, 64}),
                   .warps = random.pick({1, 2, 4, 4, 8}),
                   .stages = random.pick({1, 2, 3, 4}),
                   .a_by_columns = random.one_in(2),
                   .b_by_columns = random.one_in(2),
                   .aligned = !random.one_in(4)}));
  }
}

TEST_P(Programs, LargeProducts) {
  check(product({.m = 128, .n = 256, .k = 64, .warps = 8, .stages = 4}));
  check(product({.m = 64, .n = 128, .k = 128, .warps = 8, .a_by_columns = true}));
  check(product({.m = 128, .n = 128, .k = 128, .stages = 2, .b_by_columns = true}));
  check(product({.dtype = f32, .m = 128, .n = 128, .k = 32, .warps = 8, .stages = 2}));
}

TEST_P(Programs, Attention) {
  check(attention(bf16, 128, 64, 128, 8));
  check(attention(bf16, 128, 64, 64, 8, 3));
  check(attention(f16, 128, 32, 32, 8, 4));
  check(attention(f16, 64, 64, 64, 4));
  check(attention(bf16, 16, 32, 32, 4));
  check(attention(f32, 64, 32, 32, 4));
}

TEST_P(Programs, ChainedDotsWithMoreOrNoRounds) {
  for (const int64_t rounds : {0, 1, 5}) {
    for (const bool across_warps : {false, true}) {
      Sketch sketch({.warps = 8, .stages = 3});
      const Tile left = sketch.matrix(bf16, 128, 32).load({0, 0}, {128, 32});
      const Array right = sketch.matrix(bf16, 160, 32);
      Var sums = zeros({128, 32}, f32);
      for (const Tile row : steps(sketch.number(32 * rounds), 32)) {
        const Tile block = right.load({row, 0}, {32, 32});
        Tile scores = dot(left, block.transposed(), zeros({128, 32}, f32));
        if (across_warps) scores = scores - max(scores, 0).unsqueeze(0);
        sums = dot(scores.to(bf16), block, sums);
      }
      sketch.matrix(f32, 128, 32).store({0, 0}, sums);
      check(sketch.finish());
    }
  }
}

TEST_P(Programs, DotsThatOverlapOtherWork) {
  Sketch sketch;
  const auto operand = [&] { return sketch.matrix(bf16, 64, 64).load({0, 0}, {64, 64}); };
  const Tile zero = zeros({64, 64}, f32);
  const Tile first = dot(operand(), operand(), zero);
  const Tile second = dot(operand(), operand().transposed(), zero);
  // Goes through shared memory, which the second dot is still reading.
  Var mixed = first + first.transposed();
  when(program_id(0) == 1, [&] { mixed = mixed * 2; });
  sketch.matrix(f32, 128, 64).store({program_id(0) * 64, 0}, mixed - second);
  check(sketch.finish({2}));
}

TEST_P(Programs, PowersOfTwoWithAndWithoutDenormals) {
  Sketch sketch;
  const Tile x = (arange(256) - sketch.number(160)).to(f32);
  const Tile out = sketch.buffer(f32, 512) + arange(256);
  store(out, exp2(x));
  store(out + 256, where(x < -126, 0, exp2(x)));
  Program program = sketch.finish();
  program.arguments[1].ulps = 2;  // The bound that PTX gives.
  check(program);
}

TEST_P(Programs, BlockCopies) {
  for (const auto& [from, to] : {std::pair{f32, f32},
                                 {bf16, f32},
                                 {f32, f16},
                                 {i64, i1},
                                 {DType::UInt8, DType::UInt8},
                                 {f64, f64}}) {
    for (const Shape& block : {Shape{1, 1024}, Shape{64, 64}, Shape{4, 16}}) {
      for (int variant = 0; variant < 4; ++variant) {
        SCOPED_TRACE(format("{} {} {} {}", from, to, block, variant));
        check(block_copy(from, to, block, (variant & 1) != 0, (variant & 2) != 0));
      }
    }
  }
  check(block_copy(f32, f32, {128, 128}, true, true, 32));
}

TEST_P(Programs, PointerTiles) {
  for (const DType dtype : {f32, bf16, DType::Int8, i64}) {
    check(pointer_sum(dtype, 2000, 16));
    check(pointer_sum(dtype, 2002, 2));
    check(pointer_sum(dtype, 2001, 1));
  }
}

TEST_P(Programs, ReductionsAndScans) {
  for (const Shape& shape : {Shape{1, 2048}, Shape{32, 64}, Shape{256, 4}, Shape{2, 8}}) {
    for (const int32_t warps : {1, 8}) {
      for (const int64_t axis : {0, 1}) check(reduce_and_scan(shape, axis, warps));
    }
  }
}

TEST_P(Programs, GridsBeyondTheHardwareLimit) {
  constexpr int64_t kLong = 66000;
  for (const int axis : {1, 2}) {
    Sketch sketch({.warps = 1});
    store(sketch.buffer(i32, kLong) + program_id(axis), num_programs(axis) - program_id(axis));
    check(sketch.finish({1, axis == 1 ? kLong : 1, axis == 2 ? kLong : 1}));
  }
}

TEST_P(Programs, AFailedAssertionLeavesTheDeviceUsable) {
  for (const int64_t bad : {700, -1, 3}) {
    Sketch sketch;
    const Tile index = arange(1024);
    ir::check(index >= 0, ValueError, "never");
    ir::check(index != sketch.number(bad), IndexError, "index {} is twice {}", {2 * index, index});
    store(sketch.buffer(i32, 1024) + index, index);
    check(sketch.finish({3}));
  }
}

std::string name_of(const testing::TestParamInfo<Runner>& runner) {
  return std::array{"Simulator80", "Simulator90", "Device", "Assembler80",
                    "Assembler90"}[runner.index];
}

INSTANTIATE_TEST_SUITE_P(Gpu, Programs,
                         testing::Values(Runner::Simulator80, Runner::Simulator90, Runner::Device,
                                         Runner::Assembler80, Runner::Assembler90),
                         name_of);

}  // namespace
}  // namespace rushlight::test
