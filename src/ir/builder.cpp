#include "rushlight/ir/builder.h"

namespace rushlight::ir {
namespace {

thread_local Builder* current_builder = nullptr;

}  // namespace

Builder::Builder(std::string name, Options options)
    : function_{.name = std::move(name), .options = options},
      open_(1),
      outer_(std::exchange(current_builder, this)) {}

Builder::~Builder() { current_builder = outer_; }

Builder& Builder::current() {
  invariant(current_builder != nullptr, "a tile was used outside a kernel");
  return *current_builder;
}

Function Builder::finish() {
  invariant(open_.size() == 1, "a kernel left a loop early");
  function_.body = std::move(open_.front());
  return std::move(function_);
}

Value Builder::parameter(Type type) {
  const Value value = function_.add_value(std::move(type));
  open_.front().arguments.push_back(value);
  return value;
}

Values Builder::append(Instruction instruction, List<Type> result_types) {
  for (const Type& type : result_types) instruction.results.push_back(function_.add_value(type));
  instruction.location = origin != nullptr ? *origin : location;
  return open_.back().body.emplace_back(std::move(instruction)).results;
}

Values Builder::open_region(List<Type> argument_types) {
  Region& region = open_.emplace_back();
  for (const Type& type : argument_types) region.arguments.push_back(function_.add_value(type));
  return region.arguments;
}

Region Builder::close_region(List<Value> yields) {
  Region region = std::move(open_.back());
  open_.pop_back();
  region.yields = yields;
  return region;
}

}  // namespace rushlight::ir
