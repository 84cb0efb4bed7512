#include "rushlight/tensor/operator.h"

#include <bit>
#include <map>

#include "rushlight/tensor/destination.h"
#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/overrides.h"
#include "rushlight/tensor/running_op.h"
#include "rushlight/tensor/temporary_base.h"
#include "rushlight/tensor/version.h"

namespace rushlight {
namespace {

Results (*handlers[kLayerCount])(const Call&);

// Functions, since ops register while other files are still being initialised.
std::vector<const Operator*>& operators() {
  static std::vector<const Operator*> registered;
  return registered;
}

std::vector<const Alias*>& aliases() {
  static std::vector<const Alias*> registered;
  return registered;
}

using PartialOverrides = std::map<std::pair<const Operator*, DeviceType>, PartialOverride>;
/// Null until there is one, which spares every other program the search.
PartialOverrides* partial_overrides = nullptr;

Layers active_layers(List<Box> arguments) {
  const ThreadState& state = thread_state();
  Layers layers = state.forced;
  for (const Box& argument : arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (tensor.defined()) layers |= tensor.layers();
    }
  }
  return layers & ~state.suppressed;
}

DeviceType device_type(List<Box> arguments) {
  for (const Box& argument : arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (tensor.defined() && !tensor.device().is_cpu()) return tensor.device().type;
    }
  }
  return DeviceType::CPU;
}

const PartialOverride* partial_override(const Operator& op, List<Box> arguments) {
  const auto found = partial_overrides->find({&op, device_type(arguments)});
  return found != partial_overrides->end() ? &found->second : nullptr;
}

bool can_be_offered(List<Box> arguments, const Tensor& out) {
  if (!out.is_contiguous() || (active_layers(arguments) | active_layers({Box(out)})) != 0)
    return false;
  for (const Box& argument : arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (tensor.defined() && may_overlap(tensor, out)) return false;
    }
  }
  return true;
}

}  // namespace

const Tensor Box::kUndefined;

Operator::Operator(Unlisted, std::string_view schema, Differentiation differentiation)
    : schema_(schema), differentiation_(differentiation) {}

Operator::Operator(std::string_view schema, Forms forms, Differentiation differentiation)
    : schema_(schema), forms_(forms), differentiation_(differentiation) {
  operators().push_back(this);
}

Results Operator::call(List<Box> arguments) const { return dispatch(arguments, false); }

void Operator::call_in_place(List<Box> arguments) const { dispatch(arguments, true); }

void Operator::call_into(List<Box> arguments, TensorList outs) const {
  const auto refuse_history = [&](TensorList tensors) {
    if ((active_layers({Box(tensors)}) & bit(Layer::Autograd)) == 0) return;
    fail("{}: out= does not support automatic differentiation, but an argument requires grad",
         name());
  };
  refuse_history(outs);
  std::optional<Destination> destination;
  if (outs.size() == 1 && can_be_offered(arguments, outs[0])) destination.emplace(name(), outs[0]);
  Tensors results = [&] {
    const Box targets(outs);
    const RunningOp running(name(), {&targets, 1});
    return call(arguments).tensors;
  }();
  refuse_history(results);  // That of a comparison, say, has none.
  if (destination && results.size() == 1) {
    if (results[0].is(outs[0])) return;
    // The op may have made its result from a view of what it was offered.
    if (may_overlap(results[0], outs[0])) {
      const Tensor view = results[0];
      results[0] = Tensor::empty(view.sizes(), view.dtype(), view.device());
      handles::copy_(results[0], view);
    }
  }
  if (results.size() != outs.size()) {
    fail<TypeError>("{}: out= needs {} tensors, but got {}", name(), results.size(), outs.size());
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    check_result_fits(name(), outs[i].sizes(), results[i].dtype(), outs[i]);
    common_device(name(), {results[i], outs[i]});
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    outs[i].resize(results[i].sizes());
    handles::copy_(outs[i], results[i]);
  }
}

Results Operator::dispatch(List<Box> arguments, bool in_place) const {
  if (arguments.size() == arity()) [[likely]] {
    const RunningOp running(name(), arguments, in_place);
    return Call{*this, arguments, in_place, active_layers(arguments)}.proceed();
  }
  invariant(arguments.size() < arity(), "an op was given too many arguments");
  Boxes complete = arguments;
  for (size_t i = arguments.size(); i < arity(); ++i) {
    invariant(schema_.parameters[i].has_default, "an op was given too few arguments");
    complete.push_back(schema_.parameters[i].default_value);
  }
  return dispatch(complete, in_place);
}

