#include "rushlight/compiler/passes/value_table.h"

#include <algorithm>

namespace rushlight::passes {

using namespace ir;

size_t ValueTable::Hash::operator()(const Expression& expression) const {
  auto hash = static_cast<size_t>(expression.opcode);
  const auto mix = [&](size_t word) { hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1; };
  mix(static_cast<size_t>(expression.type.element));
  for (const int64_t size : expression.type.shape) mix(size);
  for (const Value operand : expression.operands) mix(operand.id);
  for (const int64_t attribute : expression.attributes) mix(attribute);
  return hash;
}

void ValueTable::open(List<Value> arguments, bool repeats) {
  scopes_.push_back({opened_++, repeats});
  for (const Value argument : arguments) define(argument, scopes_.size() - 1);
}

std::vector<Instruction> ValueTable::close() {
  std::vector<Instruction> body = std::move(scopes_.back().body);
  scopes_.pop_back();
  return body;
}

void ValueTable::append(Instruction instruction) {
  for (const Value result : instruction.results) define(result, scopes_.size() - 1);
  scopes_.back().body.push_back(std::move(instruction));
}

Value ValueTable::intern(Expression expression) {
  auto& [stored, value] = *known_.try_emplace(std::move(expression)).first;
  if (value && in_scope(value)) return value;
  value = function_.add_value(stored.type);
  const size_t depth = depth_for(stored);
  define(value, depth, &stored);
  scopes_[depth].body.push_back({.opcode = stored.opcode,
                                 .results = {value},
                                 .operands = stored.operands,
                                 .attributes = stored.attributes,
                                 .location = location});
  return value;
}

const Expression* ValueTable::match(Value value, Opcode opcode) const {
  const Expression* expression = definitions_[value.id].expression;
  return expression != nullptr && expression->opcode == opcode ? expression : nullptr;
}

std::optional<Bits> ValueTable::constant(Value value) const {
  if (const Expression* broadcast = match(value, Opcode::Broadcast)) value = broadcast->operands[0];
  if (const Expression* constant = match(value, Opcode::Constant)) return constant->attributes[0];
  return std::nullopt;
}

void ValueTable::define(Value value, size_t depth, const Expression* expression) {
  definitions_.resize(function_.types.size());
  definitions_[value.id] = {depth, scopes_[depth].serial, expression};
}

bool ValueTable::in_scope(Value value) const {
  const Definition& definition = definitions_[value.id];
  return definition.depth < scopes_.size() && scopes_[definition.depth].serial == definition.scope;
}

/// Tiles stay put, because holding one across a loop may cost more than computing it again. A
/// promise stays because it may hold only where the loop runs at all.
size_t ValueTable::depth_for(const Expression& expression) const {
  if (expression.opcode == Opcode::Constant) return 0;
  size_t depth = scopes_.size() - 1;
  if (!expression.type.is_scalar() || expression.opcode == Opcode::MultipleOf) return depth;
  size_t outermost = 0;
  for (const Value operand : expression.operands) {
    outermost = std::max(outermost, definitions_[operand.id].depth);
  }
  while (depth > outermost && scopes_[depth].repeats) --depth;
  return depth;
}

}  // namespace rushlight::passes
