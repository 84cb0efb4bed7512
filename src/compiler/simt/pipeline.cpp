#include "rushlight/compiler/simt/pipeline.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

/// Keeps a few rounds' worth of steps within 32 bits.
constexpr int64_t kLargestStep = 1 << 20;

bool orders_memory(Opcode opcode) {
  return opcode == Opcode::Store || opcode == Opcode::BlockStore || opcode == Opcode::Atomic ||
         opcode == Opcode::Barrier;
}

}  // namespace

Pipeline::Pipeline(Lowering& lowering, const ir::Instruction& loop)
    : lowering_(lowering), loop_(loop), body_(loop.regions[0]), distance_(lowering.stages - 1) {
  const int64_t step = lowering.plan.facts(loop.operands[2]).constant.value_or(0);
  bool possible = lowering.stages > 1 && step > 0 && step <= kLargestStep &&
                  size_of(lowering.dtype(loop.operands[2])) >= 4;
  for (const Value argument : body_.arguments) inside_.insert(argument.id);
  ir::walk(body_, [&](const ir::Instruction& instruction) {
    possible = possible && !orders_memory(instruction.opcode);
    for (const Value result : instruction.results) inside_.insert(result.id);
  });
  for (const ir::Instruction& instruction : body_.body) {
    if (possible && can_prefetch(instruction)) loads_.push_back(&instruction);
  }
  if (active() && lowering.stages > 2) find_overlapped_dot();
  // A dot that runs on keeps one more slot busy.
  if (overlapped_dot_ != nullptr) --distance_;
}

bool Pipeline::is_predictable(Value value) const {
  if (value == body_.arguments[0] || !inside_.contains(value.id))
    return lowering_.type(value).is_scalar();
  const ir::Instruction* definition = lowering_.plan[value].definition;
  return definition != nullptr && definition->opcode <= Opcode::MultipleOf &&
         std::all_of(definition->operands.begin(), definition->operands.end(),
                     [&](Value operand) { return is_predictable(operand); });
}

bool Pipeline::can_prefetch(const ir::Instruction& load) const {
  return lowering_.plan.is_copyable(load) &&
         std::all_of(load.operands.begin(), load.operands.end(),
                     [&](Value operand) { return is_predictable(operand); });
}

void Pipeline::find_overlapped_dot() {
  const Plan& plan = lowering_.plan;
  std::vector<const ir::Instruction*> dots;
  ir::walk(body_, [&](const ir::Instruction& instruction) {
    if (instruction.opcode == Opcode::Dot) dots.push_back(&instruction);
  });
  if (dots.size() != 1 || plan.dot(*dots[0]).unit != DotPlan::Unit::Group) return;
  const ir::Instruction& dot = *dots[0];
  for (const Value operand : dot.operands.list().first(2)) {
    if (std::find(loads_.begin(), loads_.end(), plan[plan.unpermuted(operand)].definition) ==
        loads_.end())
      return;
  }
  // Nothing but the dot may touch the accumulator, or move it.
  for (size_t i = 0; i < body_.yields.size(); ++i) {
    if (body_.yields[i] == dot.result() && body_.arguments[i + 1] == dot.operands[2] &&
        plan[dot.result()].uses == 1 && plan[dot.operands[2]].uses == 1 &&
        plan.layout(loop_.results[i]) == plan.dot(dot).result) {
      overlapped_dot_ = &dot;
      accumulator_ = loop_.results[i];
    }
  }
}

Value Pipeline::predict(Value value, Predictions& known) {
  if (!inside_.contains(value.id)) return lowering_.scalar(value);
  if (const auto found = known.find(value.id); found != known.end()) return found->second;
  const ir::Instruction& definition = *lowering_.plan[value].definition;
  Values operands;
  for (const Value operand : definition.operands) operands.push_back(predict(operand, known));
  return known[value.id] = lowering_.element(definition, operands);
}

