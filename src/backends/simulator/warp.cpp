#include "rushlight/backends/simulator/warp.h"

#include <algorithm>
#include <utility>

namespace rushlight::simulator {
namespace {

using simt::kWarpSize;
using simt::Op;
using Kind = Step::Kind;

}  // namespace

Warp::Warp(Block& block, int number, const ir::Slot* arguments)
    : block_(block), number_(number), registers_(block.code.registers) {
  for (size_t i = 0; i < block.code.parameters.size(); ++i) {
    registers_[block.code.parameters[i]].fill(
        ir::truncate_bits(arguments[i], type(block.code.program.body.arguments[i])));
  }
}

const simt::Instruction* Warp::barrier() const {
  if (is_finished()) return nullptr;
  const Step& step = block_.code.steps[next_];
  return step.kind == Kind::Instruction && step.source->op == Op::Barrier ? step.source : nullptr;
}

bool Warp::run() {
  const std::vector<Step>& steps = block_.code.steps;
  bool moved = false;
  for (; next_ < steps.size(); moved = true) {
    const Step& step = steps[next_];
    if (step.kind != Kind::Instruction) {
      ++next_;
      control(step);
      continue;
    }
    const Op op = step.source->op;
    if (op == Op::Barrier || (op == Op::WaitPhase &&
                              !block_.shared.try_wait(number_, agreed(step, 0), agreed(step, 1)))) {
      return moved;
    }
    ++next_;
    execute(step);
    if (op == Op::Arrive) return true;
  }
  if (!boxes_.empty()) fail("warp {} ends while its boxes are read from shared memory", number_);
  return moved;
}

ir::Bits Warp::agreed(const Step& step, size_t i) const {
  const Lanes& lanes = in(step, i);
  if (std::count(lanes.begin(), lanes.end(), lanes[0]) != kWarpSize)
    fail("the lanes of warp {} diverge", number_);
  return lanes[0];
}

void Warp::control(const Step& step) {
  switch (step.kind) {
    case Kind::Move:
      moving_.clear();
      for (size_t i = 0; i < step.operands.size(); ++i) moving_.push_back(in(step, i));
      for (size_t i = 0; i < step.results.size(); ++i) out(step, i) = moving_[i];
      break;
    case Kind::Branch:
      if (agreed(step, 0) == 0) next_ = step.target;
      break;
    case Kind::StartLoop: {
      const auto bound = [&](size_t i) {
        return ir::integer_value(agreed(step, i), type(step.source->operands[i]));
      };
      out(step, 0) = in(step, 0);
      out(step, 1).fill(ir::trip_count(bound(0), bound(1), bound(2)));
      break;
    }
    case Kind::NextRound:
      out(step, 0).fill(
          ir::truncate_bits(out(step, 0)[0] + in(step, 0)[0], type(step.source->operands[0])));
      out(step, 1).fill(out(step, 1)[0] - 1);
      break;
    default: next_ = step.target;
  }
}

void Warp::execute(const Step& step) {
  const auto& attributes = step.source->attributes;
  switch (step.source->op) {
    case Op::Scalar: return scalar(step);
    case Op::ThreadId:
      for (int lane = 0; lane < kWarpSize; ++lane) out(step)[lane] = thread(lane);
      return;
    case Op::WarpId: return out(step).fill(number_);
    case Op::SharedBase: return out(step).fill(attributes[0]);
    case Op::Pack: return pack(step);
    case Op::Extract: return extract(step);
    case Op::Shuffle:
      for (int lane = 0; lane < kWarpSize; ++lane)
        out(step)[lane] = in(step, 0)[lane ^ attributes[0]];
      return;
    case Op::Mma: return mma(step);
    case Op::LoadGlobal:
    case Op::LoadShared: return load(step);
    case Op::LoadMatrix: return load_matrix(step);
    case Op::StoreGlobal:
    case Op::StoreShared: return store(step);
    case Op::Atomic: return atomic(step);
    case Op::CopyAsync: return copy_async(step);
    case Op::CommitCopies: return copies_.push_back(std::exchange(open_copies_, {}));
    case Op::WaitCopies: return wait(copies_, attributes[0], &SharedMemory::end_write);
    case Op::GroupMma: return group_mma(step);
    case Op::WaitGroupMma:
      for (size_t i = 0; i < step.results.size(); ++i) out(step, i) = in(step, i);
      return wait(products_, attributes[0], &SharedMemory::end_read);
    case Op::StoreMatrix: return store_matrix(step);
    case Op::InitPhases: return block_.shared.init_phases(agreed(step, 0), attributes[0]);
    case Op::Arrive:
      if (agreed(step, 1) == 0) return;
      block_.shared.arrive(agreed(step, 0), attributes[0]);
      if (block_.partner != nullptr && attributes[0] == 0)
        block_.partner->shared.arrive(agreed(step, 0), 0);
      return;
    case Op::LoadBox:
    case Op::StoreBox: return copy_box(step);
    case Op::CommitBoxes: return boxes_.push_back(std::exchange(open_boxes_, {}));
    case Op::WaitBoxes: return wait(boxes_, attributes[0], &SharedMemory::end_read);
    case Op::Fence:
      if (static_cast<simt::FenceKind>(attributes[0]) == simt::FenceKind::Async)
        block_.shared.fence(number_);
      return;
    case Op::WaitPhase:
    case Op::SetRegisters: return;
    default: report_bug("the simulator met an instruction that it does not know");
  }
}

void Warp::scalar(const Step& step) {
  Lanes& result = out(step);
  if (step.operands.empty()) {
    const int64_t attribute = step.source->attributes[0];
    switch (step.source->opcode) {
      case ir::Opcode::ProgramId: return result.fill(block_.position[attribute]);
      case ir::Opcode::NumPrograms: return result.fill(block_.grid[attribute]);
      default: return result.fill(attribute);
    }
  }
  const size_t last = step.operands.size() - 1;
  const Lanes& a = in(step, 0);
  const Lanes& b = in(step, std::min<size_t>(1, last));
  const Lanes& c = in(step, last);
  const ir::Evaluator evaluate = step.evaluate;
  if (step.uniform) return result.fill(evaluate(a[0], b[0], c[0]));
  for (int lane = 0; lane < kWarpSize; ++lane) result[lane] = evaluate(a[lane], b[lane], c[lane]);
}

void Warp::pack(const Step& step) {
  const int64_t width = 8 * size_of(type(step.source->operands[0]));
  Lanes result{};
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const Lanes& part = in(step, i);
    for (int lane = 0; lane < kWarpSize; ++lane) result[lane] |= part[lane] << (width * i);
  }
  out(step) = result;
}

