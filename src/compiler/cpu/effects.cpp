#include <cstddef>

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/entry.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/sweep.h"
#include "rushlight/compiler/llvm/elementwise.h"

namespace rushlight::compiler::cpu {
namespace {

using ir::AtomicKind;
using ir::Opcode;

Indices sizes_of(const ir::Type& type) { return {type.shape.begin(), type.shape.end()}; }

/// Finishes the loads that `tile` fuses, since the write that is to come might change their source.
void finish_loads(Kernel& kernel, Snapshot& snapshot, ir::Value tile, const Indices& extents) {
  if (kernel.reading(tile, [](const View& view) { return !view.scratch; }) !=
      Kernel::Reading::None) {
    snapshot.hold(tile, extents);
  }
}

Value compare_exchange(Code& code, const Value& pointer, const Value& expected,
                       const Value& value) {
  const Value outcome = code.emit({format("{{ {}, i1 }}", value.type)},
                                  "cmpxchg {}, {}, {} seq_cst seq_cst", pointer, expected, value);
  return code.emit(value.type, "extractvalue {}, 0", outcome);
}

Opcode opcode_of(AtomicKind kind) {
  switch (kind) {
    case AtomicKind::Min: return Opcode::Min;
    case AtomicKind::Max: return Opcode::Max;
    case AtomicKind::And: return Opcode::And;
    case AtomicKind::Or: return Opcode::Or;
    case AtomicKind::Xor: return Opcode::Xor;
    default: return Opcode::Add;
  }
}

/// `operands` are those of an Atomic. Gives the old value.
Value update(Code& code, AtomicKind kind, DType dtype, const Values& operands) {
  const Type word = llvm::integer_type(8 * size_of(dtype));
  const auto to_bits = [&](const Value& value) {
    return code.cast(dtype == DType::Bool ? "zext" : "bitcast", value, word);
  };
  const auto from_bits = [&](const Value& bits) {
    return dtype == DType::Bool ? code.compare("icmp ne", bits, llvm::zero(word))
                                : code.cast("bitcast", bits, llvm::register_type(dtype));
  };
  const Value& pointer = operands[0];
  const Value bits = to_bits(operands[2]);
  if (kind == AtomicKind::CompareExchange) {
    return from_bits(compare_exchange(code, pointer, to_bits(operands[3]), bits));
  }
  if (kind == AtomicKind::Exchange || (kind == AtomicKind::Add && is_integer(dtype))) {
    return from_bits(code.emit(word, "atomicrmw {} {}, {} seq_cst",
                               kind == AtomicKind::Add ? "add" : "xchg", pointer, bits));
  }
  const DType wide = compute_type(dtype);
  const Value operand = convert(code, operands[2], dtype, wide);
  const Value first =
      code.emit(word, "load atomic {}, {} monotonic, align {}", word, pointer, size_of(dtype));
  const Values last = code.repeat_while(
      {first, Flag(true).value()}, [](const Values& state) { return state[1]; },
      [&](const Values& state) {
        const Value old = convert(code, from_bits(state[0]), dtype, wide);
        const Value next = llvm::arithmetic(code, opcode_of(kind), wide, {old, operand});
        const Value seen =
            compare_exchange(code, pointer, state[0], to_bits(convert(code, next, wide, dtype)));
        return Values{seen, code.compare("icmp ne", seen, state[0])};
      });
  return from_bits(last[0]);
}

/// Only the first fault of a launch is kept.
void report_fault(Code& code, int64_t number, List<Value> values) {
  const Value fault = code.address(DType::UInt8, {{"ptr"}, "%launch"}, offsetof(Launch, fault));
  const Value slot = code.address(DType::UInt8, fault, offsetof(ir::Fault, assertion));
  // Reading first keeps threads that fail again and again from fighting over the line.
  const Value present = code.emit({"i64"}, "load atomic i64, {} monotonic, align 8", slot);
  code.when(code.index(present) <= 0, [&] {
    const Value before = compare_exchange(code, slot, llvm::int64(0), llvm::int64(number));
    code.when(code.index(before) <= 0, [&] {
      const Value first = code.address(DType::UInt8, fault, offsetof(ir::Fault, values));
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        code.store(values[i], code.address(DType::Int64, first, i), 8);
      }
    });
  });
}

}  // namespace

void lower_block_store(Kernel& kernel, const ir::Instruction& store) {
  Code& code = kernel.code;
  const ir::Value tile = ir::BlockAccess(store).value;
  View block = kernel.block(store);
  const int64_t dim =
      block.contiguous_axis(4) >= 0 ? block.contiguous_axis(4) : innermost(kernel.type(tile).shape);
  std::vector<Interval> rows;
  Indices extents;
  for (Axis& axis : block.axes) {
    extents.push_back(axis.valid.end);
    // The loops keep to the bounds of the other dimensions, so the lines need not.
    rows.push_back(&axis == &block.axes[dim] ? Interval{0, 1}
                                             : std::exchange(axis.valid, {0, axis.size}));
  }
  Snapshot snapshot(kernel);
  if (!kernel.function.options.streaming) finish_loads(kernel, snapshot, tile, extents);
  const Transposed transposed = transpose_inputs(kernel, {tile}, dim);
  code.nest(rows, {}, [&](const Indices& position, const Values&) {
    Sweep sweep(kernel, transposed, position, dim, block.axes[dim].size);
    const Row& row = sweep.row(tile);
    const Line line(code, block, position, dim);
    sweep.require(line.valid);
    sweep.run(line.valid.end,
              [&](Step& step) { line.write(code, step.first, step(row), !step.is_whole()); });
    return Values{};
  });
}

