#pragma once

// Python objects and exceptions, as C++ sees them.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string_view>
#include <utility>

#include "rushlight/base/error.h"
#include "rushlight/base/ref.h"

namespace rushlight::python {

/// Thrown when a Python exception has been set. It holds that exception while the stack unwinds,
/// since destructors may run Python code.
class PythonError final : public std::exception {
 public:
  PythonError();
  PythonError(const PythonError& other);
  PythonError& operator=(const PythonError&) = delete;
  ~PythonError() override;
  void restore();

 private:
  PyObject* parts_[3] = {};
};

[[noreturn]] void throw_python_error();

/// An owned reference.
class Object {
 public:
  Object() = default;
  Object(const Object& other) : object_(Py_XNewRef(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  ~Object() { Py_XDECREF(object_); }
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  /// Takes the result of a C API call, and throws if that failed.
  static Object own(PyObject* result) {
    if (result == nullptr) throw_python_error();
    return Object(result);
  }
  static Object borrow(PyObject* object) { return Object(Py_XNewRef(object)); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }
  Object attribute(const char* name) const { return own(PyObject_GetAttrString(object_, name)); }
  template <class... Objects>
  Object operator()(const Objects&... arguments) const {
    return own(PyObject_CallFunctionObjArgs(object_, arguments.get()..., nullptr));
  }

 private:
  explicit Object(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

/// For C API calls that return a negative number on failure.
template <class Status>
Status checked(Status status) {
  if (status < 0) throw_python_error();
  return status;
}

inline Object none() { return Object::borrow(Py_None); }
inline Object new_list() { return Object::own(PyList_New(0)); }
inline void append(const Object& list, const Object& item) {
  checked(PyList_Append(list.get(), item.get()));
}
inline Object import(const char* name) { return Object::own(PyImport_ImportModule(name)); }
inline std::string_view type_name(PyObject* object) { return Py_TYPE(object)->tp_name; }

/// The items of a sequence. They are held in a tuple, so no Python code can pull them away.
class Items {
 public:
  explicit Items(PyObject* sequence) : tuple_(Object::own(PySequence_Tuple(sequence))) {}

  size_t size() const { return PyTuple_GET_SIZE(tuple_.get()); }
  PyObject* const* begin() const { return reinterpret_cast<PyTupleObject*>(tuple_.get())->ob_item; }
  PyObject* const* end() const { return begin() + size(); }
  PyObject* operator[](size_t i) const { return begin()[i]; }

 private:
  Object tuple_;
};

inline bool is_tuple_or_list(PyObject* object) {
  return PyTuple_Check(object) || PyList_Check(object);
}

/// Counts against the interpreter's limit on recursion. `where` ends the error's message.
class Nesting {
 public:
  explicit Nesting(const char* where) {
    if (Py_EnterRecursiveCall(where) != 0) throw_python_error();
  }
  ~Nesting() { Py_LeaveRecursiveCall(); }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
};

/// Holds the interpreter's lock, for code that C++ may reach from any thread.
class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_;
};

/// Turns the C++ exception being handled into a Python one.
void raise_current_exception() noexcept;

/// The edge between Python and C++: no exception may cross it.
template <class Body>
PyObject* guarded(const Body& body) {
  try {
    return body().release();
  } catch (const std::exception&) {
    raise_current_exception();
    return nullptr;
  }
}

/// The same, for a slot that returns 0 or -1.
template <class Body>
int guarded_status(const Body& body) {
  try {
    body();
    return 0;
  } catch (const std::exception&) {
    raise_current_exception();
    return -1;
  }
}

/// A share of the module's set-up. A file defines one at namespace scope.
struct Part {
  /// Types come first, so that the rest can use and extend them.
  enum Stage : uint8_t { kTypes, kMembers };

  Part(Stage stage, void (*install)(PyObject* module));
};

void add_object(PyObject* owner, const char* name, const Object& value);
/// Makes a type, and adds it to `module` under the last part of its name.
PyTypeObject* add_type(PyObject* module, PyType_Spec spec, PyTypeObject* base = nullptr);
void add_functions(PyObject* module, List<PyMethodDef> functions);
void add_methods(PyTypeObject* type, List<PyMethodDef> methods);
void add_properties(PyTypeObject* type, List<PyGetSetDef> properties);

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

/// An instance of a type whose contents are one C++ value.
template <class T>
struct Instance {
  PyObject_HEAD T value;

  static T& of(PyObject* object) { return reinterpret_cast<Instance*>(object)->value; }
  static Object make(PyTypeObject* type, T value) {
    Object object = Object::own(type->tp_alloc(type, 0));
    new (&of(object.get())) T(std::move(value));
    return object;
  }
  static void destroy(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    of(object).~T();
    type->tp_free(object);
    Py_DECREF(type);
  }
};

}  // namespace rushlight::python
