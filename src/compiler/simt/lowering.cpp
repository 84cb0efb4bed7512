#include "rushlight/compiler/simt/lowering.h"

#include <algorithm>
#include <utility>

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

bool is_rearrangement(Opcode opcode) {
  return opcode >= Opcode::Broadcast && opcode <= Opcode::Permute;
}

/// A dot needs the copies, and a store could change their source. A For sees to them itself.
bool awaits_copies(Opcode opcode) {
  return opcode == Opcode::Dot || (!is_pure(opcode) && !is_load(opcode) && opcode != Opcode::For);
}

}  // namespace

Lowering::Lowering(const ir::Function& function, const Target& target, const Ambition& ambition)
    : function(function),
      ambition(ambition),
      plan(function, target),
      emit(function.name, function.options.warps),
      move(emit, !target.is_portable(), target.architecture == 90),
      feed(*this, target, ambition),
      versions_(function.types.size()) {}

Program Lowering::run() {
  for (const Value parameter : function.body.arguments)
    define(parameter, Fragment(emit.parameter(dtype(parameter))));
  std::vector<ir::Assertion> assertions = ir::assertions(function);
  for (size_t i = 0; !assertions.empty() && i < sizeof(FaultParameters) / sizeof(ir::Slot); ++i) {
    fault_parameters.push_back(emit.parameter(kI64));
  }
  feed.lower_kernel();
  Program program = emit.finish();
  feed.describe(program);
  program.saturates = plan.uses(DotPlan::Unit::Thread);
  program.assembly = std::move(assembly_);
  program.assertions = std::move(assertions);
  synchronize(program, move.buffers());
  return program;
}

void Lowering::lower(List<ir::Instruction> instructions) {
  for (const ir::Instruction& instruction : instructions) {
    if (feed.skips(instruction)) continue;
    lower_or_take(instruction);
    for (const Value barrier : feed.end_reads(instruction)) {
      if (running.empty()) {
        emit.append(Op::Arrive, {}, {barrier, emit.truth(true)}, {0});
      } else {
        running.back().releases.push_back(barrier);
      }
    }
    feed.open_after(instruction);
    feed.keep_rings(instruction);
  }
}

void Lowering::lower_or_take(const ir::Instruction& instruction) {
  if (awaits_copies(instruction.opcode)) finish_copies();
  if (feed.moves(instruction)) return feed.lower(instruction);
  if (const auto found = prefetched.find(&instruction); found != prefetched.end())
    return take_from_slot(instruction, found->second);
  if (!instruction.results.empty()) {
    const ValuePlan& result = plan[instruction.result()];
    if (result.recomputed || (instruction.opcode == Opcode::Permute && result.is_only_shared()))
      return;
    if (result.is_only_shared() && plan.is_copyable(instruction)) return start_copy(instruction);
  }
  lower(instruction);
  // Operands go to shared memory at once, which frees their registers and stays out of loops.
  for (const Value result : instruction.results) {
    if (plan[result].shared_uses > 0 && plan.unpermuted(result) == result && !feed.skips(result)) {
      staged.insert_or_assign(result.id, stage_operand(*this, result));
    }
  }
}

void Lowering::take_from_slot(const ir::Instruction& load, const SharedTile& tile) {
  const Value result = load.result();
  staged.insert_or_assign(result.id, tile);
  if (plan[result].is_only_shared()) return;
  const Layout layout = plan.layout(result);
  define(result, move.read(tile, layout, each_bit(bits(result) & ~layout.covered())));
}

void Lowering::lower(const ir::Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::Broadcast:
    case Opcode::Reshape:
    case Opcode::Permute:
      return define(instruction.result(),
                    get(instruction.operands[0]).mapped(BitMap::of(function, instruction)));
    case Opcode::Join: return join(instruction);
    case Opcode::Split: return split(instruction);
    case Opcode::Gather: return lower_gather(*this, instruction);
    case Opcode::Dot: return lower_dot(*this, instruction);
    case Opcode::Reduce: return lower_reduce(*this, instruction);
    case Opcode::Scan: return lower_scan(*this, instruction);
    case Opcode::Load:
    case Opcode::BlockLoad: return lower_load(*this, instruction);
    case Opcode::Store: return lower_store(*this, instruction);
    case Opcode::Atomic: return lower_atomic(*this, instruction);
    case Opcode::BlockStore: return lower_block_store(*this, instruction);
    case Opcode::Barrier: emit.append(Op::Barrier, {}, {}); return;
    case Opcode::Assert: return lower_assert(*this, instruction);
    case Opcode::Print: ir::refuse(instruction, "this device");
    case Opcode::InlineAsm: return assemble(instruction);
    case Opcode::For:
    case Opcode::While:
    case Opcode::If: return lower_control(*this, instruction);
    default:
      return define(instruction.result(),
                    compute(instruction, plan.layout(instruction.result()), present()));
  }
}

