#include "rushlight/compiler/passes/rewriter.h"

#include "rushlight/base/scoped_value.h"
#include "rushlight/ir/idioms.h"

namespace rushlight::passes {
namespace {

using namespace ir;

class RuleRewriter : public Rewriter {
 public:
  RuleRewriter(const Function& function, Rule rule) : Rewriter(function), rule_(rule) {}

 private:
  void visit(const Instruction& op) override {
    const std::optional<Tiles> replacement = rule_(op, tiles(op.operands));
    replacement ? bind(op.results, *replacement) : keep(op);
  }

  Rule rule_;
};

}  // namespace

Function rewrite(const Function& function, Rule rule) { return RuleRewriter(function, rule).run(); }

bool contains(const Region& region, Opcode opcode) {
  bool found = false;
  walk(region, [&](const Instruction& op) { found |= op.opcode == opcode; });
  return found;
}

Rewriter::Rewriter(const Function& old)
    : old(old),
      builder_(old.name, old.options),
      tiles_(old.types.size()),
      definitions_(old.types.size()) {
  walk(old.body, [&](const Instruction& op) {
    for (const Value result : op.results) definitions_[result.id] = &op;
  });
}

Function Rewriter::run() {
  for (const Value parameter : old.body.arguments) {
    tiles_[parameter.id] = Tile(builder_.parameter(old.type(parameter)));
  }
  visit_all(old.body.body, {});
  return builder_.finish();
}

Tiles Rewriter::visit_all(List<Instruction> body, List<Value> yields) {
  for (const Instruction& op : body) {
    const ScopedValue<const Location*> origin(builder_.origin, &op.location);
    visit(op);
  }
  return tiles(yields);
}

void Rewriter::keep(const Instruction& op) {
  Instruction copy{.opcode = op.opcode, .attributes = op.attributes, .text = op.text};
  for (const Region& inner : op.regions) {
    copy.regions.push_back(region(types(inner.arguments), [&](List<Tile> arguments) {
      bind(inner.arguments, arguments);
      return visit_all(inner.body, inner.yields);
    }));
  }
  bind(op.results, append(std::move(copy), tiles(op.operands), types(op.results)));
}

void Rewriter::bind(List<Value> values, List<Tile> tiles) {
  invariant(values.size() == tiles.size(), "a pass gave the wrong number of results");
  for (size_t i = 0; i < values.size(); ++i) tiles_[values[i].id] = tiles[i];
}

Tiles Rewriter::tiles(List<Value> values) const {
  Tiles result;
  for (const Value value : values) result.push_back(tile(value));
  return result;
}

std::vector<Type> Rewriter::types(List<Value> values) const {
  std::vector<Type> result;
  for (const Value value : values) result.push_back(old.type(value));
  return result;
}

const Instruction* Rewriter::match(Value value, Opcode opcode) const {
  const Instruction* found = definition(value);
  return found != nullptr && found->opcode == opcode ? found : nullptr;
}

Region Rewriter::region(List<Type> arguments, FunctionRef<Tiles(List<Tile>)> body) {
  const Tiles yields = body(tiles_of(builder_.open_region(arguments)));
  return builder_.close_region(values_of(yields));
}

Tiles Rewriter::append(Instruction op, List<Tile> operands, List<Type> results) {
  op.operands = values_of(operands);
  return tiles_of(builder_.append(std::move(op), results));
}

}  // namespace rushlight::passes
