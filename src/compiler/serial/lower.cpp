#include "rushlight/compiler/serial/lower.h"

#include <array>
#include <bit>
#include <map>

#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/compiler/serial/plan.h"
#include "rushlight/ir/control.h"

namespace rushlight::compiler::serial {
namespace {

using namespace ir;

/// A longer reduction goes in two levels, which keeps the rounding errors of a sum small.
constexpr int64_t kLongestRun = 128;

Tile index_of(int64_t number) { return full({}, number, i32); }

Tile pointer_to(DType element, const Tile& address) {
  return emit(Opcode::Bitcast, {element, true}, {address});
}

/// The coordinate along `dim` of the element with a row-major `index`.
Tile coordinate(const Tile& index, IntList shape, size_t dim) {
  if (shape[dim] == 1) return index_of(0);
  const Tile quotient = index / product(shape.drop_front(dim + 1));
  return product(shape.first(dim)) > 1 ? quotient % shape[dim] : quotient;
}

/// The elements of a tile that differ only along one axis.
struct Lines {
  Lines(IntList shape, int64_t axis)
      : length(shape[axis]),
        stride(product(shape.drop_front(axis + 1))),
        count(product(shape) / length) {}

  Tile index(const Tile& line, const Tile& position) const {
    return (line / stride * length + position) * stride + line % stride;
  }

  int64_t length;
  int64_t stride;
  int64_t count;
};

/// Each old value is bound to the scalar that it is, if it has one element; to the address of its
/// elements, if it is stored; and otherwise to nothing. Pointers become i64 throughout.
class Lowering final : public passes::Rewriter {
 public:
  explicit Lowering(const Function& function)
      : Rewriter(function), stored_(plan_storage(function)) {}

  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  DType dtype(Value value) const { return old.type(value).pointer ? i64 : old.type(value).element; }
  const Shape& shape(Value value) const { return old.type(value).shape; }
  bool is_single(Value value) const { return old.type(value).count() == 1; }

  Tiles visit_all(List<Instruction> body, List<Value> yields) override {
    if (scratch_.defined()) return Rewriter::visit_all(body, yields);
    for (const Value value : old.body.arguments) {
      if (old.type(value).pointer) bind({value}, {emit(Opcode::Bitcast, {i64}, {tile(value)})});
    }
    const Tile tickets = pointer_parameter(i64);
    const Tile scratch = parameter(i64);
    scratch_ = scratch + program_id(0).to(i64) * parameter(i64);
    for (Tile& size : grid_) size = parameter(i64);
    const Tile count = grid_[0] * grid_[1] * grid_[2];
    const auto draw = [&] {
      return emit(Opcode::Atomic, {i64}, {tickets, full({}, true, i1), full({}, 1, i64)},
                  {static_cast<int64_t>(AtomicKind::Add), 1});
    };
    // Programs start in order, so one may wait for an earlier one.
    const Type ticket{i64};
    Instruction loop{.opcode = Opcode::While};
    loop.regions.push_back(region({ticket}, [&](List<Tile> own) { return Tiles{own[0] < count}; }));
    loop.regions.push_back(region({ticket}, [&](List<Tile> own) {
      place_ = {own[0] % grid_[0], own[0] / grid_[0] % grid_[1], own[0] / grid_[0] / grid_[1]};
      Rewriter::visit_all(body, yields);
      return Tiles{draw()};
    }));
    const Tile last = append(std::move(loop), {draw()}, {ticket})[0];
    store(tickets, 0, last == count + num_programs(0).to(i64) - 1);
    return {};
  }

  void visit(const Instruction& op) override {
    switch (op.opcode) {
      case Opcode::Dot: return dot(op);
      case Opcode::Reduce: return reduce(op);
      case Opcode::Scan: return scan(op);
      case Opcode::Load:
      case Opcode::Atomic: return load(op);
      case Opcode::Store: return store_pointers(op);
      case Opcode::BlockLoad: return load_block(op);
      case Opcode::BlockStore: return store_block(op);
      case Opcode::Barrier: return;
      case Opcode::For:
      case Opcode::While: return loop(op);
      case Opcode::If: return branch(op);
      default: break;
    }
    if (!is_formula(op.opcode)) refuse(op, "this device");
    for (const Value result : op.results) {
      if (!is_single(result) && !stored_[result.id]) continue;
      define({result}, [&](const Tile& index) { return Tiles{compute(op, result, index)}; });
    }
  }

