// Instructions that reach global memory through tiles of pointers.

#include <cstddef>

#include "rushlight/compiler/simt/lowering.h"

namespace rushlight::compiler::simt {
namespace {

/// The place of `assertion` among those of `function`, counting from 1.
int64_t number_of(const ir::Function& function, const ir::Instruction& assertion) {
  int64_t count = 0;
  int64_t number = 0;
  ir::walk(function.body, [&](const ir::Instruction& instruction) {
    count += static_cast<int64_t>(instruction.opcode == ir::Opcode::Assert);
    if (&instruction == &assertion) number = count;
  });
  return number;
}

}  // namespace

void announce_global(Lowering& lowering, const ir::Instruction& access, const Layout& layout) {
  // Streaming promises that an element overwrites only its own position. If one thread alone has
  // that position in both accesses, no other can be caught reading it.
  uint64_t owner = 0;
  if (lowering.function.options.streaming && layout.idle(lowering.emit.thread_bits()) == 0) {
    for (const Bits bit : layout.threads) owner = owner * 64 + std::bit_width(bit);
  }
  Touch{is_load(access.opcode) ? Touch::Kind::ReadGlobal : Touch::Kind::WriteGlobal,
        lowering.plan.facts(access.operands[0]).root.id, static_cast<int64_t>(owner)}
      .emit(lowering.emit);
}

void lower_pointer_access(Lowering& lowering, const ir::Instruction& access) {
  Emitter& emit = lowering.emit;
  const Layout layout = lowering.plan.access_layout(access);
  const Fragment pointers = lowering.get(access.operands[0], layout);
  const Fragment mask = lowering.get(access.operands[1], layout);
  Fragment values = lowering.expanded(access.operands[2], layout);
  const BitList vector = lowering.plan.contiguity(access).vector_bits(values.registers);
  const std::vector<Bits> run = combinations(vector);
  const bool loading = access.opcode == ir::Opcode::Load;

  announce_global(lowering, access, layout);
  for (const Bits index : indices(values.registers & ~merged(vector))) {
    const Values words = emit.to_words(values.gather(index, run));
    Values operands{
        pointers.at(index),
        loading ? mask.at(index) : emit.both(mask.at(index), lowering.move.owns(layout))};
    operands.append(words);
    if (loading) {
      const Values loaded = emit.append(Op::LoadGlobal, emit.types_of(words), operands, {0});
      values.scatter(index, run, emit.from_words(loaded, lowering.dtype(access.result())));
    } else {
      emit.append(Op::StoreGlobal, {}, operands, {0});
    }
  }
  if (loading) lowering.define(access.result(), values);
}

void lower_atomic(Lowering& lowering, const ir::Instruction& atomic) {
  Emitter& emit = lowering.emit;
  const Layout layout = lowering.plan.access_layout(atomic);
  std::vector<Fragment> operands;
  for (const Value operand : atomic.operands)
    operands.push_back(lowering.expanded(operand, layout));
  const auto fence = [&] {
    emit.append(Op::Fence, {}, {}, {static_cast<int64_t>(FenceKind::Device)});
  };

  Touch{Touch::Kind::Atomic}.emit(emit);
  fence();
  const Fragment old(layout, operands[0].registers, [&](Bits index) {
    Values elements;
    for (const Fragment& operand : operands) elements.push_back(operand.at(index));
    elements[1] = emit.both(elements[1], lowering.move.owns(layout));
    return emit.append(Op::Atomic, {lowering.dtype(atomic.result())}, elements,
                       atomic.attributes)[0];
  });
  if (lowering.plan[atomic.result()].uses == 0) return;
  fence();
  lowering.define(atomic.result(),
                  layout.idle(emit.thread_bits()) == 0 ? old : lowering.move.exchange(old, layout));
}

void lower_assert(Lowering& lowering, const ir::Instruction& assertion) {
  Emitter& emit = lowering.emit;
  const Layout layout = lowering.plan.layout(assertion.operands[0]);
  const Fragment holds = lowering.expanded(assertion.operands[0], layout);
  Value all_hold = emit.truth(true);
  for (const Value one : holds.values) all_hold = emit.both(all_hold, one);

  // The record is the assertion's number, and then the values of the thread's first failure.
  static_assert(offsetof(ir::Fault, values) == sizeof(int64_t));
  const Values& parameters = lowering.fault_parameters;
  Values record{emit.add(parameters[2], emit.i64(number_of(lowering.function, assertion)))};
  for (const Value operand : assertion.operands.list().drop_front()) {
    const Fragment values = lowering.expanded(operand, layout);
    Value first = values.values.back();
    for (size_t i = values.values.size() - 1; i-- > 0;)
      first = emit.select(holds.values[i], first, values.values[i]);
    record.push_back(first);
  }

  const Value failed = emit.negate(all_hold);
  const Value claimed = emit.append(Op::Atomic, {kU32}, {parameters[0], failed, emit.u32(1)},
                                    {static_cast<int64_t>(ir::AtomicKind::Exchange)})[0];
  const Value is_first = emit.both(failed, emit.binary(ir::Opcode::Eq, claimed, emit.u32(0)));
  for (size_t i = 0; i < record.size(); ++i) {
    Values operands{parameters[1], is_first};
    operands.append(emit.to_words({record[i]}));
    emit.append(Op::StoreGlobal, {}, operands, {static_cast<int64_t>(i * sizeof(int64_t))});
  }
}

}  // namespace rushlight::compiler::simt
