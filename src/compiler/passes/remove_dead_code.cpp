#include "rushlight/compiler/passes/remove_dead_code.h"

#include <algorithm>

#include "rushlight/ir/queries.h"

namespace rushlight::passes {
namespace {

using namespace ir;

bool has_effect(const Instruction& op) {
  if (op.opcode != Opcode::For && op.opcode != Opcode::If) {
    return !is_pure(op.opcode) && !is_load(op.opcode);
  }
  return std::any_of(op.regions.begin(), op.regions.end(), [](const Region& region) {
    return std::any_of(region.body.begin(), region.body.end(), has_effect);
  });
}

/// The lists of a control-flow instruction that end with one value for each of its results.
SmallVector<Values*, 6> carriers(Instruction& op) {
  Region& last = op.regions.back();
  if (op.opcode == Opcode::If) return {&op.results, &op.regions[0].yields, &last.yields};
  SmallVector<Values*, 6> lists{&op.results, &op.operands, &last.arguments, &last.yields};
  if (op.opcode == Opcode::While) lists.push_back(&op.regions[0].arguments);
  return lists;
}

Value from_end(const Values& values, size_t count) { return values[values.size() - count]; }

class Liveness {
 public:
  explicit Liveness(Function& function) : live_(function.types.size()) {
    // A use at the top of a loop revives the yield at its bottom, so this takes several rounds.
    while (std::exchange(changed_, false)) mark(function.body);
  }

  void sweep(Region& region) const {
    std::erase_if(region.body, [&](const Instruction& op) { return !is_needed(op); });
    for (Instruction& op : region.body) {
      for (Region& inner : op.regions) sweep(inner);
      if (!is_control_flow(op.opcode)) continue;
      for (size_t back = op.results.size(); back > 0; --back) {
        if (is_live(from_end(op.results, back))) continue;
        for (Values* list : carriers(op)) list->erase_at(list->size() - back);
      }
    }
  }

 private:
  bool is_live(Value value) const { return live_[value.id]; }

  bool is_needed(const Instruction& op) const {
    const auto live = [&](Value value) { return is_live(value); };
    return std::any_of(op.results.begin(), op.results.end(), live) || has_effect(op);
  }

  void mark(List<Value> values) {
    for (const Value value : values) {
      changed_ |= !is_live(value);
      live_[value.id] = true;
    }
  }

  void mark_carried(Instruction& op) {
    for (size_t back = op.results.size(); back > 0; --back) {
      bool used = is_live(from_end(op.results, back));
      for (const Region& inner : op.regions) {
        used |= !inner.arguments.empty() && is_live(from_end(inner.arguments, back));
      }
      if (!used) continue;
      for (const Values* list : carriers(op)) mark({from_end(*list, back)});
    }
  }

  void mark(Region& region) {
    for (auto op = region.body.rbegin(); op != region.body.rend(); ++op) {
      if (!is_needed(*op)) continue;
      mark(op->operands.list().drop_back(is_loop(op->opcode) ? op->results.size() : 0));
      if (is_control_flow(op->opcode)) mark_carried(*op);
      // These yields are a condition or combined values, rather than carried ones.
      if (op->opcode == Opcode::While || op->opcode == Opcode::Reduce ||
          op->opcode == Opcode::Scan) {
        mark(op->regions[0].yields);
      }
      for (Region& inner : op->regions) mark(inner);
    }
  }

  std::vector<bool> live_;
  bool changed_ = true;
};

}  // namespace

ir::Function remove_dead_code(ir::Function function) {
  Liveness(function).sweep(function.body);
  return function;
}

}  // namespace rushlight::passes