  // Elements.

  Tile allocate(Value value) {
    const Tile address = scratch_ + full({}, scratch_bytes_, i64);
    scratch_bytes_ += round_up(old.type(value).count() * size_of(dtype(value)), 64);
    return address;
  }

  Tile place_of(Value value, const Tile& address, const Tile& index) const {
    return pointer_to(dtype(value), address) + index;
  }

  /// An `index` must serve one loop only, since what it gives is remembered.
  Tile element(Value value, const Tile& index) {
    if (is_single(value)) return tile(value);
    Tile& known = known_[{value.id, index.value().id}];
    if (known.defined()) return known;
    return known = stored_[value.id] ? ir::load(place_of(value, tile(value), index))
                                     : compute(*definition(value), value, index);
  }

  Tiles elements(List<Value> values, const Tile& index) {
    Tiles result;
    for (const Value value : values) result.push_back(element(value, index));
    return result;
  }

  Tile compute(const Instruction& op, Value result, const Tile& index) {
    const Values& from = op.operands;
    switch (op.opcode) {
      case Opcode::ProgramId: return place_[op.attributes[0]].to(i32);
      case Opcode::NumPrograms: return grid_[op.attributes[0]].to(i32);
      case Opcode::Arange: return index;
      case Opcode::MultipleOf:
      case Opcode::Reshape: return element(from[0], index);
      case Opcode::Bitcast: return element(from[0], index).bitcast(dtype(result));
      case Opcode::Offset: {
        const Tiles parts = elements(from, index);
        return parts[0] + parts[1].to(i64) * size_of(old.type(result).element);
      }
      case Opcode::Join: {
        const Tiles halves = elements(from, index / 2);
        return where(index % 2 == 0, halves[0], halves[1]);
      }
      case Opcode::Split: return element(from[0], index * 2 + int{result == op.results[1]});
      case Opcode::Broadcast:
      case Opcode::Permute:
      case Opcode::Gather: return element(from[0], source_index(op, index));
      default: return emit(op.opcode, {dtype(result)}, elements(from, index), op.attributes);
    }
  }

  Tile source_index(const Instruction& op, const Tile& index) {
    const IntList source = shape(op.operands[0]);
    Tile sum = index_of(0);
    for (size_t dim = 0; dim < source.size(); ++dim) {
      const size_t own = op.opcode == Opcode::Permute ? op.attributes[dim] : dim;
      if (source[own] == 1) continue;
      const bool is_picked = op.opcode == Opcode::Gather && std::cmp_equal(dim, op.attributes[0]);
      const Tile position =
          is_picked ? minimum(maximum(element(op.operands[1], index), 0), source[own] - 1)
                    : coordinate(index, shape(op.result()), dim);
      sum = sum + position * product(source.drop_front(own + 1));
    }
    return sum;
  }

  static void repeat(int64_t count, FunctionRef<void(const Tile&)> body) {
    if (count == 1) return body(index_of(0));
    for (const Tile index : steps(count)) body(index);
  }

  /// Binds tiles of one shape to what `give` gives for each index.
  void define(List<Value> results, FunctionRef<Tiles(const Tile&)> give) {
    if (is_single(results[0])) return bind(results, give(index_of(0)));
    Tiles addresses;
    for (const Value result : results) addresses.push_back(allocate(result));
    repeat(old.type(results[0]).count(), [&](const Tile& index) {
      const Tiles given = give(index);
      for (size_t i = 0; i < results.size(); ++i)
        store(place_of(results[i], addresses[i], index), given[i]);
    });
    bind(results, addresses);
  }

  // Combining.

  void dot(const Instruction& op) {
    const int64_t depth = shape(op.operands[0])[1];
    const int64_t columns = shape(op.result())[1];
    const DType sum_type = dtype(op.result());
    define(op.results, [&](const Tile& index) {
      Var sum = element(op.operands[2], index);
      repeat(depth, [&](const Tile& k) {
        const Tile a = element(op.operands[0], index / columns * depth + k).to(sum_type);
        const Tile b = element(op.operands[1], k * columns + index % columns).to(sum_type);
        sum = is_float(sum_type) ? fma(a, b, sum) : a * b + sum;
      });
      return Tiles{sum};
    });
  }

