#include "rushlight/python/torch_function.h"

#include <structmember.h>

#include "rushlight/base/scoped_value.h"
#include "rushlight/python/torch_dispatch.h"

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
  if (handler == nullptr || handler == disabled_marker) return false;
  // The inherited handler would wrap results that `__torch_dispatch__` has chosen to leave plain.
  return handler != _PyType_Lookup(tensor_type, attribute_name) || !defines_torch_dispatch(type);
}

bool any_overrides(PyObject* argument) {
  if (!is_tuple_or_list(argument)) return overrides(argument);
  PyObject** items = PySequence_Fast_ITEMS(argument);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(argument); ++i) {
    if (overrides(items[i])) return true;
  }
  return false;
}

/// A function written in Python, made to honour `__torch_function__` as ops do.
struct Overridable {
  vectorcallfunc entry;
  Object function;
};

using OverridableObject = Instance<Overridable>;

PyObject* call_overridable(PyObject* self, PyObject* const* values, size_t count,
                           PyObject* keywords) {
  const Given given{values, static_cast<size_t>(PyVectorcall_NARGS(count)), keywords};
  if (is_intercepted(given)) return guarded([&] { return intercept(self, given); });
  return PyObject_Vectorcall(OverridableObject::of(self).function.get(), values, count, keywords);
}

/// All attributes but its own are the function's.
PyObject* overridable_attribute(PyObject* self, PyObject* name) {
  PyObject* function = OverridableObject::of(self).function.get();
  if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0) return Py_NewRef(function);
  for (const char* own : {"__call__", "__class__", "__reduce__", "__reduce_ex__"}) {
    if (PyUnicode_CompareWithASCIIString(name, own) == 0)
      return PyObject_GenericGetAttr(self, name);
  }
  return PyObject_GetAttr(function, name);
}

void add_overridable_type(PyObject* module) {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, sizeof(PyObject), READONLY},
                                  {}};
  static PyMethodDef methods[] = {
      method("__reduce__", "",
             [](PyObject* self) { return Object::borrow(self).attribute("__name__"); }),
      {}};
  PyType_Slot slots[] = {constructor("overridable", "",
                                     [](PyObject* type, PyObject* function) {
                                       return OverridableObject::make(
                                           reinterpret_cast<PyTypeObject*>(type),
                                           {call_overridable, Object::borrow(function)});
                                     }),
                         slot(Py_tp_dealloc, OverridableObject::destroy),
                         slot(Py_tp_call, PyVectorcall_Call),
                         slot(Py_tp_getattro, overridable_attribute),
                         slot(
                             Py_tp_repr,
                             +[](PyObject* self) {
                               return PyObject_Repr(OverridableObject::of(self).function.get());
                             }),
                         {Py_tp_members, members},
                         {Py_tp_methods, methods},
                         {}};
  add_type(module, {"rushlight._C.overridable", sizeof(OverridableObject), 0,
                    Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE, slots});
}

const Part kOverridable{Part::kTypes, add_overridable_type};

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
  given.put_keywords_in(keywords);
  return import("rushlight.overrides")
      .attribute("_intercept")(Object::borrow(function), positional, keywords);
}

}  // namespace rushlight::python