void Warp::extract(const Step& step) {
  const int64_t width = 8 * size_of(type(step.source->result()));
  const int64_t shift = width * step.source->attributes[0];
  const ir::Bits mask = ~ir::Bits{0} >> (64 - width);
  Lanes result = in(step, 0);
  for (ir::Bits& bits : result) bits = (bits >> shift) & mask;
  out(step) = result;
}

void Warp::load(const Step& step) {
  const DType word = type(step.source->result());
  const int64_t bytes = block_.code.program.bytes(step.source->results);
  const bool shared = step.source->op == Op::LoadShared;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (!shared && in(step, 1)[lane] == 0) {
      for (size_t i = 0; i < step.results.size(); ++i) out(step, i)[lane] = in(step, 2 + i)[lane];
      continue;
    }
    const uint64_t address = in(step, 0)[lane] + step.source->attributes[0];
    const std::byte* from = shared ? block_.shared.read(thread(lane), address, bytes)
                                   : block_.global.check(address, bytes, bytes);
    for (size_t i = 0; i < step.results.size(); ++i)
      out(step, i)[lane] = ir::load_bits(from + 4 * i, word);
  }
}

void Warp::store(const Step& step) {
  const List<ir::Value> words = step.source->operands.list().drop_front(2);
  const DType word = type(words[0]);
  const int64_t bytes = block_.code.program.bytes(words);
  for (const int lane : block_.lane_order) {
    if (in(step, 1)[lane] == 0) continue;
    const uint64_t address = in(step, 0)[lane] + step.source->attributes[0];
    std::byte* to = step.source->op == Op::StoreShared
                        ? block_.shared.write(thread(lane), address, bytes)
                        : block_.global.check(address, bytes, bytes);
    for (size_t i = 0; i < words.size(); ++i)
      ir::store_bits(to + 4 * i, in(step, 2 + i)[lane], word);
  }
}

void Warp::atomic(const Step& step) {
  const DType dtype = type(step.source->result());
  out(step).fill(0);
  for (const int lane : block_.lane_order) {
    if (in(step, 1)[lane] == 0) continue;
    std::byte* place = block_.global.check(in(step, 0)[lane], size_of(dtype), size_of(dtype));
    const ir::Bits old = ir::load_bits(place, dtype);
    ir::store_bits(place,
                   step.evaluate(old, in(step, 2)[lane], in(step, step.operands.size() - 1)[lane]),
                   dtype);
    out(step)[lane] = old;
  }
}

void Warp::copy_async(const Step& step) {
  const auto bytes = static_cast<uint64_t>(step.source->attributes[1]);
  for (const int lane : block_.lane_order) {
    const uint64_t address = in(step, 0)[lane] + step.source->attributes[0];
    const uint64_t count =
        in(step, 2)[lane] * (type(step.source->operands[2]) == DType::Bool ? bytes : 1);
    if (count > bytes) fail("a copy of {} bytes reads {}", bytes, count);
    std::byte* to = block_.shared.begin_write(thread(lane), address, bytes);
    std::memset(to, 0, bytes);
    if (count > 0) std::memcpy(to, block_.global.check(in(step, 1)[lane], count, bytes), count);
    open_copies_.push_back({thread(lane), address, bytes});
  }
}

void Warp::wait(Batches& batches, int64_t unfinished,
                void (SharedMemory::*end)(int, uint64_t, uint64_t)) {
  for (; std::ssize(batches) > unfinished; batches.pop_front()) {
    for (const Access& access : batches.front())
      (block_.shared.*end)(access.thread, access.address, access.bytes);
  }
}

}  // namespace rushlight::simulator