void Lowering::define(Value value, Fragment fragment) {
  versions_[value.id].clear();
  versions_[value.id].push_back(std::move(fragment));
}

Values Lowering::scalar_operands(const ir::Instruction& access) const {
  Values operands;
  for (const Value operand : access.operands)
    operands.push_back(type(operand).is_scalar() ? scalar(operand) : Value{});
  return operands;
}

void Lowering::start_copy(const ir::Instruction& load) {
  const SharedTile tile = allocate_operand(*this, load.result());
  copy_to_shared(*this, load, tile, present(), emit.truth(true));
  emit.append(Op::CommitCopies, {}, {});
  staged.emplace(load.result().id, tile);
  copying = true;
}

void Lowering::finish_copies(int64_t later) {
  if (!std::exchange(copying, false)) return;
  await_copies(*this, later);
  emit.append(Op::Barrier, {}, {});
}

void Lowering::finish_dot(Value value) {
  const auto gives_value = [&](const RunningDot& dot) { return dot.result == value; };
  while (std::any_of(running.begin(), running.end(), gives_value)) {
    const RunningDot dot = running.front();
    running.erase(running.begin());
    int64_t later = 0;
    for (const RunningDot& other : running) later += other.batches;
    await_groups(emit, versions_[dot.result.id][0], later);
    // The operands were in use until now.
    for (const SharedTile& operand : dot.operands) move.announce(Touch::Kind::ReadShared, operand);
    for (const Value barrier : dot.releases)
      emit.append(Op::Arrive, {}, {barrier, emit.truth(true)}, {0});
  }
}

void Lowering::finish_dots() {
  if (!running.empty()) finish_dot(running.back().result);
}

Fragment Lowering::get(Value value) {
  finish_dot(value);
  return plan[value].recomputed ? get(value, plan.layout(value)) : versions_[value.id][0];
}

Fragment Lowering::get(Value value, const Layout& layout) {
  finish_dot(value);
  const std::vector<Fragment>& versions = versions_[value.id];
  const Fragment* source = nullptr;
  for (const Fragment& version : versions) {
    if (version.layout == layout.within(version.varying())) return version;
    if (source == nullptr || version.layout.contains(layout)) source = &version;
  }
  Fragment made = plan[value].recomputed ? compute(*plan[value].definition, layout, present())
                                         : move.convert(*source, layout);
  versions_[value.id].push_back(made);
  trail_.push_back(value);
  return made;
}

Fragment Lowering::expanded(Value value, const Layout& layout) {
  const Fragment fragment = get(value, layout);
  return {layout, bits(value) & ~layout.covered(), [&](Bits index) { return fragment.at(index); }};
}

Fragment Lowering::compute(const ir::Instruction& instruction, const Layout& layout,
                           Source source) {
  if (is_rearrangement(instruction.opcode)) {
    const BitMap map = BitMap::of(function, instruction);
    return source(instruction.operands[0], layout.mapped(map.inverse())).mapped(map);
  }
  if (instruction.opcode == Opcode::Arange) {
    const Value first = emit.convert(emit.of_thread(layout), DType::Int32);
    return {layout, bits(instruction.result()) & ~layout.covered(),
            [&](Bits index) { return emit.add(first, emit.constant(DType::Int32, index)); }};
  }
  SmallVector<Fragment, 3> operands;
  Bits varying = 0;
  for (const Value operand : instruction.operands) {
    operands.push_back(source(operand, layout));
    varying |= operands.back().varying();
  }
  return {layout.within(varying), varying & ~layout.covered(), [&](Bits index) {
            Values elements;
            for (const Fragment& operand : operands) elements.push_back(operand.at(index));
            return element(instruction, elements);
          }};
}

