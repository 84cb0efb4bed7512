// The simulator must notice the faults that it exists to catch.

#include "rushlight/backends/simulator/simulator.h"

#include "gpu/kernels.h"
#include "rushlight/compiler/simt/emitter.h"

namespace rushlight::test {
namespace {

namespace simt = compiler::simt;
using simt::Op;

/// What the simulator says of `lowered`, run with the arguments of `program`.
std::string complaint(const Program& program, simt::Program lowered) {
  const auto device = simulator::make_simulator();
  std::vector<ir::Slot> slots;
  std::vector<std::shared_ptr<void>> memory;
  for (const Argument& argument : program.arguments) {
    const size_t size = argument.bytes.size();
    memory.emplace_back(device->reserve(size),
                        [&device, size](void* data) { device->release(data, size); });
    device->copy(memory.back().get(), argument.bytes.data(), size, runtime::Transfer::HostToDevice);
    slots.push_back(size > 0 ? reinterpret_cast<ir::Slot>(memory.back().get()) : argument.scalar);
  }
  try {
    device->load(std::move(lowered))->launch(program.grid, slots.data());
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string complaint(const Program& program) {
  return complaint(program, simt::lower(program.function, kHopper));
}

/// Of two warps that run what `body` emits, with 256 bytes of shared memory.
std::string complaint(FunctionRef<void(simt::Emitter&)> body) {
  simt::Emitter emit("edited", 2);
  body(emit);
  simt::Program program = emit.finish();
  program.shared_bytes = 256;
  return complaint({}, std::move(program));
}

/// Removes the instruction of kind `op` that has `skip` others before it, if there is one.
bool remove(simt::Region& region, Op op, int& skip) {
  for (auto at = region.body.begin(); at != region.body.end(); ++at) {
    if (at->op == op && skip-- == 0) {
      region.body.erase(at);
      return true;
    }
    for (simt::Region& inner : at->regions) {
      if (remove(inner, op, skip)) return true;
    }
  }
  return false;
}

testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << "the complaint is '" << text << "'";
}

TEST(Simulator, NoticesAMissingBarrierOrWait) {
  const std::vector<std::tuple<Program, Op, int>> cases{
      {block_copy(ir::f32, ir::f32, {64, 64}, true, true), Op::Barrier, 1},
      {reduce_and_scan({1, 2048}, 1, 8), Op::Barrier, 3},
      {product({.stages = 1}), Op::Barrier, 2},
      {product({.dtype = ir::f32}), Op::Barrier, 1},
      {product({.stages = 4}), Op::Barrier, 1},
      {product({}), Op::WaitCopies, 1},
  };
  for (const auto& [program, op, count] : cases) {
    ASSERT_EQ(complaint(program), "");
    for (int i = 0; i < count; ++i) {
      simt::Program lowered = simt::lower(program.function, kHopperWithoutMaps);
      int skip = i;
      ASSERT_TRUE(remove(lowered.body, op, skip));
      EXPECT_TRUE(mentions(complaint(program, lowered), "shared memory")) << i << " of\n"
                                                                          << to_string(lowered);
    }
  }
}

TEST(Simulator, NoticesAFaultInAFeed) {
  const Program program = blockwise_products(Addressing::Blocks, 4, 2);
  ASSERT_EQ(complaint(program), "");
  const std::vector<std::tuple<Op, int, std::string_view>> cases{
      {Op::WaitPhase, 0, "stopped kernel"},  // The feeder's, for an empty slot.
      {Op::WaitPhase, 2, "shared memory"},   // The others', for a full one.
      {Op::WaitGroupMma, 0, "which is in use"},  {Op::Arrive, 2, "never ends"},
      {Op::WaitBoxes, 0, "asynchronous access"},
  };
  for (auto [op, skip, words] : cases) {
    simt::Program lowered = simt::lower(program.function, kHopper);
    ASSERT_TRUE(remove(lowered.body, op, skip));
    EXPECT_TRUE(mentions(complaint(program, lowered), words));
  }
}

TEST(Simulator, NoticesAMissingFence) {
  // The first fence of a kernel with a feeder follows the making of its barriers.
  const std::vector<std::tuple<Program, simt::Target, int, std::string_view>> cases{
      {product({.m = 16, .k = 64}), kHopper, 1, "readers have not fenced"},
      {product({.stages = 1}), kHopperWithoutMaps, 0, "has not fenced its write"},
  };
  for (auto [program, target, skip, words] : cases) {
    simt::Program lowered = simt::lower(program.function, target);
    ASSERT_EQ(complaint(program, lowered), "");
    ASSERT_TRUE(remove(lowered.body, Op::Fence, skip));
    EXPECT_TRUE(mentions(complaint(program, lowered), words));
  }
}

TEST(Simulator, NoticesAReadOfUnwrittenSharedMemory) {
  EXPECT_TRUE(mentions(
      complaint([](simt::Emitter& emit) {
        const ir::Value word = emit.append(Op::LoadShared, {simt::kU32}, {emit.u32(0)}, {0})[0];
        emit.append(Op::StoreShared, {}, {emit.u32(4), emit.truth(false), word}, {0});
      }),
      "unwritten"));
}

TEST(Simulator, NoticesTwoLanesWritingOnePlace) {
  EXPECT_TRUE(mentions(
      complaint([](simt::Emitter& emit) {
        emit.append(Op::StoreShared, {},
                    {emit.u32(8), emit.less(emit.thread_id(), emit.u32(2)), emit.u32(1)}, {0});
      }),
      "race"));
}

TEST(Simulator, NoticesDivergentBarriers) {
  for (const int threads : {5, 32}) {
    EXPECT_TRUE(mentions(complaint([&](simt::Emitter& emit) {
                           emit.branch(
                               emit.less(emit.thread_id(), emit.u32(threads)),
                               [&] { emit.append(Op::Barrier, {}, {}); }, [] {});
                         }),
                         "diverge"));
  }
}

TEST(Simulator, NoticesAMisalignedVector) {
  Sketch sketch;
  const ir::Tile falsely_aligned = multiple_of(sketch.buffer(ir::f32, 2048) + 1, 16);
  store(falsely_aligned + ir::arange(1024), 1);
  EXPECT_TRUE(mentions(complaint(sketch.finish()), "misaligned access of 16 bytes"));
}

TEST(Simulator, NoticesAnAccessOutsideItsMemory) {
  for (const int64_t start : {-4, 4}) {
    Sketch sketch;
    store(sketch.buffer(ir::f32, 64) + (ir::arange(64) + start), 1);
    EXPECT_TRUE(mentions(complaint(sketch.finish()), "outside the device's memory"));
  }
}

}  // namespace
}  // namespace rushlight::test
