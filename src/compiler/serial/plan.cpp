#include "rushlight/compiler/serial/plan.h"

#include <algorithm>

namespace rushlight::compiler::serial {
namespace {

using ir::Opcode;
using ir::Value;

/// A formula of up to so many operations, such as an address or a mask, is repeated freely.
constexpr int64_t kCheap = 16;
/// Bounds the recursion that writes out a formula.
constexpr int64_t kDeepest = 200;

class Planner {
 public:
  explicit Planner(const ir::Function& function)
      : function_(function), stored_(function.types.size()), facts_(function.types.size()) {
    weigh(function.body);
    share(function.body);
  }

  std::vector<bool> take() { return std::move(stored_); }

 private:
  struct Facts {
    int64_t cost = 0;  ///< Of one element, up to just past kCheap.
    int64_t depth = 0;
    const void* loop = nullptr;  ///< What the loop that needs the elements is written for.
    bool has_several_loops = false;
  };

  bool is_tile(Value value) const { return function_.type(value).count() > 1; }

  void store(Value value) {
    if (!is_tile(value)) return;
    stored_[value.id] = true;
    facts_[value.id].cost = facts_[value.id].depth = 1;
  }

  /// Stores what is dear and is read out of step with its user, which may then read it many times.
  void weigh(const ir::Region& region) {
    for (const Value argument : region.arguments) store(argument);
    for (const ir::Instruction& op : region.body) {
      const bool moves = op.opcode >= Opcode::Broadcast && op.opcode <= Opcode::Gather;
      Facts own{.cost = moves ? 0 : op.opcode == Opcode::Math ? kCheap : 1};
      for (size_t i = 0; i < op.operands.size(); ++i) {
        const Facts& operand = facts_[op.operands[i].id];
        const bool is_factor = op.opcode == Opcode::Dot && i < 2;
        if (operand.cost > (is_factor ? 1 : kCheap) && (is_factor || moves) &&
            op.opcode != Opcode::Reshape) {
          store(op.operands[i]);
        }
        own.cost = std::min(own.cost + operand.cost, kCheap + 1);
        own.depth = std::max(own.depth, operand.depth + 1);
      }
      for (const ir::Region& inner : op.regions) weigh(inner);
      for (const Value result : op.results) {
        if (is_tile(result)) facts_[result.id] = own;
        if (!is_formula(op.opcode) || own.depth > kDeepest) store(result);
      }
    }
  }

  void need(List<Value> values, const void* loop) {
    for (const Value value : values) {
      Facts& facts = facts_[value.id];
      facts.has_several_loops |= facts.loop != nullptr && facts.loop != loop;
      facts.loop = loop;
    }
  }

  /// Stores what is dear and is needed in several loops.
  void share(const ir::Region& region) {
    for (const Value& yielded : region.yields) need({yielded}, &yielded);
    for (auto op = region.body.rbegin(); op != region.body.rend(); ++op) {
      for (const ir::Region& inner : op->regions) share(inner);
      const void* loop = &*op;
      for (const Value result : op->results) {
        const Facts& facts = facts_[result.id];
        if (facts.has_several_loops && facts.cost > kCheap) store(result);
      }
      if (op->results.size() == 1 && is_tile(op->result()) && !stored_[op->result().id]) {
        loop = facts_[op->result().id].loop;
      }
      need(op->operands, loop);
    }
  }

  const ir::Function& function_;
  std::vector<bool> stored_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<bool> plan_storage(const ir::Function& function) { return Planner(function).take(); }

}  // namespace rushlight::compiler::serial
