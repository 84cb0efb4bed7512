#include "rushlight/compiler/passes/close_inductions.h"

#include <algorithm>

#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/compiler/passes/simplify.h"
#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/queries.h"

namespace rushlight::passes {
namespace {

using namespace ir;

/// A carried value to which each round adds scalars.
struct Induction {
  struct Increment {
    Value amount;
    bool subtracted;
  };

  size_t index;
  std::vector<Increment> increments;
  bool closed = false;  ///< Whether it can be had from the counter.
};

class Closer : public Rewriter {
 public:
  using Rewriter::Rewriter;

  bool changed = false;

 private:
  void visit(const Instruction& op) override {
    std::vector<Induction> inductions;
    for (size_t i = 0; is_loop(op.opcode) && i < op.results.size(); ++i) {
      if (auto induction = find_induction(op, i)) inductions.push_back(std::move(*induction));
    }
    if (inductions.empty()) return keep(op);
    changed = true;
    replace(op, inductions);
  }

  /// The scalar that fills `value`, if there is one.
  Value splat(Value value) const {
    if (const Instruction* broadcast = match(value, Opcode::Broadcast)) {
      value = broadcast->operands[0];
    }
    return old.type(value).is_scalar() ? value : Value{};
  }

  bool has_positive_constant_step(const Instruction& loop) const {
    if (loop.opcode != Opcode::For) return false;
    const Instruction* step = match(loop.operands[2], Opcode::Constant);
    return step != nullptr &&
           integer_value(step->attributes[0], old.type(step->result()).element) > 0;
  }

  std::optional<Induction> find_induction(const Instruction& loop, size_t index) const {
    const Region& body = loop.regions.back();
    const Value argument = body.arguments.list().last(loop.results.size())[index];
    const Type& type = old.type(argument);
    if (!type.pointer && !is_integer(type.element)) return std::nullopt;
    Induction induction{.index = index, .closed = has_positive_constant_step(loop)};
    for (Value value = body.yields[index]; value != argument;) {
      const Instruction* op = definition(value);
      if (op == nullptr || (op->opcode != Opcode::Add && op->opcode != Opcode::Sub &&
                            op->opcode != Opcode::Offset)) {
        return std::nullopt;
      }
      const bool swapped =
          op->opcode == Opcode::Add && (op->operands[1] == argument || !splat(op->operands[1]));
      const Value amount = splat(op->operands[swapped ? 0 : 1]);
      if (!amount) return std::nullopt;
      // What the loop defines has no tile yet.
      induction.closed &= tile(amount).defined();
      induction.increments.push_back({amount, op->opcode == Opcode::Sub});
      value = op->operands[swapped ? 1 : 0];
    }
    if (type.is_scalar() &&
        !(induction.closed && contains(body, Opcode::Dot) && is_read(loop, index)))
      return std::nullopt;
    return induction;
  }

  /// Whether the loop does more with a carried value than to step it. One that it only steps is
  /// what this pass leaves behind for the loop's result.
  bool is_read(const Instruction& loop, size_t index) const {
    const Region& body = loop.regions[0];
    const Value argument = body.arguments[index + 1];
    int uses = 0;
    walk(body, [&](const Instruction& op) {
      uses += static_cast<int>(std::count(op.operands.begin(), op.operands.end(), argument));
    });
    return uses > 1;
  }

  Tile advance(const Induction& induction, DType dtype) const {
    Tile total = zeros({}, dtype);
    for (const auto& [amount, subtracted] : induction.increments) {
      total = subtracted ? total - tile(amount).to(dtype) : total + tile(amount).to(dtype);
    }
    return total;
  }

  /// How many rounds came before the one with this counter.
  Tile rounds_before(const Instruction& loop, const Tile& counter) const {
    const DType word = unsigned_type(size_of(counter.dtype()));
    return (counter - tile(loop.operands[0])).to(word) / tile(loop.operands[2]).to(word);
  }

  void replace(const Instruction& loop, const std::vector<Induction>& inductions) {
    const size_t count = loop.results.size();
    const size_t bounds = loop.operands.size() - count;
    const Tiles initial = tiles(loop.operands.list().last(count));
    Tiles operands = tiles(loop.operands);
    std::vector<Type> carried = types(loop.results);
    for (const Induction& induction : inductions) {
      Type& type = carried[induction.index];
      type = {type.pointer ? i64 : type.element};
      operands[bounds + induction.index] = zeros({}, type.element);
    }

    Instruction copy{.opcode = loop.opcode};
    for (const Region& inner : loop.regions) {
      const size_t first = inner.arguments.size() - count;
      std::vector<Type> argument_types = types(inner.arguments.list().first(first));
      argument_types.insert(argument_types.end(), carried.begin(), carried.end());
      copy.regions.push_back(region(argument_types, [&](List<Tile> arguments) {
        Tiles visible = arguments;
        for (const Induction& induction : inductions) {
          Tile moved = arguments[first + induction.index];
          if (induction.closed) {
            moved = rounds_before(loop, arguments[0]).to(moved.dtype()) *
                    advance(induction, moved.dtype());
          }
          visible[first + induction.index] = initial[induction.index] + moved;
        }
        bind(inner.arguments, visible);
        Tiles yields = visit_all(inner.body, inner.yields);
        if (&inner != &loop.regions.back()) return yields;
        for (const Induction& induction : inductions) {
          const Tile moved = arguments[first + induction.index];
          yields[induction.index] = moved + advance(induction, moved.dtype());
        }
        return yields;
      }));
    }
    Tiles results = append(std::move(copy), operands, carried);
    for (const Induction& induction : inductions) {
      results[induction.index] = initial[induction.index] + results[induction.index];
    }
    bind(loop.results, results);
  }
};

bool carries_integers(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Instruction& op) {
    if (!is_loop(op.opcode)) return;
    for (const Value result : op.results) {
      found |= function.type(result).pointer || is_integer(function.type(result).element);
    }
  });
  return found;
}

}  // namespace

Function close_inductions(Function function) {
  // What an inner loop moves shows as a plain sum in the outer one only afterwards.
  constexpr int kMostNesting = 4;
  for (int round = 0; round < kMostNesting && carries_integers(function); ++round) {
    Closer closer(function);
    Function closed = closer.run();
    if (!closer.changed) break;
    function = simplify(std::move(closed));
  }
  return function;
}

}  // namespace rushlight::passes