void lower_store(Kernel& kernel, const ir::Instruction& store) {
  Code& code = kernel.code;
  const ir::Values& operands = store.operands;
  const ir::Type& type = kernel.type(operands[2]);
  if (type.is_scalar()) {
    return code.write(type, kernel.scalar(operands[2]), kernel.scalar(operands[0]),
                      kernel.scalar(operands[1]));
  }
  Snapshot snapshot(kernel);
  if (!kernel.function.options.streaming) {
    for (const ir::Value operand : operands)
      finish_loads(kernel, snapshot, operand, sizes_of(type));
  }
  const int64_t dim = innermost(type.shape);
  const Transposed transposed = transpose_inputs(kernel, operands, dim);
  code.nest(rows_of(sizes_of(type), dim), {}, [&](const Indices& position, const Values&) {
    Sweep sweep(kernel, transposed, position, dim, type.shape[dim]);
    const Row& pointers = sweep.row(operands[0]);
    const Row& mask = sweep.row(operands[1]);
    const Row& values = sweep.row(operands[2]);
    sweep.require(mask);
    sweep.run(mask.false_from.value_or(type.shape[dim]), [&](Step& step) {
      const Value vector = step(values);
      const Value lanes = step.access_mask(mask);
      code.write(type, vector, step.pointers(pointers, type), lanes);
    });
    return Values{};
  });
}

void lower_atomic(Kernel& kernel, const ir::Instruction& atomic) {
  Code& code = kernel.code;
  const ir::Type& type = kernel.type(atomic.result());
  const auto update_at = [&](const Indices& position) {
    const auto apply = [&] {
      Values operands;
      for (const ir::Value operand : atomic.operands) {
        operands.push_back(element_at(kernel, operand, position));
      }
      return Values{
          update(code, static_cast<AtomicKind>(atomic.attributes[0]), type.element, operands)};
    };
    return code.choose(code.flag(element_at(kernel, atomic.operands[1], position)), apply,
                       [&] { return Values{llvm::constant(type.element, 0)}; })[0];
  };
  if (type.is_scalar()) return kernel.bind(atomic.result(), update_at({}));

  Snapshot snapshot(kernel);
  for (const ir::Value operand : atomic.operands) {
    finish_loads(kernel, snapshot, operand, sizes_of(type));
  }
  const View result = kernel.buffer(type, kernel.plan[atomic.result()].last_read);
  std::vector<Interval> box;
  for (const int64_t size : type.shape) box.push_back({0, size});
  code.nest(box, {}, [&](const Indices& position, const Values&) {
    const Value old = update_at(position);
    code.write(type, old, result.address(code, position));
    return Values{};
  });
  kernel.bind(atomic.result(), result);
}

void lower_assert(Kernel& kernel, const ir::Instruction& check, int64_t number) {
  Code& code = kernel.code;
  const ir::Value condition = check.operands[0];
  const ir::Type& type = kernel.type(condition);
  const auto report_at = [&](const Indices& position) {
    Values values;
    for (const ir::Value value : check.operands.list().drop_front()) {
      values.push_back(element_at(kernel, value, position));
    }
    report_fault(code, number, values);
  };
  const auto negated = [&](const Value& value) {
    return llvm::arithmetic(code, Opcode::Not, DType::Bool, {value});
  };
  if (type.is_scalar()) {
    return code.when(code.flag(negated(kernel.scalar(condition))), [&] { report_at({}); });
  }
  const int64_t dim = innermost(type.shape);
  const Transposed transposed = transpose_inputs(kernel, {condition}, dim);
  code.nest(rows_of(sizes_of(type), dim), {}, [&](Indices position, const Values&) {
    Sweep sweep(kernel, transposed, position, dim, type.shape[dim]);
    const Row& row = sweep.row(condition);
    Sweep::Options options;
    if (!row.settled.known()) options.settled = row.settled;
    sweep.run(type.shape[dim], options, {}, [&](Step& step, const Values&) {
      const Value wrong = negated(step(row));
      const Value bits =
          code.cast("bitcast", code.both(step.mask(), wrong), llvm::integer_type(step.lanes));
      const Value failed = code.cast("zext", bits, {"i64"});
      code.when(0 < code.index(failed), [&] {
        position[dim] =
            step.first + code.index(code.intrinsic("cttz", {failed, Flag(true).value()}));
        report_at(position);
      });
      return Values{};
    });
    return Values{};
  });
}

}  // namespace rushlight::compiler::cpu
