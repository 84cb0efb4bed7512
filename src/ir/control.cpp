#include "rushlight/ir/control.h"

#include "rushlight/ir/builder.h"

// Every live variable is carried through every loop and branch. The simplifier drops those that
// do not change.

namespace rushlight::ir {
namespace {

Values variable_values() {
  Values values;
  for (const Var* variable : Builder::current().variables) values.push_back(variable->value());
  return values;
}

std::vector<Type> types_of(List<Value> values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back(Tile(value).type());
  return types;
}

void bind_variables(List<Value> values) {
  const std::vector<Var*>& variables = Builder::current().variables;
  invariant(variables.size() == values.size(), "a variable outlived the region that made it");
  for (size_t i = 0; i < values.size(); ++i) static_cast<Tile&>(*variables[i]) = Tile(values[i]);
}

/// Appends a control-flow instruction whose results are the variables' new values.
void finish(Instruction instruction) {
  bind_variables(Builder::current().append(std::move(instruction), types_of(variable_values())));
}

}  // namespace

Var::Var(const Tile& initial) : Tile(initial) { Builder::current().variables.push_back(this); }

Var::~Var() { std::erase(Builder::current().variables, this); }

Var& Var::operator=(const Operand& next) {
  const Type own = type();
  static_cast<Tile&>(*this) =
      (own.pointer ? next.tile() : next.to(own.element)).broadcast(own.shape);
  return *this;
}

Loop::Loop(const Operand& start, const Operand& stop, const Operand& step) {
  Builder::current().location = stop.location();
  DType counter = i32;
  for (const Operand* bound : {&start, &stop, &step}) {
    if (size_of(bound->tile().dtype()) == 8) counter = i64;
  }
  for (const Operand* bound : {&start, &stop, &step}) {
    operands_.push_back(bound->to(counter).value());
  }
}

Loop::Iterator Loop::begin() {
  operands_.append(variable_values());
  // The step stands in for the counter, which has its type.
  const Values arguments = Builder::current().open_region(types_of(operands_.list().drop_front(2)));
  counter_ = Tile(arguments[0]);
  bind_variables(arguments.list().drop_front());
  return {this};
}

void Loop::close() {
  Instruction loop{.opcode = Opcode::For, .operands = operands_};
  loop.regions.push_back(Builder::current().close_region(variable_values()));
  finish(std::move(loop));
}

void when(const Tile& condition, FunctionRef<void()> then) {
  when(condition, then, [] {});
}

void when(const Tile& condition, FunctionRef<void()> then, FunctionRef<void()> otherwise) {
  Builder& builder = Builder::current();
  Instruction branch{.opcode = Opcode::If, .operands = {condition.to(i1).value()}};
  const Values before = variable_values();
  for (const FunctionRef<void()>& side : {then, otherwise}) {
    builder.open_region({});
    side();
    branch.regions.push_back(builder.close_region(variable_values()));
    bind_variables(before);
  }
  finish(std::move(branch));
}

void repeat_while(FunctionRef<Tile()> condition, FunctionRef<void()> body) {
  Builder& builder = Builder::current();
  Instruction loop{.opcode = Opcode::While, .operands = variable_values()};
  const std::vector<Type> types = types_of(loop.operands);
  bind_variables(builder.open_region(types));
  loop.regions.push_back(builder.close_region({condition().to(i1).value()}));
  bind_variables(builder.open_region(types));
  body();
  loop.regions.push_back(builder.close_region(variable_values()));
  finish(std::move(loop));
}

}  // namespace rushlight::ir