  /// Combines what `give` gives for 0 up to `count`, and shows each partial result to `seen`.
  Tiles fold(const Instruction& op, const Tile& count, FunctionRef<Tiles(const Tile&)> give,
             FunctionRef<void(const Tile&, List<Tile>)> seen) {
    const Region& combine = op.regions[0];
    std::vector<Type> types{{i32}};
    Tiles operands{index_of(0), count, index_of(1)};
    for (const Value operand : op.operands) {
      types.push_back({dtype(operand)});
      operands.push_back(zeros({}, dtype(operand)));
    }
    Instruction loop{.opcode = Opcode::For};
    loop.regions.push_back(region(types, [&](List<Tile> arguments) {
      const Tiles next = give(arguments[0]);
      bind(combine.arguments.list().first(next.size()), arguments.drop_front());
      bind(combine.arguments.list().last(next.size()), next);
      Tiles totals = visit_all(combine.body, combine.yields);
      // There is no identity to start from, so the first round's result is dropped.
      for (size_t i = 0; i < next.size(); ++i)
        totals[i] = where(arguments[0] == 0, next[i], totals[i]);
      seen(arguments[0], totals);
      return totals;
    }));
    return append(std::move(loop), operands, List<Type>(types).drop_front());
  }

  void reduce(const Instruction& op) {
    const Lines lines(shape(op.operands[0]), op.attributes[0]);
    const auto unseen = [](const Tile&, List<Tile>) {};
    define(op.results, [&](const Tile& line) {
      const auto run = [&](const Tile& first, const Tile& count) {
        const auto give = [&](const Tile& i) {
          return elements(op.operands, lines.index(line, first + i));
        };
        return fold(op, count, give, unseen);
      };
      if (lines.length <= kLongestRun) return run(index_of(0), index_of(lines.length));
      const int64_t step = int64_t{1} << std::bit_width(static_cast<uint64_t>(lines.length)) / 2;
      const auto give = [&](const Tile& i) {
        return run(i * step, minimum(lines.length - i * step, step));
      };
      return fold(op, index_of(rushlight::ceil_div(lines.length, step)), give, unseen);
    });
  }

  void scan(const Instruction& op) {
    if (is_single(op.result())) return bind(op.results, tiles(op.operands));
    const Lines lines(shape(op.result()), op.attributes[0]);
    Tiles addresses;
    for (const Value result : op.results) addresses.push_back(allocate(result));
    repeat(lines.count, [&](const Tile& line) {
      const auto index = [&](const Tile& i) {
        return lines.index(line, op.attributes[1] != 0 ? lines.length - 1 - i : i);
      };
      fold(
          op, index_of(lines.length),
          [&](const Tile& i) { return elements(op.operands, index(i)); },
          [&](const Tile& i, List<Tile> totals) {
            for (size_t r = 0; r < totals.size(); ++r)
              store(place_of(op.results[r], addresses[r], index(i)), totals[r]);
          });
    });
    bind(op.results, addresses);
  }

  // Memory.

  void load(const Instruction& op) {
    define(op.results, [&](const Tile& index) {
      Tiles operands = elements(op.operands, index);
      operands[0] = pointer_to(dtype(op.result()), operands[0]);
      return Tiles{emit(op.opcode, {dtype(op.result())}, operands, op.attributes)};
    });
  }

  void store_pointers(const Instruction& op) {
    const Values& operands = op.operands;
    repeat(old.type(operands[0]).count(), [&](const Tile& index) {
      when(element(operands[1], index), [&] {
        const Tile pointer = pointer_to(dtype(operands[2]), element(operands[0], index));
        store(pointer, element(operands[2], index));
      });
    });
  }

