#include "rushlight/ir/interpreter.h"

#include <algorithm>
#include <memory>

#include "rushlight/base/interrupt.h"
#include "rushlight/ir/evaluate.h"

namespace rushlight::ir {
namespace {

void* address(Bits pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

/// A tile seen as [outer, length, inner] around one axis.
struct AroundAxis {
  AroundAxis(IntList shape, int64_t axis)
      : outer(product(shape.first(axis))),
        length(shape[axis]),
        inner(product(shape.drop_front(axis + 1))) {}

  int64_t at(int64_t before, int64_t along, int64_t after) const {
    return (before * length + along) * inner + after;
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// Fills `to`, of `shape`, from a strided view of `from`. Returns the end of what was written.
Bits* copy_strided(Bits* to, const Bits* from, IntList shape, IntList strides) {
  if (shape.empty()) return std::copy_n(from, 1, to);
  for (int64_t i = 0; i < shape[0]; ++i, from += strides[0]) {
    if (shape.size() == 1) {
      *to++ = *from;
    } else {
      to = copy_strided(to, from, shape.drop_front(), strides.drop_front());
    }
  }
  return to;
}

/// c += a b, for row-major matrices.
template <class Number>
void multiply(const std::vector<Number>& a, const std::vector<Number>& b, std::vector<Number>& c,
              size_t depth) {
  const size_t columns = b.size() / depth;
  for (size_t i = 0; i < a.size(); ++i) {
    Number* row = &c[i / depth * columns];
    const Number* factors = &b[i % depth * columns];
    for (size_t j = 0; j < columns; ++j) row[j] += a[i] * factors[j];
  }
}

class Interpreter {
 public:
  Interpreter(const Function& function, const Grid& grid)
      : function_(function), grid_{grid.x, grid.y, grid.z}, cells_(function.types.size()) {
    lay_out(function.body);
    memory_ = std::make_unique_for_overwrite<Bits[]>(used_);
  }

  Fault launch(const Slot* arguments) {
    for (const Value parameter : function_.body.arguments) {
      const Type& type = function_.type(parameter);
      const Slot slot = *arguments++;
      *data(parameter) = type.pointer ? slot : truncate_bits(slot, type.element);
    }
    auto& [x, y, z] = program_;
    for (z = 0; z < grid_[2]; ++z) {
      for (y = 0; y < grid_[1]; ++y) {
        for (x = 0; x < grid_[0]; ++x) run(function_.body);
      }
    }
    return fault_;
  }

 private:
  /// Where a value's elements lie in `memory_` and, if it is elementwise, what computes them.
  struct Cell {
    int64_t start = 0;
    int64_t count = 0;
    Evaluator evaluate = nullptr;
  };

  void lay_out(List<Value> values) {
    for (const Value value : values) {
      cells_[value.id] = {used_, function_.type(value).count()};
      used_ += count(value);
    }
  }

  void lay_out(const Region& region) {
    lay_out(region.arguments);
    for (const Instruction& instruction : region.body) {
      lay_out(instruction.results);
      if (instruction.opcode == Opcode::Assert) asserts_.push_back(&instruction);
      if (is_elementwise(instruction.opcode)) {
        const Evaluator evaluate = evaluator(function_, instruction);
        invariant(evaluate != nullptr, "the interpreter was given an invalid kernel");
        cells_[instruction.result().id].evaluate = evaluate;
      }
      for (const Region& inner : instruction.regions) lay_out(inner);
    }
  }

  Bits* data(Value value) const { return &memory_[cells_[value.id].start]; }
  int64_t count(Value value) const { return cells_[value.id].count; }
  DType dtype(Value value) const { return function_.type(value).element; }
  const Shape& shape(Value value) const { return function_.type(value).shape; }
  int64_t integer(Value value) const { return integer_value(*data(value), dtype(value)); }

  /// No value may be in both lists.
  void copy(List<Value> to, List<Value> from) const {
    for (size_t i = 0; i < to.size(); ++i) std::copy_n(data(from[i]), count(to[i]), data(to[i]));
  }

  void run(const Region& region) {
    watch_.check();
    for (const Instruction& instruction : region.body) run(instruction);
  }

  void run(const Instruction& op) {
    using enum Opcode;
    switch (op.opcode) {
      case Constant: return fill(op, op.attributes[0]);
      case ProgramId: return fill(op, program_[op.attributes[0]]);
      case NumPrograms: return fill(op, grid_[op.attributes[0]]);
      case Arange: return arange(op);
      case Broadcast: return broadcast(op);
      case Reshape: return copy(op.results, op.operands);
      case Permute: return permute(op);
      case Join: return join(op);
      case Split: return split(op);
      case Gather: return gather(op);
      case Dot: return dot(op);
      case Reduce:
      case Scan: return combine(op);
      case Load: return load(op);
      case Store: return store(op);
      case Atomic: return atomic(op);
      case BlockLoad: return block_load(op);
      case BlockStore: return block_store(op);
      case Barrier: return;
      case Assert: return check(op);
      case Print:
      case InlineAsm: refuse(op, "the interpreter");
      case For: return run_for(op);
      case While: return run_while(op);
      case If: return run_if(op);
      default: return elementwise(op);
    }
  }

  void fill(const Instruction& op, int64_t bits) const {
    std::fill_n(data(op.result()), count(op.result()), bits);
  }

  void arange(const Instruction& op) const {
    for (int64_t i = 0; i < count(op.result()); ++i) data(op.result())[i] = i;
  }

  void elementwise(const Instruction& op) const {
    const Cell cell = cells_[op.result().id];
    const Bits* a = data(op.operands.front());
    const Bits* b = data(op.operands[op.operands.size() / 2]);
    const Bits* c = data(op.operands.back());
    Bits* result = data(op.result());
    for (int64_t i = 0; i < cell.count; ++i) result[i] = cell.evaluate(a[i], b[i], c[i]);
  }

  void broadcast(const Instruction& op) const {
    const Shape& from = shape(op.operands[0]);
    if (from.empty()) return fill(op, static_cast<int64_t>(*data(op.operands[0])));
    Shape strides = contiguous_strides(from);
    for (size_t i = 0; i < from.size(); ++i) {
      if (from[i] == 1) strides[i] = 0;
    }
    copy_strided(data(op.result()), data(op.operands[0]), shape(op.result()), strides);
  }

  void permute(const Instruction& op) const {
    const Shape from = contiguous_strides(shape(op.operands[0]));
    Shape strides;
    for (const int64_t axis : op.attributes) strides.push_back(from[axis]);
    copy_strided(data(op.result()), data(op.operands[0]), shape(op.result()), strides);
  }

  void join(const Instruction& op) const {
    for (int64_t i = 0; i < count(op.result()); ++i) {
      data(op.result())[i] = data(op.operands[i % 2])[i / 2];
    }
  }

  void split(const Instruction& op) const {
    for (int64_t i = 0; i < count(op.operands[0]); ++i) {
      data(op.results[i % 2])[i / 2] = data(op.operands[0])[i];
    }
  }

  void gather(const Instruction& op) const {
    const AroundAxis from(shape(op.operands[0]), op.attributes[0]);
    const int64_t span = shape(op.result())[op.attributes[0]] * from.inner;
    for (int64_t i = 0; i < count(op.result()); ++i) {
      const int64_t index = integer_value(data(op.operands[1])[i], DType::Int32);
      const int64_t along = std::clamp<int64_t>(index, 0, from.length - 1);
      data(op.result())[i] = data(op.operands[0])[from.at(i / span, along, i % from.inner)];
    }
  }

  void dot(const Instruction& op) const {
    if (is_float(dtype(op.result()))) return dot(op, decode_float, encode_float);
    const auto decode = [](Bits bits, DType type) { return integer_value(bits, type); };
    dot(op, decode, truncate_bits);
  }

  template <class Decode, class Encode>
  void dot(const Instruction& op, Decode decode, Encode encode) const {
    const auto numbers = [&](Value value) {
      std::vector<decltype(decode(0, DType{}))> decoded(count(value));
      for (size_t i = 0; i < decoded.size(); ++i) decoded[i] = decode(data(value)[i], dtype(value));
      return decoded;
    };
    auto sums = numbers(op.operands[2]);
    multiply(numbers(op.operands[0]), numbers(op.operands[1]), sums, shape(op.operands[0])[1]);
    for (size_t i = 0; i < sums.size(); ++i)
      data(op.result())[i] = encode(sums[i], dtype(op.result()));
  }

  void combine(const Instruction& op) {
    const AroundAxis tile(shape(op.operands[0]), op.attributes[0]);
    const bool scan = op.opcode == Opcode::Scan;
    const bool reverse = scan && op.attributes[1] != 0;
    SmallVector<Bits, 4> totals(op.operands.size());
    for (int64_t line = 0; line < tile.outer * tile.inner; ++line) {
      for (int64_t step = 0; step < tile.length; ++step) {
        const int64_t along = reverse ? tile.length - 1 - step : step;
        const int64_t at = tile.at(line / tile.inner, along, line % tile.inner);
        if (step > 0) accumulate(op, totals.data(), at);
        for (size_t i = 0; i < totals.size(); ++i) {
          if (step == 0) totals[i] = data(op.operands[i])[at];
          data(op.results[i])[scan ? at : line] = totals[i];
        }
      }
    }
  }

  /// Combines `totals` with element `at` of each operand.
  void accumulate(const Instruction& op, Bits* totals, int64_t at) {
    const Region& region = op.regions[0];
    const size_t arity = op.operands.size();
    for (size_t i = 0; i < arity; ++i) {
      *data(region.arguments[i]) = totals[i];
      *data(region.arguments[arity + i]) = data(op.operands[i])[at];
    }
    run(region);
    for (size_t i = 0; i < arity; ++i) totals[i] = *data(region.yields[i]);
  }

  /// Calls `visit` with the position and address of each element whose mask is set.
  template <class Visit>
  void each_unmasked(const Instruction& op, Visit visit) const {
    const Bits* pointers = data(op.operands[0]);
    const Bits* mask = data(op.operands[1]);
    const int64_t elements = count(op.operands[0]);
    for (int64_t i = 0; i < elements; ++i) {
      if (mask[i] != 0) visit(i, address(pointers[i]));
    }
  }

  void load(const Instruction& op) const {
    copy(op.results, op.operands.list().last(1));
    Bits* result = data(op.result());
    const DType element = dtype(op.result());
    each_unmasked(op, [&](int64_t i, void* at) { result[i] = load_bits(at, element); });
  }

  void store(const Instruction& op) const {
    const Bits* values = data(op.operands[2]);
    const DType element = dtype(op.operands[2]);
    each_unmasked(op, [&](int64_t i, void* at) { store_bits(at, values[i], element); });
  }

  void atomic(const Instruction& op) const {
    const DType element = dtype(op.result());
    const Evaluator update = atomic_evaluator(static_cast<AtomicKind>(op.attributes[0]), element);
    fill(op, 0);
    each_unmasked(op, [&](int64_t i, void* at) {
      const Bits old = data(op.result())[i] = load_bits(at, element);
      store_bits(at, update(old, data(op.operands[2])[i], data(op.operands.back())[i]), element);
    });
  }

  /// As `each_unmasked`, for the elements of a block that are in bounds from dimension `dim` on.
  template <class Visit>
  void each_in_bounds(const BlockAccess& block, IntList sizes, const Visit& visit, size_t dim,
                      int64_t position, Bits pointer) const {
    const int64_t size = integer(block.sizes[dim]);
    const Bits offset = *data(block.offsets[dim]);
    const Bits stride = *data(block.strides[dim]) * size_of(dtype(block.base));
    for (int64_t i = 0; i < sizes[dim]; ++i) {
      const auto index = static_cast<int64_t>(offset + i);
      if (index < 0 || index >= size) continue;
      const Bits next = pointer + index * stride;
      if (dim + 1 == block.rank) {
        visit(position * sizes[dim] + i, address(next));
      } else {
        each_in_bounds(block, sizes, visit, dim + 1, position * sizes[dim] + i, next);
      }
    }
  }

  void block_load(const Instruction& op) const {
    const BlockAccess block(op);
    fill(op, static_cast<int64_t>(*data(block.value)));
    Bits* result = data(op.result());
    const DType element = dtype(block.base);
    const auto read = [&](int64_t i, void* at) { result[i] = load_bits(at, element); };
    each_in_bounds(block, shape(op.result()), read, 0, 0, *data(block.base));
  }

  void block_store(const Instruction& op) const {
    const BlockAccess block(op);
    const Bits* values = data(block.value);
    const DType element = dtype(block.base);
    const auto write = [&](int64_t i, void* at) { store_bits(at, values[i], element); };
    each_in_bounds(block, shape(block.value), write, 0, 0, *data(block.base));
  }

  void check(const Instruction& op) {
    const Bits* conditions = data(op.operands[0]);
    const int64_t elements = count(op.operands[0]);
    const int64_t failed = std::find(conditions, conditions + elements, 0) - conditions;
    if (failed == elements || fault_.assertion != 0) return;
    fault_.assertion = 1 + (std::find(asserts_.begin(), asserts_.end(), &op) - asserts_.begin());
    for (size_t i = 1; i < op.operands.size(); ++i) {
      fault_.values[i - 1] = static_cast<int64_t>(data(op.operands[i])[failed]);
    }
  }

  // Loops keep their carried values in their results, so that yields may permute the arguments.

  void run_for(const Instruction& op) {
    const Region& body = op.regions[0];
    const int64_t step = integer(op.operands[2]);
    Bits counter = *data(op.operands[0]);
    copy(op.results, op.operands.list().drop_front(3));
    for (uint64_t left = trip_count(integer(op.operands[0]), integer(op.operands[1]), step);
         left > 0; --left, counter += step) {
      *data(body.arguments[0]) = truncate_bits(counter, dtype(body.arguments[0]));
      copy(body.arguments.list().drop_front(), op.results);
      run(body);
      copy(op.results, body.yields);
    }
  }

  void run_while(const Instruction& op) {
    const auto enter = [&](const Region& region) {
      copy(region.arguments, op.results);
      run(region);
    };
    copy(op.results, op.operands);
    for (enter(op.regions[0]); *data(op.regions[0].yields[0]) != 0; enter(op.regions[0])) {
      enter(op.regions[1]);
      copy(op.results, op.regions[1].yields);
    }
  }

  void run_if(const Instruction& op) {
    const Region& taken = op.regions[*data(op.operands[0]) != 0 ? 0 : 1];
    run(taken);
    copy(op.results, taken.yields);
  }

  const Function& function_;
  int64_t grid_[3];
  int64_t program_[3] = {};
  std::vector<Cell> cells_;
  int64_t used_ = 0;
  std::unique_ptr<Bits[]> memory_;
  std::vector<const Instruction*> asserts_;
  Fault fault_;
  InterruptWatch watch_;
};

}  // namespace

Fault interpret(const Function& function, const Grid& grid, const Slot* arguments) {
  if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return {};
  return Interpreter(function, grid).launch(arguments);
}

}  // namespace rushlight::ir
