#include "rushlight/interop/plugins.h"

#include <deque>

#include "rushlight/backends/plugin/device.h"
#include "rushlight/tensor/overrides.h"

namespace rushlight {
namespace {

/// The arguments and results of a call, as C sees them.
class CallView {
 public:
  /// False if C has no form for it.
  bool add_argument(const Box& box) {
    RushlightArgument& own = arguments_.emplace_back();
    switch (box.kind()) {
      case Box::Kind::None: return true;
      case Box::Kind::Tensor:
      case Box::Kind::TensorList:
        own = {.kind = box.is_tensor() ? RUSHLIGHT_TENSOR : RUSHLIGHT_TENSORS,
               .count = static_cast<int32_t>(box.tensors().size()),
               .tensors = view(box.tensors())};
        return true;
      case Box::Kind::Scalar:
        if (box.scalar().is_complex()) return false;
        own = {.kind = box.scalar().is_float() ? RUSHLIGHT_REAL : RUSHLIGHT_INTEGER,
               .integer = box.scalar().is_float() ? 0 : box.scalar().to_int(),
               .real = box.scalar().to_double()};
        return true;
      case Box::Kind::IntList:
        own = {.kind = RUSHLIGHT_INTEGERS,
               .count = static_cast<int32_t>(box.ints().size()),
               .integers = box.ints().data()};
        return true;
      case Box::Kind::Text:
      case Box::Kind::DType: {
        const bool is_text = box.kind() == Box::Kind::Text;
        own = {
            .kind = RUSHLIGHT_TEXT,
            .text = texts_.emplace_back(is_text ? box.text() : info(box.as<DType>()).name).c_str()};
        return true;
      }
      default: return false;
    }
  }

  RushlightCall with_results(TensorList results) {
    return {static_cast<int32_t>(arguments_.size()), arguments_.data(),
            static_cast<int32_t>(results.size()), view(results)};
  }

 private:
  const RushlightTensor* view(TensorList tensors) {
    std::vector<RushlightTensor>& views = tensors_.emplace_back();
    for (const Tensor& tensor : tensors) {
      views.push_back(tensor.defined()
                          ? RushlightTensor{tensor.data(), info(tensor.dtype()).name.data(),
                                            static_cast<int32_t>(tensor.dim()),
                                            tensor.sizes().data(), tensor.strides().data()}
                          : RushlightTensor{});
    }
    return views.data();
  }

  std::vector<RushlightArgument> arguments_;
  std::deque<std::vector<RushlightTensor>> tensors_;
  std::deque<std::string> texts_;
};

/// Nothing if the tensors among `arguments` are on several devices.
std::optional<Device> only_device(List<Box> arguments) {
  std::optional<Device> device;
  for (const Box& argument : arguments) {
    for (const Tensor& tensor : argument.tensors()) {
      if (!tensor.defined()) continue;
      if (device && device != tensor.device()) return std::nullopt;
      device = tensor.device();
    }
  }
  return device;
}

/// The op's own body checks the arguments and shapes the results, on the meta device. Nothing if it
/// objects, or needs the values.
std::optional<Results> allocate_results(const Operator& op, List<Box> arguments, Device device) {
  Results results;
  try {
    const MappedArguments hollow(arguments, [](const Tensor& tensor, size_t) {
      return Tensor::empty(tensor.sizes(), tensor.strides(), tensor.dtype(), kMeta);
    });
    results = Call{op, hollow.boxes, false, 0}.proceed();
  } catch (const Error&) {
    return std::nullopt;
  }
  for (Tensor& result : results.tensors) {
    if (!result.defined()) continue;
    result = result.is_dense()
                 ? Tensor::empty(result.sizes(), result.strides(), result.dtype(), device)
                 : Tensor::empty(result.sizes(), result.dtype(), device);
  }
  return results;
}

std::optional<Results> run(const RushlightOverride& given, const Operator& op,
                           List<Box> arguments) {
  const std::optional<Device> device = only_device(arguments);
  if (!device) return std::nullopt;
  CallView view;
  for (const Box& argument : arguments) {
    if (!view.add_argument(argument)) return std::nullopt;
  }
  std::optional<Results> results = allocate_results(op, arguments, *device);
  if (!results) return std::nullopt;
  const RushlightCall call = view.with_results(results->tensors);
  auto& owner = static_cast<plugin::PluginDevice&>(runtime::backend(*device));
  int32_t taken = 0;
  owner.submit([&](runtime::Handle stream) {
    owner.library().check(given.run(owner.handle(), stream, &call, &taken),
                          "running its override of {}", op.name());
  });
  return taken != 0 ? std::move(results) : std::nullopt;
}

const Operator& overridable(std::string_view name) {
  const Operator* op = nullptr;
  try {
    op = &find_operator(name);
  } catch (const Error& error) {
    fail("it overrides '{}', but {}", name, std::string_view(error.what()));
  }
  if (op->differentiation() == Differentiation::Composed)
    fail(
        "it overrides '{}', which is made of other ops and gets its gradient from them. Override "
        "those",
        name);
  if (op->schema().is_view || op->schema().returns == Schema::Returns::Number)
    fail("it overrides '{}', whose result is not a new tensor", name);
  return *op;
}

}  // namespace

DeviceType add_plugin(std::string_view name, const RushlightBackend* table) {
  plugin::check_table(table);
  std::vector<const Operator*> ops;
  for (int32_t i = 0; i < table->override_count; ++i)
    ops.push_back(&overridable(table->overrides[i].op));
  const DeviceType type = plugin::Library::add(name, *table);
  for (size_t i = 0; i < ops.size(); ++i) {
    add_override(*ops[i], type, [&given = table->overrides[i], &op = *ops[i]](List<Box> arguments) {
      return run(given, op, arguments);
    });
  }
  return type;
}

}  // namespace rushlight