  /// Where an element of a block is, and whether that is inside the array.
  std::pair<Tile, Tile> locate(const BlockAccess& block, IntList sizes, const Tile& index) const {
    Tile offset = zeros({}, i64);
    Tile inside = full({}, true, i1);
    for (size_t dim = 0; dim < block.rank; ++dim) {
      const Tile position = tile(block.offsets[dim]) + coordinate(index, sizes, dim).to(i64);
      inside = inside & (position >= 0) & (position < tile(block.sizes[dim]));
      offset = offset + position * tile(block.strides[dim]);
    }
    return {pointer_to(old.type(block.base).element, tile(block.base)) + offset, inside};
  }

  void load_block(const Instruction& op) {
    const BlockAccess block(op);
    define(op.results, [&](const Tile& index) {
      const auto [pointer, inside] = locate(block, shape(op.result()), index);
      return Tiles{ir::load(pointer, inside, tile(block.value))};
    });
  }

  void store_block(const Instruction& op) {
    const BlockAccess block(op);
    repeat(old.type(block.value).count(), [&](const Tile& index) {
      const std::pair<Tile, Tile> place = locate(block, shape(block.value), index);
      when(place.second, [&] { store(place.first, element(block.value, index)); });
    });
  }

  // Control flow.

  /// What `value` is bound to once its elements are at `address`, which a scalar does not need.
  Tile hand_over(Value value, const Tile& address) {
    if (is_single(value)) return tile(value);
    repeat(old.type(value).count(), [&](const Tile& index) {
      store(place_of(value, address, index), element(value, index));
    });
    return address;
  }

  static std::vector<Type> types_of(List<Tile> tiles) {
    std::vector<Type> result;
    for (const Tile& each : tiles) result.push_back(each.type());
    return result;
  }

  /// A carried tile has two places. Each round reads one and fills the other, and then they swap.
  void loop(const Instruction& op) {
    const size_t count = op.results.size();
    const size_t bounds = op.operands.size() - count;
    Tiles operands = tiles(op.operands.list().first(bounds));
    Tiles spares;
    for (const Value initial : op.operands.list().last(count)) {
      operands.push_back(hand_over(initial, allocate(initial)));
      spares.push_back(allocate(initial));
    }
    operands.append(spares);
    // The step stands in for the counter, which has its type.
    const std::vector<Type> types = types_of(operands.list().drop_front(bounds > 0 ? 2 : 0));
    Instruction copy{.opcode = op.opcode};
    for (const Region& inner : op.regions) {
      copy.regions.push_back(region(types, [&](List<Tile> arguments) {
        bind(inner.arguments, arguments.drop_back(count));
        Tiles yields = visit_all(inner.body, inner.yields);
        if (&inner != &op.regions.back()) return yields;
        for (size_t i = 0; i < count; ++i) {
          const Tile spare = arguments.last(count)[i];
          yields[i] = hand_over(inner.yields[i], spare);
          yields.push_back(is_single(op.results[i]) ? spare : arguments.last(2 * count)[i]);
        }
        return yields;
      }));
    }
    const Tiles results = append(std::move(copy), operands, List<Type>(types).last(2 * count));
    bind(op.results, results.list().first(count));
  }

  void branch(const Instruction& op) {
    Tiles places;
    for (const Value result : op.results) places.push_back(allocate(result));
    Instruction copy{.opcode = Opcode::If};
    std::vector<Type> types;
    for (const Region& side : op.regions) {
      copy.regions.push_back(region({}, [&](List<Tile>) {
        Tiles yields = visit_all(side.body, side.yields);
        for (size_t i = 0; i < yields.size(); ++i) yields[i] = hand_over(side.yields[i], places[i]);
        types = types_of(yields);
        return yields;
      }));
    }
    bind(op.results, append(std::move(copy), tiles(op.operands), types));
  }

  const std::vector<bool> stored_;
  std::map<std::pair<int32_t, int32_t>, Tile> known_;  ///< By the ids of a value and an index.
  Tile scratch_;
  int64_t scratch_bytes_ = 0;
  std::array<Tile, 3> grid_;
  std::array<Tile, 3> place_;
};

}  // namespace

Kernel lower(const Function& function) {
  Lowering lowering(function);
  Function lowered = lowering.run();
  return {std::move(lowered), lowering.scratch_bytes()};
}

}  // namespace rushlight::compiler::serial
