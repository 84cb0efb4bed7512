#include "rushlight/compiler/passes/rewriter.h"

#include "rushlight/ir/builder.h"

namespace rushlight::passes {
namespace {

using namespace ir;

class Rewriter {
 public:
  Rewriter(const Function& old, Rule rule)
      : old_(old), rule_(rule), builder_(old.name, old.options), renamed_(old.types.size()) {}

  Function run() {
    for (const Value parameter : old_.body.arguments) {
      renamed_[parameter.id] = builder_.parameter(old_.type(parameter));
    }
    for (const Instruction& op : old_.body.body) rewrite(op);
    return builder_.finish();
  }

 private:
  std::vector<Type> types_of(List<Value> values) const {
    std::vector<Type> types;
    for (const Value value : values) types.push_back(old_.type(value));
    return types;
  }

  Values renamed(Values values) const {
    for (Value& value : values) value = renamed_[value.id];
    return values;
  }

  void rename(List<Value> from, List<Value> to) {
    invariant(from.size() == to.size(), "a rule gave the wrong number of results");
    for (size_t i = 0; i < from.size(); ++i) renamed_[from[i].id] = to[i];
  }

  void rewrite(const Instruction& op) {
    Tiles operands;
    for (const Value operand : renamed(op.operands)) operands.push_back(Tile(operand));
    builder_.origin = &op.location;
    const std::optional<Tiles> replacement = rule_(op, operands);
    if (!replacement) return keep(op);
    Values results;
    for (const Tile& result : *replacement) results.push_back(result.value());
    rename(op.results, results);
  }

  void keep(const Instruction& op) {
    Instruction copy{.opcode = op.opcode,
                     .operands = renamed(op.operands),
                     .attributes = op.attributes,
                     .text = op.text};
    for (const Region& region : op.regions) {
      rename(region.arguments, builder_.open_region(types_of(region.arguments)));
      for (const Instruction& inner : region.body) rewrite(inner);
      copy.regions.push_back(builder_.close_region(renamed(region.yields)));
    }
    builder_.origin = &op.location;
    rename(op.results, builder_.append(std::move(copy), types_of(op.results)));
  }

  const Function& old_;
  Rule rule_;
  Builder builder_;
  std::vector<Value> renamed_;
};

}  // namespace

ir::Function rewrite(const ir::Function& function, Rule rule) {
  return Rewriter(function, rule).run();
}

}  // namespace rushlight::passes
