#pragma once

// Decides, before any code is made, which layout each tile is computed in and how each dot runs.

#include <unordered_map>

#include "rushlight/compiler/simt/dot_layout.h"
#include "rushlight/compiler/simt/facts.h"

namespace rushlight::compiler::simt {

constexpr bool is_store(ir::Opcode opcode) {
  return opcode == ir::Opcode::Store || opcode == ir::Opcode::BlockStore;
}
/// Whether no access may move across an instruction.
inline bool is_fence(const ir::Instruction& instruction) {
  return instruction.opcode == ir::Opcode::Atomic || instruction.opcode == ir::Opcode::Barrier ||
         (instruction.opcode == ir::Opcode::InlineAsm && instruction.attributes[1] == 0);
}
bool has_dot(const ir::Region& region);

struct ValuePlan {
  const ir::Instruction* definition = nullptr;  ///< Null for the argument of a region.
  /// Made of scalars and indices alone, and so computed afresh in each layout that needs it.
  bool recomputed = false;
  std::optional<Layout> layout;  ///< Set unless `recomputed`.
  int uses = 0;
  /// How many of them are dots that read it from shared memory, perhaps transposed.
  int shared_uses = 0;

  bool is_only_shared() const { return shared_uses > 0 && shared_uses == uses; }
};

/// Starts from the layouts that dots and memory accesses want, the largest tiles first, and spreads
/// each as far as it can go, so that few tiles have to change layout.
class Plan {
 public:
  Plan(const ir::Function& function, const Target& target);

  const Target& target() const { return target_; }
  const ValuePlan& operator[](Value value) const { return values_[value.id]; }
  const Facts& facts(Value value) const { return facts_[value.id]; }
  const DotPlan& dot(const ir::Instruction& dot) const { return dots_.at(&dot); }
  bool uses(DotPlan::Unit unit) const;

  Contiguity contiguity(const ir::Instruction& access) const;
  /// The layout in which a load, store or atomic accesses memory.
  Layout access_layout(const ir::Instruction& access) const;
  /// Whether an instruction is a load that can go straight to shared memory, by CopyAsync.
  bool is_copyable(const ir::Instruction& load) const;
  /// How such a load lies in memory, with vectors that stay whole in shared memory.
  Contiguity copy_contiguity(const ir::Instruction& load) const;
  /// Whether two accesses might go through one parameter.
  bool may_overlap(const ir::Instruction& a, const ir::Instruction& b) const;
  /// Whether `value` is a factor of `dot`, perhaps transposed.
  bool reads(const ir::Instruction& dot, Value value) const {
    return unpermuted(dot.operands[0]) == value || unpermuted(dot.operands[1]) == value;
  }
  /// The layout of `value`; for a recomputed one, a plain one.
  Layout layout(Value value) const;
  /// The value that `value` is a Permute of, or itself.
  Value unpermuted(Value value) const;
  /// The dimension of a dot's operand that is contiguous in shared memory.
  size_t inner_dimension(Value operand) const;

 private:
  struct Edge {
    Value to;
    BitMap map;
  };

  void survey(const ir::Region& region);
  void connect(const ir::Instruction& instruction);
  void connect_control(const ir::Instruction& instruction);
  void link(Value a, Value b);
  void link(Value a, Value b, const BitMap& map);
  void spread(std::vector<Value> from);
  void assign_rest();
  void place_operands(const ir::Instruction& dot);
  Value anchor(const ir::Instruction& access) const;

  const ir::Function& function_;
  Target target_;
  int thread_bits_;
  std::vector<Facts> facts_;
  std::vector<ValuePlan> values_;
  std::vector<std::vector<Edge>> edges_;
  std::unordered_map<const ir::Instruction*, DotPlan> dots_;
};

}  // namespace rushlight::compiler::simt