SharedTile Pipeline::slot_of(size_t load, Value slot) {
  Emitter& emit = lowering_.emit;
  SharedTile tile = rings_[load];
  tile.base = emit.add(tile.base, emit.multiply(slot, emit.u32(tile.layout.bytes())));
  tile.buffer = -1;
  return tile;
}

void Pipeline::start_copies(Value counter, int64_t rounds_ahead, Value slot) {
  Emitter& emit = lowering_.emit;
  const DType dtype = emit.type(counter);
  const Value stop = lowering_.scalar(loop_.operands[1]);
  const Value ahead =
      emit.multiply(lowering_.scalar(loop_.operands[2]), emit.constant(dtype, rounds_ahead));
  const auto as_unsigned = [&](Value value) {
    return emit.convert(value, unsigned_type(size_of(dtype)));
  };
  const Value wanted =
      emit.both(emit.less(counter, stop),
                emit.less(as_unsigned(ahead), as_unsigned(emit.subtract(stop, counter))));
  Predictions known{{body_.arguments[0].id, emit.add(counter, ahead)}};
  for (size_t i = 0; i < loads_.size(); ++i) {
    Values operands;
    for (const Value operand : loads_[i]->operands) operands.push_back(predict(operand, known));
    copy_block(lowering_, *loads_[i], operands, wanted, slot_of(i, slot));
  }
  emit.append(Op::CommitCopies, {}, {});
}

Value Pipeline::fill() {
  for (const ir::Instruction* load : loads_) {
    rings_.push_back(allocate_operand(lowering_, load->result(), lowering_.stages));
    lowering_.move.announce(Touch::Kind::WriteShared, rings_.back());
    announce_global(lowering_, *load, {});
  }
  for (int64_t round = 0; round < distance_; ++round) {
    start_copies(lowering_.scalar(loop_.operands[0]), round, lowering_.emit.u32(round));
  }
  lowering_.finish_copies(distance_);
  return lowering_.emit.u32(0);
}

Value Pipeline::lower_round(Value counter, Value slot) {
  Emitter& emit = lowering_.emit;
  const auto slot_after = [&](int64_t rounds) {
    const Value sum = emit.add(slot, emit.u32(rounds));
    const Value slots = emit.u32(lowering_.stages);
    return emit.select(emit.less(sum, slots), sum, emit.subtract(sum, slots));
  };
  await_copies(lowering_, distance_ - 1);
  // Also tells each thread that all are done with the slot that it is about to refill.
  emit.append(Op::Barrier, {}, {});

  for (size_t i = 0; i < loads_.size(); ++i)
    lowering_.staged.insert_or_assign(loads_[i]->result().id, slot_of(i, slot));
  lowering_.overlapped_dot = overlapped_dot_;

  // Starting the copies takes many instructions, which are free while the tensor cores are busy.
  const List<ir::Instruction> body = body_.body;
  const auto* first =
      std::find_if(body.begin(), body.end(), [&](const ir::Instruction& instruction) {
        return instruction.opcode == Opcode::Dot &&
               lowering_.plan.dot(instruction).unit == DotPlan::Unit::Group;
      });
  const size_t before =
      first == body.end() || overlapped_dot_ != nullptr ? 0 : first - body.begin() + 1;
  lowering_.lower(body.first(before));
  start_copies(counter, distance_, slot_after(distance_));
  lowering_.lower(body.drop_front(before));
  return slot_after(1);
}

void Pipeline::drain() {
  Emitter& emit = lowering_.emit;
  if (overlapped_dot_ != nullptr) {
    Fragment sums = lowering_.get(accumulator_);
    await_groups(emit, sums, 0);
    lowering_.define(accumulator_, sums);
  }
  // The last copies, of zeros, land only now. Whatever reuses the rings must wait for everyone.
  emit.append(Op::WaitCopies, {}, {}, {0});
  for (const SharedTile& ring : rings_) lowering_.move.announce(Touch::Kind::ReadShared, ring);
}

}  // namespace rushlight::compiler::simt
