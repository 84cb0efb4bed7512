// Faster equivalents of `nn.Module.__getattr__` and `nn.Module.__call__`.
//
// The Python methods remain the definition. These functions only take their place in the type slots
// of a class that has not overridden them; should a program assign to either method later, Python
// refills the slots of the classes concerned, and the shortcut is gone.

#include <array>

#include "rushlight/base/scoped_value.h"
#include "rushlight/python/bind.h"
#include "rushlight/python/stack_check.h"

namespace rushlight::python {
namespace {

/// A method that a shortcut stands for.
struct Original {
  PyObject* name = nullptr;
  PyObject* function = nullptr;

  bool is_kept_by(PyTypeObject* type) const { return _PyType_Lookup(type, name) == function; }
};

/// Every reference here is kept for good.
struct Definition {
  Original getattribute;
  Original getattr;
  Original call;
  Original call_impl;
  PyObject* forward = nullptr;
  std::array<PyObject*, 3> registries{};
  std::array<PyObject*, 4> hook_tables{};
  std::array<PyObject*, 4> global_hooks{};
};

Definition definition;

PyObject* intern(const char* text) {
  return Object::own(PyUnicode_InternFromString(text)).release();
}

Original original(PyObject* base, const char* name) {
  PyObject* key = intern(name);
  return {key, Py_XNewRef(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(base), key))};
}

/// A new reference to the parameter, buffer or submodule `name`, or null.
PyObject* find_member(PyObject* state, PyObject* name) {
  for (PyObject* key : definition.registries) {
    const Object registry = Object::borrow(PyDict_GetItem(state, key));
    if (!registry || !PyDict_CheckExact(registry.get())) return nullptr;
    if (PyObject* member = PyDict_GetItem(registry.get(), name)) return Py_NewRef(member);
  }
  return nullptr;
}

Object state_of(PyObject* module) { return Object::own(PyObject_GenericGetDict(module, nullptr)); }

/// Reaches a member without first raising and catching an AttributeError.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  PyObject* ordinary = _PyObject_GenericGetAttrWithDict(self, name, nullptr, /*suppress=*/1);
  if (ordinary != nullptr || PyErr_Occurred() != nullptr) return ordinary;
  PyObject* state = PyObject_GenericGetDict(self, nullptr);
  if (state == nullptr) return nullptr;
  PyObject* member = find_member(state, name);
  Py_DECREF(state);
  // No C++ exception here: `hasattr` makes failure common.
  return member != nullptr
             ? member
             : PyObject_CallFunctionObjArgs(definition.getattr.function, self, name, nullptr);
}

bool is_empty_dict(PyObject* table) {
  return table != nullptr && PyDict_Check(table) && PyDict_GET_SIZE(table) == 0;
}

bool goes_straight_to_forward(PyObject* self) {
  const Object state = state_of(self);
  for (size_t i = 0; i < definition.hook_tables.size(); ++i) {
    if (!is_empty_dict(definition.global_hooks[i]) ||
        !is_empty_dict(PyDict_GetItem(state.get(), definition.hook_tables[i]))) {
      return false;
    }
  }
  return definition.call_impl.is_kept_by(Py_TYPE(self)) &&
         PyDict_GetItem(state.get(), definition.call_impl.name) == nullptr;
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    // An ordinary model may run on a stack that is smaller than the check asks for.
    constexpr int kUncheckedDepth = 16;
    thread_local int depth = 0;
    const ScopedValue deeper(depth, depth + 1);
    if (depth > kUncheckedDepth) require_stack("modules");
    PyObject* name =
        goes_straight_to_forward(self) ? definition.forward : definition.call_impl.name;
    const Object method = Object::own(PyObject_GetAttr(self, name));
    return Object::own(PyObject_Call(method.get(), arguments, keywords));
  });
}

void require_class(PyObject* object) {
  if (!PyType_Check(object) ||
      PyType_HasFeature(reinterpret_cast<PyTypeObject*>(object), Py_TPFLAGS_HEAPTYPE) == 0) {
    fail<TypeError>("expected a class, but got {}", type_name(object));
  }
}

void define_shortcuts(PyObject* base, PyObject* global_hooks) {
  require_class(base);
  Definition fresh{original(base, "__getattribute__"), original(base, "__getattr__"),
                   original(base, "__call__"), original(base, "_call_impl"), intern("forward")};
  if (fresh.getattr.function == nullptr) fail<TypeError>("the base class has no __getattr__");
  fresh.registries = {intern("_parameters"), intern("_buffers"), intern("_modules")};
  fresh.hook_tables = {intern("_forward_pre_hooks"), intern("_forward_hooks"),
                       intern("_backward_pre_hooks"), intern("_backward_hooks")};
  for (size_t i = 0; i < fresh.hook_tables.size(); ++i) {
    fresh.global_hooks[i] =
        Object::own(PyObject_GetAttr(global_hooks, fresh.hook_tables[i])).release();
  }
  definition = fresh;
}

void install_shortcuts(PyObject* subclass) {
  require_class(subclass);
  if (definition.forward == nullptr) fail("no shortcuts have been defined");
  auto* type = reinterpret_cast<PyTypeObject*>(subclass);
  if (definition.getattribute.is_kept_by(type) && definition.getattr.is_kept_by(type)) {
    type->tp_getattro = get_attribute;
  }
  if (definition.call.is_kept_by(type)) type->tp_call = call;
}

const Part kModuleShortcuts{
    Part::kMembers, [](PyObject* module) {
      add_functions(module, {
                                function("define_module_shortcuts", "base global_hooks",
                                         [](PyObject* base, PyObject* global_hooks) {
                                           define_shortcuts(base, global_hooks);
                                         }),
                                function("install_module_shortcuts", "cls",
                                         [](PyObject* subclass) { install_shortcuts(subclass); }),
                            });
    }};

}  // namespace
}  // namespace rushlight::python
