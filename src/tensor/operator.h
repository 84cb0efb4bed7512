#pragma once

#include <vector>

#include "rushlight/base/function_ref.h"
#include "rushlight/tensor/schema.h"

namespace rushlight {

namespace autograd {
class Recorder;
}

/// The names under which Python sees an op `foo`. Every op is in `ops.aten`, and a function takes
/// `out=`.
enum Forms : uint8_t {
  kHidden = 0,
  kFunction = 1,  ///< `torch.foo`
  kMethod = 2,    ///< `Tensor.foo`, on the parameter named `self`, if there is one.
  kInPlace = 4,   ///< `Tensor.foo_` and `torch.foo_`
  kUsual = kFunction | kMethod,
  kAllForms = kUsual | kInPlace,
};

constexpr Forms operator|(Forms a, Forms b) {
  return static_cast<Forms>(static_cast<int>(a) | static_cast<int>(b));
}

struct Unlisted {};

enum class Differentiation : uint8_t {
  Derivative,  ///< By `Operator::derive`.
  Composed,    ///< By the ops that it calls.
  Constant,    ///< The results never require grad.
};

/// An op in its boxed form. Ops are constants at namespace scope, and register themselves; those of
/// one name are overloads, tried in the order in which they are defined.
class Operator {
 public:
  using Override = Results (*)(const Box* arguments);

  Operator(std::string_view schema, Forms forms, Differentiation differentiation);
  /// An op that cannot be found by name, and that may be made at any time.
  Operator(Unlisted, std::string_view schema, Differentiation differentiation);
  virtual ~Operator() = default;

  const Schema& schema() const { return schema_; }
  std::string_view name() const { return schema_.name; }
  size_t arity() const { return schema_.parameters.size(); }
  Forms forms() const { return forms_; }
  Differentiation differentiation() const { return differentiation_; }

  /// Dispatches through the layers. Missing trailing arguments take their defaults.
  Results call(List<Box> arguments) const;
  /// The same, but the result overwrites the first argument.
  void call_in_place(List<Box> arguments) const;
  /// The same, but the results go to `outs`, which are resized to fit.
  void call_into(List<Box> arguments, TensorList outs) const;

  /// Has `function` compute this op on one type of device, in place of the generic kernel.
  void override_on(DeviceType type, Override function) const;

  /// Says how gradients flow from the results to the arguments.
  virtual void derive(autograd::Recorder& recorder, const Box* arguments) const = 0;

 protected:
  /// Computes the results, below all layers.
  virtual Results run(const Box* arguments) const = 0;
  /// Unless overridden, runs the op and copies the result.
  virtual void run_in_place(const Box* arguments) const;

 private:
  friend struct Call;

  Results dispatch(List<Box> arguments, bool in_place) const;
  Results run_on_backend(const Box* arguments, bool in_place) const;

  Schema schema_;
  Forms forms_ = kHidden;
  Differentiation differentiation_;
  mutable std::vector<std::pair<DeviceType, Override>> overrides_;
};

/// A call on its way through the layers.
struct Call {
  const Operator& op;
  List<Box> arguments;
  bool in_place;  ///< If so, there are no results.
  Layers remaining;

  /// Hands the call to the next layer, or at last to the backend.
  Results proceed() const;
};

/// The arguments of a call with some of the tensors in them replaced. It owns the replacements.
class MappedArguments {
 public:
  /// `replace` gets each defined tensor, and the index of the argument that it is, or is in.
  MappedArguments(List<Box> arguments, FunctionRef<Tensor(const Tensor&, size_t)> replace);
  MappedArguments(const MappedArguments&) = delete;
  MappedArguments& operator=(const MappedArguments&) = delete;

  Boxes boxes;

 private:
  std::vector<Tensor> tensors_;
};

/// A layer's implementation defines one of these at namespace scope.
struct LayerHandler {
  LayerHandler(Layer layer, Results (*handle)(const Call& call));
};

/// Another name for all overloads of an op.
struct Alias {
  Alias(std::string_view name, std::string_view target);

  std::string_view name;
  std::string_view target;
};

const std::vector<const Operator*>& all_operators();
const std::vector<const Alias*>& all_aliases();
/// `name` is "add" or "max.dim".
const Operator& find_operator(std::string_view name);

/// Raises unless a result of this shape and dtype may overwrite `target`.
void check_result_fits(std::string_view op, IntList sizes, DType dtype, const Tensor& target);

/// The device of all the defined `tensors`. Raises if they differ.
Device common_device(std::string_view op, TensorList tensors);
[[noreturn]] void fail_mixed_devices(std::string_view op, Device first, Device second);

}  // namespace rushlight
