#pragma once

// Part of `simplify`: where its output goes.

#include <optional>
#include <unordered_map>

#include "rushlight/ir/evaluate.h"

namespace rushlight::passes {

/// A pure instruction with one result and no region.
struct Expression {
  ir::Opcode opcode;
  ir::Type type;
  ir::Values operands;
  SmallVector<int64_t, 2> attributes;

  friend bool operator==(const Expression&, const Expression&) = default;
};

/// Collects the new bodies of a function's regions, computing each expression only once.
class ValueTable {
 public:
  explicit ValueTable(ir::Function& function) : function_(function) {}

  ir::Type type(ir::Value value) const { return function_.type(value); }

  /// Starts the body of a region. Scalars are hoisted out of one that `repeats`.
  void open(List<ir::Value> arguments, bool repeats);
  [[nodiscard]] std::vector<ir::Instruction> close();

  /// Appends any instruction as it is.
  void append(ir::Instruction instruction);
  /// The value of an equal expression in scope, or else of a new instruction.
  ir::Value intern(Expression expression);

  /// What computes `value`, if it was interned and has this opcode.
  const Expression* match(ir::Value value, ir::Opcode opcode) const;
  /// The bits of a constant, or of the broadcast of one.
  std::optional<ir::Bits> constant(ir::Value value) const;

  /// Given to new instructions.
  ir::Location location;

 private:
  struct Scope {
    int32_t serial;
    bool repeats;
    std::vector<ir::Instruction> body;
  };
  struct Definition {
    size_t depth = 0;
    int32_t scope = -1;
    const Expression* expression = nullptr;
  };
  struct Hash {
    size_t operator()(const Expression& expression) const;
  };

  void define(ir::Value value, size_t depth, const Expression* expression = nullptr);
  bool in_scope(ir::Value value) const;
  size_t depth_for(const Expression& expression) const;

  ir::Function& function_;
  std::vector<Scope> scopes_;
  int32_t opened_ = 0;
  std::vector<Definition> definitions_;
  std::unordered_map<Expression, ir::Value, Hash> known_;
};

}  // namespace rushlight::passes
