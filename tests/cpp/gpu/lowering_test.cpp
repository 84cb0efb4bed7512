// What the lowering promises beyond right answers: wide accesses, and no needless trips through
// shared memory.

#include <set>

#include "gpu/kernels.h"
#include "rushlight/compiler/simt/layout.h"
#include "support/raises.h"

namespace rushlight::test {
namespace {

namespace simt = compiler::simt;
using ir::f32;
using simt::Op;

int count(const simt::Region& region, Op op) {
  int found = 0;
  walk(region, [&](const simt::Instruction& instruction) {
    found += static_cast<int>(instruction.op == op);
  });
  return found;
}

const simt::Region& loop_body(const simt::Program& program) {
  const simt::Region* body = &program.body;
  walk(program.body, [&](const simt::Instruction& instruction) {
    if (instruction.op == Op::For) body = instruction.regions.data();
  });
  return *body;
}

std::set<int64_t> load_widths(const Program& program) {
  const simt::Program lowered = simt::lower(program.function, kHopper);
  std::set<int64_t> widths;
  walk(lowered.body, [&](const simt::Instruction& instruction) {
    if (instruction.op == Op::LoadGlobal) widths.insert(lowered.bytes(instruction.results));
  });
  return widths;
}

TEST(Lowering, LoadsAreAsWideAsAlignmentAllows) {
  for (const bool transposing : {false, true}) {
    EXPECT_EQ(load_widths(block_copy(bf16, bf16, {64, 64}, transposing, true)),
              std::set<int64_t>{16});
    EXPECT_EQ(load_widths(block_copy(bf16, bf16, {64, 64}, transposing, false)),
              std::set<int64_t>{2});
  }
  EXPECT_EQ(load_widths(pointer_sum(f32, 2000, 16)), std::set<int64_t>{16});
  // As a block access, it may read on to the end of an aligned vector.
  EXPECT_EQ(load_widths(pointer_sum(f32, 2002, 2)), std::set<int64_t>{16});
}

TEST(Lowering, ElementwiseKernelsUseNoSharedMemory) {
  EXPECT_EQ(
      simt::lower(block_copy(bf16, f32, {1, 1024}, false, true).function, kHopper).shared_bytes, 0);
  EXPECT_EQ(simt::lower(pointer_sum(f32, 2001, 1).function, kHopper).shared_bytes, 0);
}

TEST(Lowering, AttentionKeepsItsScoresInRegisters) {
  for (const auto& [target, op] :
       {std::pair{kAmpere, Op::Mma}, {kHopperWithoutMaps, Op::GroupMma}}) {
    const simt::Program program = simt::lower(attention(bf16, 128, 64, 128, 8).function, target);
    const simt::Region& body = loop_body(program);
    EXPECT_GT(count(body, op), 0);
    EXPECT_GT(count(body, Op::CopyAsync), 0);
    EXPECT_EQ(
        count(body, Op::StoreShared) + count(body, Op::LoadShared) + count(body, Op::LoadGlobal),
        0);
  }
}

TEST(Lowering, TheCopyEngineMovesBlocksWhereverTheyStart) {
  for (const Addressing addressing : {Addressing::Blocks, Addressing::Remainders}) {
    const simt::Program program =
        simt::lower(blockwise_products(addressing, 8, 3).function, kHopper);
    EXPECT_EQ(count(program.body, Op::LoadBox), 3);
    EXPECT_GT(count(program.body, Op::StoreBox), 0);
    EXPECT_EQ(count(program.body, Op::CopyAsync) + count(program.body, Op::LoadGlobal) +
                  count(program.body, Op::StoreGlobal),
              0);
    EXPECT_EQ(count(loop_body(program), Op::Barrier), 0);
  }
}

TEST(Lowering, OnlyProgramsThatShareLoadsRunInPairs) {
  EXPECT_TRUE(simt::lower(paired_products(4, false).function, kHopper).paired);
  EXPECT_FALSE(simt::lower(product({}).function, kHopper).paired);
}

TEST(Lowering, DotsSideBySideAreOneInstructionWhereTheirSwizzlesAgree) {
  const auto instructions = [](int64_t rows, IntList widths, bool by_columns) {
    const Program program = products_side_by_side(rows, widths, by_columns);
    return count(simt::lower(program.function, kHopper).body, Op::GroupMma);
  };
  EXPECT_EQ(instructions(128, {128, 64, 32, 16}, true), 1);
  EXPECT_EQ(instructions(128, {128, 64, 32}, false), 2);
  EXPECT_EQ(instructions(256, {64, 16}, true), 2);
  EXPECT_EQ(instructions(64, {64, 64, 32}, true), 2);
}

TEST(Lowering, AStoreGoesOutInPiecesRatherThanShortenThePipeline) {
  for (const bool transposed : {false, true}) {
    const simt::Program program = simt::lower(large_stores(bf16, transposed).function, kHopper);
    EXPECT_EQ(count(program.body, Op::CommitBoxes), 4);
    EXPECT_EQ(count(program.body, Op::InitPhases), 2 * 4);
  }
}

TEST(Lowering, GatheredAndWrappedRowsAreCopiedAheadInWholeVectors) {
  for (const Addressing addressing : {Addressing::Gathered, Addressing::Wrapped}) {
    const simt::Program program =
        simt::lower(blockwise_products(addressing, 4, 3).function, kAmpere);
    EXPECT_EQ(count(loop_body(program), Op::CopyAsync), 2 * 64 * 32 * 2 / 16 / 128);
    EXPECT_EQ(count(loop_body(program), Op::StoreShared), 0);
  }
}

TEST(Lowering, APipelineShrinksToFitAndLendsItsMemoryToTheEpilogue) {
  constexpr int64_t kStageBytes = (128 + 256) * 64 * 2;
  const Program program = product({.m = 128, .n = 256, .k = 64, .warps = 8, .stages = 4});
  EXPECT_EQ(simt::lower(program.function, kHopper).shared_bytes / 1024, 4 * kStageBytes / 1024);
  EXPECT_EQ(simt::lower(program.function, kAmpere).shared_bytes, 3 * kStageBytes);
  EXPECT_TRUE(raises(RuntimeError, "bytes of shared memory",
                     [&] { (void)simt::lower(program.function, {80, 1024}); }));
}

TEST(Lowering, RefusesSizesThatAreNotPowersOfTwo) {
  EXPECT_TRUE(raises(ValueError, "power of two", [] {
    (void)simt::lower(block_copy(f32, f32, {3, 16}, false, true).function, kHopper);
  }));
}

TEST(Layouts, NoExchangeHasBankConflicts) {
  Random random(5);
  constexpr simt::Bits kAll = (1 << 11) - 1;
  const auto random_layout = [&] {
    simt::Layout layout;
    for (int t = 0; t < 7; ++t)
      layout.threads[t] = random.pick_from(simt::each_bit(kAll & ~layout.covered()));
    return layout;
  };
  for (int round = 0; round < 300; ++round) {
    const int64_t bytes = random.pick({4, 8});
    const simt::Layout from = random_layout();
    const simt::Layout to = random_layout();
    const simt::SharedLayout shared = simt::SharedLayout::between(from, to, kAll, bytes);
    std::set<simt::Bits> offsets;
    for (simt::Bits index = 0; index <= kAll; ++index) offsets.insert(shared.offsets(index));
    ASSERT_EQ(offsets.size(), kAll + 1);
    ASSERT_LT(*offsets.rbegin(), shared.bytes());

    // Memory serves as many lanes together as fill its 128 bytes of banks.
    const int64_t width =
        std::min<int64_t>(bytes << std::popcount(kAll & ~from.covered() & ~to.covered()), 16);
    for (const simt::Layout& layout : {from, to}) {
      std::set<int64_t> banks;
      for (simt::Bits lane = 0; lane < 128 / width; ++lane) {
        banks.insert(shared.offsets(simt::BitMap{List<simt::Bits>(layout.threads)}(lane)) % 128 /
                     width);
      }
      EXPECT_EQ(banks.size(), 128 / width);
    }
  }
}

}  // namespace
}  // namespace rushlight::test
