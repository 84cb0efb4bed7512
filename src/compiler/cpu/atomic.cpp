// Atomic.

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/sweep.h"
#include "rushlight/compiler/llvm/elementwise.h"
#include "rushlight/ir/queries.h"

namespace rushlight::compiler::cpu {
namespace {

using ir::AtomicKind;
using ir::Opcode;

/// The most that one compare-and-exchange covers.
constexpr int64_t kWidestBytes = 16;

class Updater {
 public:
  Updater(Code& code, AtomicKind kind, DType dtype) : code_(code), kind_(kind), dtype_(dtype) {}

  /// How many neighbours `combine` can update at once, or 0.
  int64_t group() const {
    const bool able = code_.target().level != Level::Baseline && ir::combining_opcode(kind_);
    return able && dtype_ != DType::Bool ? kWidestBytes / size_of(dtype_) : 0;
  }

  /// `operands` are the scalars of an Atomic. Gives the old value.
  Value update(const Values& operands) const {
    return code_.choose(
        code_.flag(operands[1]), [&] { return Values{unmasked(operands)}; },
        [&] { return Values{llvm::constant(dtype_, 0)}; })[0];
  }

  /// Combines a scalar, or an aligned group, with what is at `pointer`. Gives the old values.
  Value combine(const Value& pointer, const Value& value) const {
    const int64_t lanes = value.type.lanes;
    const DType wide = compute_type(dtype_);
    const Value operand = convert(code_, value, dtype_, wide);
    const Type word = word_of(lanes);
    // A torn first guess only costs another round.
    const Value guess = lanes == 0 ? code_.emit(word, "load atomic {}, {} monotonic, align {}",
                                                word, pointer, size_of(dtype_))
                                   : code_.emit(word, "load volatile {}, {}, align {}", word,
                                                pointer, kWidestBytes);
    const Values last = code_.repeat_while(
        {guess, Flag(true).value()}, [](const Values& state) { return state[1]; },
        [&](const Values& state) {
          const Value old = convert(code_, from_bits(state[0], lanes), dtype_, wide);
          const Value next =
              llvm::arithmetic(code_, *ir::combining_opcode(kind_), wide, {old, operand});
          const Value seen = code_.compare_exchange(pointer, state[0],
                                                    to_bits(convert(code_, next, wide, dtype_)));
          return Values{seen, code_.compare("icmp ne", seen, state[0])};
        });
    return from_bits(last[0], lanes);
  }

 private:
  Type word_of(int64_t lanes) const {
    return llvm::integer_type(8 * size_of(dtype_) * std::max<int64_t>(lanes, 1));
  }
  Value to_bits(const Value& value) const {
    return code_.cast(dtype_ == DType::Bool ? "zext" : "bitcast", value, word_of(value.type.lanes));
  }
  Value from_bits(const Value& bits, int64_t lanes = 0) const {
    return dtype_ == DType::Bool ? code_.compare("icmp ne", bits, llvm::zero(bits.type))
                                 : code_.cast("bitcast", bits, llvm::register_type(dtype_, lanes));
  }

  Value unmasked(const Values& operands) const {
    const Value& pointer = operands[0];
    const Value bits = to_bits(operands[2]);
    if (kind_ == AtomicKind::CompareExchange) {
      return from_bits(code_.compare_exchange(pointer, to_bits(operands[3]), bits));
    }
    if (kind_ == AtomicKind::Exchange || (kind_ == AtomicKind::Add && is_integer(dtype_))) {
      return from_bits(code_.emit(bits.type, "atomicrmw {} {}, {} seq_cst",
                                  kind_ == AtomicKind::Add ? "add" : "xchg", pointer, bits));
    }
    return combine(pointer, operands[2]);
  }

  Code& code_;
  AtomicKind kind_;
  DType dtype_;
};

/// Updates the elements of one step, and puts their old values at `olds`.
void update_step(Kernel& kernel, const ir::Instruction& atomic, const Updater& updater,
                 List<const Row*> rows, Step& step, const Value& olds) {
  Code& code = kernel.code;
  const Element element = kernel.type(atomic.result());
  // The loops below pick lanes by a counter, which only memory allows.
  Values spilled;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Element own = kernel.type(atomic.operands[i]);
    const Value vector = i == 1 ? code.both(step.mask(), step(*rows[i])) : step(*rows[i]);
    spilled.push_back(code.allocate(own.in_memory(), step.lanes));
    code.write(own, vector, spilled.back());
  }
  const auto operand = [&](size_t i, const Index& lane, int64_t lanes) {
    const Element own = kernel.type(atomic.operands[i]);
    return code.read(own, code.address(own, spilled[i], lane), lanes);
  };
  const auto singly = [&] {
    const Index count = min(step.lanes, step.end - step.first);
    code.loop({0, step.is_whole() ? step.lanes : count}, 1, [&](const Index& lane) {
      Values operands;
      for (size_t i = 0; i < rows.size(); ++i) operands.push_back(operand(i, lane, 0));
      code.write(element, updater.update(operands), code.address(element, olds, lane));
    });
    return Values{};
  };
  const int64_t group = updater.group();
  if (!rows[0]->ramp || group == 0 || step.lanes < group) {
    singly();
    return;
  }
  const Value first = step.pointers(*rows[0], element);
  const Index address = code.address_of(first);
  const Flag all =
      !code.any(llvm::arithmetic(code, Opcode::Not, DType::Bool, {operand(1, 0, step.lanes)}));
  const auto in_groups = [&] {
    code.loop({0, step.lanes}, group, [&](const Index& lane) {
      const Value old =
          updater.combine(code.address(element, first, lane), operand(2, lane, group));
      code.write(element, old, code.address(element, olds, lane));
    });
    return Values{};
  };
  code.choose(all & (floor_to(address, kWidestBytes) == address), in_groups, singly);
}

}  // namespace

void lower_atomic(Kernel& kernel, const ir::Instruction& atomic) {
  Code& code = kernel.code;
  const ir::Type& type = kernel.type(atomic.result());
  const Updater updater(code, static_cast<AtomicKind>(atomic.attributes[0]), type.element);
  if (type.is_scalar()) {
    Values operands;
    for (const ir::Value operand : atomic.operands) operands.push_back(kernel.scalar(operand));
    return kernel.bind(atomic.result(), updater.update(operands));
  }

  const Indices sizes(type.shape.begin(), type.shape.end());
  Snapshot snapshot(kernel);
  for (const ir::Value operand : atomic.operands) snapshot.finish_loads(operand, sizes);
  const int last_read = kernel.plan[atomic.result()].last_read;
  const View result = kernel.buffer(type, last_read);
  const int64_t dim = innermost(type.shape);
  const Transposed transposed = transpose_inputs(kernel, atomic.operands, dim);
  code.nest(rows_of(sizes, dim), {}, [&](Indices position, const Values&) {
    Sweep sweep(kernel, transposed, position, dim, type.shape[dim]);
    std::vector<const Row*> rows;
    for (const ir::Value operand : atomic.operands) rows.push_back(&sweep.row(operand));
    const Index end = last_read < 0 ? rows[1]->false_from.value_or(sizes[dim]) : sizes[dim];
    sweep.run(end, {.compact = true}, {}, [&](Step& step, const Values&) {
      position[dim] = step.first;
      update_step(kernel, atomic, updater, rows, step, result.address(code, position));
      return Values{};
    });
    return Values{};
  });
  kernel.bind(atomic.result(), result);
}

}  // namespace rushlight::compiler::cpu
