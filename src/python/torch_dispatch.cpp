// The innermost dispatch layer: `__torch_dispatch__` on subclasses and modes. It turns a call back
// into Python values, and `rushlight.utils._python_dispatch` does the rest.

#include "rushlight/python/torch_dispatch.h"

#include <algorithm>
#include <unordered_map>

#include "rushlight/autograd/history.h"
#include "rushlight/base/scoped_value.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/python/attributes.h"
#include "rushlight/python/autograd.h"
#include "rushlight/python/functions.h"

namespace rushlight::python {
namespace {

Object list_of(const Object& tuple) { return Object::own(PySequence_List(tuple.get())); }

Object unboxed(const Box& box) {
  switch (box.kind()) {
    case Box::Kind::Tensor: return to_python(box.tensor());
    case Box::Kind::Scalar: return to_python(box.scalar());
    case Box::Kind::IntList: return list_of(to_python(box.ints()));
    case Box::Kind::TensorList: return list_of(to_python(box.tensors()));
    case Box::Kind::Text: return to_python(box.text());
    case Box::Kind::DType: return to_python(box.as<DType>());
    case Box::Kind::Device: return to_python(box.as<Device>());
    case Box::Kind::MemoryFormat: return to_python(box.as<MemoryFormat>());
    case Box::Kind::Generator:
      if (box.as<Generator*>() == nullptr) break;
      return wrap_generator(*box.as<Generator*>());
    case Box::Kind::None:
    case Box::Kind::Options: break;
  }
  return none();
}

bool is_default(const Parameter& parameter, const Box& box) {
  if (!parameter.has_default || box.is_tensor() || box.kind() == Box::Kind::TensorList)
    return false;
  const Object usual = unboxed(parameter.default_value);
  const Object given = unboxed(box);
  return Py_TYPE(usual.get()) == Py_TYPE(given.get()) &&
         checked(PyObject_RichCompareBool(usual.get(), given.get(), Py_EQ)) != 0;
}

void set_item(const Object& dict, std::string_view key, const Object& value) {
  checked(PyDict_SetItem(dict.get(), to_python(key).get(), value.get()));
}

/// (args, kwargs), without the defaults that need not be given.
std::pair<Object, Object> python_arguments(const Call& call) {
  const std::vector<Parameter>& parameters = call.op.schema().parameters;
  const Object positional = new_list();
  const Object keywords = Object::own(PyDict_New());
  Py_ssize_t needed = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Box& box = call.arguments[i];
    if (parameters[i].type == ParameterType::Options) {
      const auto options = box.as<TensorOptions>();
      if (options.dtype) set_item(keywords, "dtype", to_python(*options.dtype));
      if (options.device) set_item(keywords, "device", to_python(*options.device));
      if (options.memory_format)
        set_item(keywords, "memory_format", to_python(*options.memory_format));
    } else if (!parameters[i].keyword_only) {
      append(positional, unboxed(box));
      if (!is_default(parameters[i], box)) needed = PyList_GET_SIZE(positional.get());
    } else if (!is_default(parameters[i], box)) {
      set_item(keywords, parameters[i].name, unboxed(box));
    }
  }
  const Object kept = Object::own(PyList_GetSlice(positional.get(), 0, needed));
  return {Object::own(PyList_AsTuple(kept.get())), keywords};
}

/// (function, overload name, whether Python finds it by name), the same tuple each time.
Object description_of(const Call& call) {
  static std::unordered_map<const Operator*, PyObject*> known[2];
  PyObject*& entry = known[call.in_place ? 1 : 0][&call.op];
  if (entry == nullptr) {
    const std::vector<const Operator*>& listed = all_operators();
    entry = tuple_of(function_of(call.op, call.in_place), call.op.schema().overload,
                     std::find(listed.begin(), listed.end(), &call.op) != listed.end())
                .release();
  }
  return Object::borrow(entry);
}

Results boxed_results(const Schema& schema, PyObject* result) {
  if (schema.returns == Schema::Returns::Tensor) return cast<Tensor>(result);
  if (schema.returns == Schema::Returns::Number) {
    if (const std::optional<Scalar> number = as_number(result)) return *number;
    fail<TypeError>("__torch_dispatch__ must return a number for {}, not {}", schema.name,
                    type_name(result));
  }
  Tensors tensors = cast<Tensors>(result);
  const std::string_view declared = schema.text.substr(schema.text.rfind("->"));
  if (schema.returns == Schema::Returns::List) {
    require_defined(tensors);
  } else if (static_cast<int64_t>(tensors.size()) !=
             1 + std::count(declared.begin(), declared.end(), ',')) {
    fail("__torch_dispatch__ returned {} tensors for {}", tensors.size(), schema.text);
  }
  return tensors;
}

Results subclass_layer(const Call& call) {
  if (call.op.differentiation() == Differentiation::Composed) return call.proceed();
  const auto [positional, keywords] = python_arguments(call);
  const Suppressing below(bit(Layer::Autocast) | bit(Layer::Forward) | bit(Layer::Autograd));
  const Object intercept = import("rushlight.utils._python_dispatch").attribute("_intercept");
  const Object result = intercept(description_of(call), positional, keywords);
  if (!call.in_place) return boxed_results(call.op.schema(), result.get());
  // The write went to whatever the target wraps.
  const Tensor& target = call.arguments[0].tensor();
  if (target.storage()->hollow != nullptr && !call.op.schema().is_view)
    target.begin_write(call.op.name());
  return {};
}

const LayerHandler kSubclassLayer{Layer::Subclass, subclass_layer};

Tensor hollow_tensor(const Shape& sizes, const std::optional<Shape>& strides, int64_t offset,
                     const TensorOptions& options) {
  constexpr const char* kNoData =
      "a wrapper subclass has no data of its own; its __torch_dispatch__ must unwrap it";
  const auto storage =
      Storage::make_hollow(ops::device_of(options), std::numeric_limits<int64_t>::max(), kNoData);
  const Shape steps =
      strides ? *strides
              : strides_for(sizes, options.memory_format.value_or(MemoryFormat::Contiguous));
  const DType dtype = options.dtype.value_or(default_dtype());
  const int64_t extent = Tensor::over(storage, dtype, sizes, steps, offset).impl()->extent;
  return Tensor::over(Storage::make_hollow(storage->device(), extent, kNoData), dtype, sizes, steps,
                      offset);
}

void set_layer(Layers& layers, bool present) {
  layers &= ~bit(Layer::Subclass);
  if (present) layers |= bit(Layer::Subclass);
}

void install(PyObject* module) {
  add_functions(
      module,
      {
          function("set_dispatch_mode_active", "",
                   [](bool active) { set_layer(thread_state().forced, active); }),
          // Returns the previous setting.
          function("set_torch_dispatch_disabled", "",
                   [](bool disabled) {
                     const bool before = (thread_state().suppressed & bit(Layer::Subclass)) != 0;
                     set_layer(thread_state().suppressed, disabled);
                     return before;
                   }),
          function("_make_wrapper_subclass",
                   "cls size strides storage_offset memory_format dtype layout device "
                   "pin_memory requires_grad",
                   [](PyObject* type, const Shape& sizes, const std::optional<Shape>& strides,
                      std::optional<int64_t> offset, std::optional<MemoryFormat> format,
                      std::optional<DType> dtype, PyObject* layout, std::optional<Device> device,
                      bool, bool requires_grad) {
                     check_layout(layout);
                     Tensor tensor = hollow_tensor(sizes, strides, offset.value_or(0),
                                                   {dtype, device.value_or(kCPU), format});
                     autograd::set_requires_grad(tensor, requires_grad);
                     Object wrapper = wrap_as(type, std::move(tensor));
                     if (!defines_torch_dispatch(Py_TYPE(wrapper.get())))
                       fail<TypeError>("{} must define __torch_dispatch__",
                                       type_name(wrapper.get()));
                     return wrapper;
                   }),
      });
  add_object(reinterpret_cast<PyObject*>(tensor_type), "_make_wrapper_subclass",
             Object::borrow(module).attribute("_make_wrapper_subclass"));
}

const Part kTorchDispatch{Part::kMembers, install};

}  // namespace

Tensor alias_outside_modes(const Tensor& tensor) {
  Layers& forced = thread_state().forced;
  const ScopedValue<Layers> unseen(forced, forced & ~bit(Layer::Subclass));
  return ops::alias(tensor);
}

bool defines_torch_dispatch(PyTypeObject* type) {
  static PyObject* const name = PyUnicode_InternFromString("__torch_dispatch__");
  return _PyType_Lookup(type, name) != _PyType_Lookup(tensor_type, name);
}

}  // namespace rushlight::python