Results Call::proceed() const {
  if (remaining == 0) return op.run_on_backend(arguments.data(), in_place);
  const auto inner = static_cast<Layers>(remaining & (remaining - 1));
  const auto handle = handlers[std::countr_zero(remaining)];
  invariant(handle != nullptr, "a dispatch layer has no handler");
  return handle({op, arguments, in_place, inner});
}

Results Operator::run_on_backend(const Box* arguments, bool in_place) const {
  Override chosen = nullptr;
  for (const auto& [type, function] : overrides_) {
    if (type == device_type({arguments, arity()})) chosen = function;
  }
  const PartialOverride* partial =
      partial_overrides != nullptr ? partial_override(*this, {arguments, arity()}) : nullptr;
  if (in_place) {
    const bool overridden = chosen != nullptr || partial != nullptr;
    overridden ? Operator::run_in_place(arguments) : run_in_place(arguments);
    return {};
  }
  if (partial != nullptr) [[unlikely]] {
    if (std::optional<Results> results = (*partial)({arguments, arity()}))
      return std::move(*results);
  }
  Results results = chosen != nullptr ? chosen(arguments) : run(arguments);
  for (const Tensor& result : results.tensors) {
    if (result.defined() && result.impl()->base && !result.requires_grad())
      forget_temporary_base(result);
  }
  return results;
}

void Operator::run_in_place(const Box* arguments) const {
  const Tensor result = [&] {
    const RunningOp not_yet_writing(name(), {});
    return run_on_backend(arguments, false).as<Tensor>();
  }();
  const Tensor& target = arguments[0].tensor();
  if (schema_.is_view) {
    target.rebind(result.storage(), result.dtype(), result.sizes(), result.strides(),
                  result.offset());
    count_change(target);
    return;
  }
  check_result_fits(name(), result.sizes(), result.dtype(), target);
  common_device(name(), {result, target});
  handles::copy_(target, result);
}

void Operator::override_on(DeviceType type, Override function) const {
  overrides_.emplace_back(type, function);
}

void add_override(const Operator& op, DeviceType type, PartialOverride function) {
  if (partial_overrides == nullptr) partial_overrides = new PartialOverrides;
  partial_overrides->insert_or_assign({&op, type}, std::move(function));
}

MappedArguments::MappedArguments(List<Box> arguments,
                                 FunctionRef<Tensor(const Tensor&, size_t)> replace)
    : boxes(arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const Tensor& tensor : arguments[i].tensors()) {
      tensors_.push_back(tensor.defined() ? replace(tensor, i) : Tensor());
    }
  }
  const Tensor* next = tensors_.data();
  for (Box& box : boxes) {
    const size_t count = box.tensors().size();
    if (count > 0) box = box.is_tensor() ? Box(*next) : Box(TensorList(next, count));
    next += count;
  }
}

LayerHandler::LayerHandler(Layer layer, Results (*handle)(const Call&)) {
  handlers[static_cast<int>(layer)] = handle;
}

Alias::Alias(std::string_view name, std::string_view target) : name(name), target(target) {
  aliases().push_back(this);
}

const std::vector<const Operator*>& all_operators() { return operators(); }
const std::vector<const Alias*>& all_aliases() { return aliases(); }

const Operator& find_operator(std::string_view name) {
  for (const Operator* op : operators()) {
    const std::string_view text = op->schema().text;
    if (text.substr(0, text.find('(')) == name) return *op;
  }
  fail<NotImplementedError>("there is no operator named '{}'", name);
}

void check_result_fits(std::string_view op, IntList sizes, DType dtype, const Tensor& target) {
  if (sizes != target.sizes()) {
    fail("{}: the result has shape {}, which does not match the output's shape {}", op, sizes,
         target.sizes());
  }
  if (!can_cast(dtype, target.dtype())) {
    fail("{}: result type {} can't be cast to the desired output type {}", op, dtype,
         target.dtype());
  }
}

Device common_device(std::string_view op, TensorList tensors) {
  std::optional<Device> device;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    if (device && *device != tensor.device()) fail_mixed_devices(op, *device, tensor.device());
    device = tensor.device();
  }
  return device.value_or(kCPU);
}

void fail_mixed_devices(std::string_view op, Device first, Device second) {
  fail("{}: Expected all tensors to be on the same device, but found {} and {}", op, first, second);
}

}  // namespace rushlight
