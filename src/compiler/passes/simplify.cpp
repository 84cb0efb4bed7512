#include "rushlight/compiler/passes/simplify.h"

#include "rushlight/compiler/passes/fold.h"
#include "rushlight/compiler/passes/remove_dead_code.h"
#include "rushlight/compiler/passes/rewriter.h"

namespace rushlight::passes {
namespace {

using namespace ir;

/// One round over a function. It leaves behind dead instructions and carried values.
class Simplifier {
 public:
  explicit Simplifier(Function& function)
      : table_(function), replacements_(function.types.size()) {}

  void run(Region& body) {
    forward_unchanged(body);
    rebuild(body, false);
  }

 private:
  Value resolve(Value value) const {
    while (static_cast<size_t>(value.id) < replacements_.size() && replacements_[value.id]) {
      value = replacements_[value.id];
    }
    return value;
  }

  void replace(List<Value> from, List<Value> to) {
    for (size_t i = 0; i < from.size(); ++i) replacements_[from[i].id] = resolve(to[i]);
  }

  /// Replaces what loops and branches only pass along. Going from the inside out does a whole nest
  /// at once, which matters because the builder carries every variable through everything.
  void forward_unchanged(const Region& region) {
    for (const Instruction& op : region.body) {
      if (!is_control_flow(op.opcode)) continue;
      for (const Region& inner : op.regions) forward_unchanged(inner);
      for (size_t i = 0; i < op.results.size(); ++i) forward_unchanged(op, i);
    }
  }

  void forward_unchanged(const Instruction& op, size_t index) {
    const auto carried = [&](const Values& list) {
      return list.list().last(op.results.size())[index];
    };
    const Region& last = op.regions.back();
    const Value next = resolve(carried(last.yields));
    if (op.opcode == Opcode::If) {
      if (next == resolve(carried(op.regions[0].yields))) replace({op.results[index]}, {next});
      return;
    }
    const Value initial = resolve(carried(op.operands));
    if (next != initial && next != carried(last.arguments)) return;
    replace({op.results[index]}, {initial});
    for (const Region& inner : op.regions) replace({carried(inner.arguments)}, {initial});
  }

  void rebuild(Region& region, bool repeats) {
    table_.open(region.arguments, repeats);
    for (Instruction& op : region.body) visit(op);
    for (Value& value : region.yields) value = resolve(value);
    region.body = table_.close();
  }

  void visit(Instruction& op) {
    for (Value& operand : op.operands) operand = resolve(operand);
    table_.location = op.location;
    if (is_pure(op.opcode) && op.results.size() == 1 && op.regions.empty()) {
      Expression expression{op.opcode, table_.type(op.result()), op.operands, op.attributes};
      return replace(op.results, {fold(table_, std::move(expression))});
    }
    if (eliminate(op)) return;
    for (Region& inner : op.regions) rebuild(inner, op.opcode != Opcode::If);
    table_.append(std::move(op));
  }

  /// Returns whether `op` is dealt with.
  bool eliminate(Instruction& op) {
    switch (op.opcode) {
      case Opcode::Split: {
        const Expression* joined = table_.match(op.operands[0], Opcode::Join);
        if (joined != nullptr) replace(op.results, joined->operands);
        return joined != nullptr;
      }
      case Opcode::Load:
      case Opcode::Store:
        if (table_.constant(op.operands[1]) != 0) return false;
        replace(op.results, {op.operands[2]});
        return true;
      case Opcode::Assert:
        if (table_.constant(op.operands[0]) != 1) return false;
        append_passing(op);
        return true;
      case Opcode::If: return eliminate_branch(op);
      case Opcode::For: return eliminate_loop(op);
      default: return false;
    }
  }

  bool eliminate_branch(Instruction& op) {
    const std::optional<Bits> condition = table_.constant(op.operands[0]);
    if (!condition) return false;
    if (*condition != 0) {
      inline_region(op.regions[0], op.results);
      drop_region(op.regions[1]);
    } else {
      drop_region(op.regions[0]);
      inline_region(op.regions[1], op.results);
    }
    return true;
  }

  bool eliminate_loop(Instruction& op) {
    int64_t bounds[3];
    for (size_t i = 0; i < std::size(bounds); ++i) {
      const std::optional<Bits> bound = table_.constant(op.operands[i]);
      if (!bound) return false;
      bounds[i] = integer_value(*bound, table_.type(op.operands[i]).element);
    }
    const uint64_t trips = trip_count(bounds[0], bounds[1], bounds[2]);
    const List<Value> initial = op.operands.list().last(op.results.size());
    Region& body = op.regions[0];
    if (trips == 0) {
      drop_region(body);
      replace(op.results, initial);
    } else if (trips == 1) {
      replace({body.arguments[0]}, {op.operands[0]});
      replace(body.arguments.list().drop_front(), initial);
      inline_region(body, op.results);
    }
    return trips <= 1;
  }

  void inline_region(Region& region, List<Value> results) {
    for (Instruction& op : region.body) visit(op);
    replace(results, region.yields);
  }

  void drop_region(const Region& region) {
    walk(region, [&](const Instruction& op) {
      if (op.opcode == Opcode::Assert) append_passing(op);
    });
  }

  void append_passing(Instruction assertion) {
    assertion.operands = {fold_constant(table_, {DType::Bool}, 1)};
    table_.append(std::move(assertion));
  }

  ValueTable table_;
  std::vector<Value> replacements_;
};

/// Instructions and their results. Another round can find more only if the last one lowered this.
size_t weight(const Function& function) {
  size_t size = 0;
  walk(function.body, [&](const Instruction& op) { size += 1 + op.results.size(); });
  return size;
}

Function simplify_once(Function function) {
  Simplifier(function).run(function.body);
  return remove_dead_code(std::move(function));
}

}  // namespace

ir::Function simplify(ir::Function function) {
  // The first round may grow the function, by splitting constants from their broadcasts.
  function = simplify_once(std::move(function));
  for (size_t before = SIZE_MAX; weight(function) < before;) {
    before = weight(function);
    function = simplify_once(std::move(function));
  }
  // A plain copy sheds the types of the values that are gone.
  return rewrite(function, [](const Instruction&, List<Tile>) { return std::optional<Tiles>(); });
}

}  // namespace rushlight::passes