Value Lowering::element(const ir::Instruction& instruction, List<Value> operands) {
  const DType result = dtype(instruction.result());
  switch (instruction.opcode) {
    case Opcode::Constant: return emit.constant(result, instruction.attributes[0]);
    case Opcode::Bitcast: return emit.bitcast(operands[0], result);
    case Opcode::MultipleOf: return operands[0];
    case Opcode::Offset: {
      const Value size = emit.i64(size_of(type(instruction.result()).element));
      return emit.add(operands[0], emit.multiply(emit.convert(operands[1], kI64), size));
    }
    default: return emit.scalar(instruction.opcode, result, operands, instruction.attributes);
  }
}

void Lowering::assemble(const ir::Instruction& instruction) {
  const int64_t pack = instruction.attributes[0];
  if (pack < 1 || pack != next_power_of_2(pack))
    fail<ValueError>("inline assembly: pack must be a power of two, but is {}", pack);
  Values all = instruction.results;
  all.append(instruction.operands);
  const Layout layout = all.empty() ? Layout() : plan.layout(all[0]);
  const Bits registers = all.empty() ? 0 : bits(all[0]) & ~layout.covered();
  // A thread with too few elements repeats them.
  const std::vector<Bits> own = indices(registers);
  const auto word_of = [&](Value value) {
    const int64_t bytes = size_of(dtype(value));
    return unsigned_type(std::max(bytes, std::min<int64_t>(bytes * pack, 4)));
  };
  const auto per_word = [&](Value value) {
    return size_of(word_of(value)) / size_of(dtype(value));
  };

  std::vector<DType> types;
  for (const Value result : instruction.results)
    types.insert(types.end(), pack / per_word(result), word_of(result));
  std::vector<Fragment> results(instruction.results.size(), Fragment(layout, registers));
  for (size_t first = 0; first < own.size(); first += pack) {
    Values words;
    for (const Value operand : instruction.operands) {
      const Fragment tile = get(operand, layout);
      Values elements;
      for (int64_t i = 0; i < pack; ++i) {
        elements.push_back(tile.at(own[(first + i) % own.size()]));
        if (std::ssize(elements) == per_word(operand))
          words.push_back(emit.pack(word_of(operand), std::exchange(elements, {})));
      }
    }
    const Values given =
        emit.append(Op::Assembly, types, words, {std::ssize(assembly_), instruction.attributes[1]});
    const Value* next = given.begin();
    for (size_t r = 0; r < results.size(); ++r) {
      const Value result = instruction.results[r];
      for (int64_t i = 0; i < std::min(pack, std::ssize(own)); ++i) {
        results[r].at(own[first + i]) =
            emit.extract(dtype(result), next[i / per_word(result)], i % per_word(result));
      }
      next += pack / per_word(result);
    }
  }
  assembly_.push_back(instruction.text);
  for (size_t r = 0; r < results.size(); ++r) define(instruction.results[r], results[r]);
}

void Lowering::join(const ir::Instruction& instruction) {
  const BitMap map = BitMap::of(function, instruction);
  const Layout layout = plan.layout(instruction.result()).mapped(map.inverse());
  const Fragment even = expanded(instruction.operands[0], layout).mapped(map);
  const Fragment odd = expanded(instruction.operands[1], layout).mapped(map);
  define(instruction.result(), {even.layout, even.registers | 1, [&](Bits index) {
                                  return (index & 1) != 0 ? odd.at(index) : even.at(index);
                                }});
}

void Lowering::split(const ir::Instruction& instruction) {
  const Value pairs = instruction.operands[0];
  const BitMap widen{each_bit(bits(pairs) & ~Bits{1})};
  const Fragment both = get(pairs, plan.layout(instruction.result()).mapped(widen));
  for (const Bits half : {0, 1})
    define(instruction.results[half], both.sliced(1, half).mapped(widen.inverse()));
}

Region Lowering::in_region(Emitter::Scope scope, List<DType> arguments,
                           FunctionRef<Values(const Values&)> body) {
  const size_t mark = trail_.size();
  const Values yields = body(emit.open_region(scope, arguments));
  for (; trail_.size() > mark; trail_.pop_back()) versions_[trail_.back().id].pop_back();
  return emit.close_region(yields);
}

}  // namespace rushlight::compiler::simt
