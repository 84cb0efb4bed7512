#include "rushlight/python/torch_function.h"

#include "rushlight/base/scoped_value.h"

namespace rushlight::python {
namespace {

constexpr int64_t kIgnoreSubclasses = 1;
constexpr int64_t kModeIsActive = 2;

thread_local int64_t flags = 0;
/// Spares every call the thread-local look-up until a program uses a mode.
bool modes_were_used = false;
PyObject* attribute_name;
PyObject* disabled_marker;

bool overrides(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type == tensor_type || (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0) return false;
  PyObject* handler = _PyType_Lookup(type, attribute_name);
  return handler != nullptr && handler != disabled_marker;
}

bool any_overrides(PyObject* argument) {
  if (!is_tuple_or_list(argument)) return overrides(argument);
  PyObject** items = PySequence_Fast_ITEMS(argument);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(argument); ++i) {
    if (overrides(items[i])) return true;
  }
  return false;
}

const Part kTorchFunction{
    Part::kMembers, [](PyObject* module) {
      add_functions(
          module,
          {
              function("get_torch_function_flags", "", [] { return flags; }),
              function("set_torch_function_flags", "",
                       [](int64_t value) {
                         flags = value;
                         modes_were_used |= (value & kModeIsActive) != 0;
                       }),
              function("has_torch_function", "",
                       [](PyObject* arguments) {
                         const Items items(arguments);
                         return is_intercepted({items.begin(), items.size()});
                       }),
              // A class that sets `__torch_function__` to this is treated as a plain Tensor.
              function("_disabled_torch_function_impl", "func types args kwargs",
                       [](PyObject* callable, PyObject*, PyObject* arguments, PyObject* keywords) {
                         if (keywords != Py_None && !PyDict_Check(keywords))
                           fail<TypeError>("kwargs must be a dict");
                         const Object positional = Object::own(
                             arguments == Py_None ? PyTuple_New(0) : PySequence_Tuple(arguments));
                         const ScopedValue ignoring(flags, flags | kIgnoreSubclasses);
                         return Object::own(PyObject_Call(
                             callable, positional.get(), keywords == Py_None ? nullptr : keywords));
                       }),
          });
      add_object(module, "TORCH_FUNCTION_IGNORE_SUBCLASSES", to_python(kIgnoreSubclasses));
      add_object(module, "TORCH_FUNCTION_MODE_IS_ACTIVE", to_python(kModeIsActive));
      attribute_name = Object::own(PyUnicode_InternFromString("__torch_function__")).release();
      disabled_marker = Object::borrow(module).attribute("_disabled_torch_function_impl").release();
    }};

}  // namespace

bool is_intercepted(const Given& given) {
  if (modes_were_used && (flags & kModeIsActive) != 0) return true;
  for (size_t i = 0; i < given.positional + given.keyword_count(); ++i) {
    if (any_overrides(given.values[i])) return (flags & kIgnoreSubclasses) == 0;
  }
  return false;
}

Object intercept(PyObject* function, const Given& given) {
  const Object positional = Object::own(PyTuple_New(static_cast<Py_ssize_t>(given.positional)));
  for (size_t i = 0; i < given.positional; ++i) {
    PyTuple_SET_ITEM(positional.get(), i, Py_NewRef(given.values[i]));
  }
  const Object keywords = Object::own(PyDict_New());
  for (size_t i = 0; i < given.keyword_count(); ++i) {
    checked(PyDict_SetItem(keywords.get(), PyTuple_GET_ITEM(given.keywords, i),
                           given.values[given.positional + i]));
  }
  return import("rushlight.overrides")
      .attribute("_intercept")(Object::borrow(function), positional, keywords);
}

}  // namespace rushlight::python
