#pragma once

#include <vector>

#include "rushlight/ir/function.h"

namespace rushlight::ir {

class Var;

/// Appends instructions to a function. While one exists it is the thread's current builder, which
/// the operations in tile.h use. Builders may nest.
class Builder {
 public:
  explicit Builder(std::string name, Options options = {});
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  static Builder& current();

  Function& function() { return function_; }
  [[nodiscard]] Function finish();

  /// Adds a scalar argument to the kernel.
  Value parameter(Type type);

  /// Appends `instruction`, with a new result for each of `result_types`.
  Values append(Instruction instruction, List<Type> result_types);

  /// Until the matching `close_region`, instructions go into a new region. Returns its arguments.
  Values open_region(List<Type> argument_types);
  [[nodiscard]] Region close_region(List<Value> yields);

  /// Where the next instructions come from.
  Location location;
  /// If set, it stands in for `location`: what a pass writes comes from the code that it replaces.
  const Location* origin = nullptr;

  /// The live variables, which loops and branches carry.
  std::vector<Var*> variables;

 private:
  Function function_;
  std::vector<Region> open_;
  Builder* outer_;
};

}  // namespace rushlight::ir
