#pragma once

// Converts values, and exposes C++ functions that are not ops:
//
//   function("synchronize", "device", [](Device device) { ... })
//   method("size", "dim", [](const Tensor& self, std::optional<int64_t> dim) { ... })
//   property("shape", [](const Tensor& self) { ... })

#include <optional>
#include <string>

#include "rushlight/python/object.h"
#include "rushlight/tensor/tensor.h"

namespace rushlight::python {

using std::type_identity;

// Each of these raises TypeError for an object of another type.
inline PyObject* from_python(PyObject* object, type_identity<PyObject*>) { return object; }
bool from_python(PyObject* object, type_identity<bool>);
int64_t from_python(PyObject* object, type_identity<int64_t>);
double from_python(PyObject* object, type_identity<double>);
std::string_view from_python(PyObject* object, type_identity<std::string_view>);
Shape from_python(PyObject* object, type_identity<Shape>);
DType from_python(PyObject* object, type_identity<DType>);
/// Also takes a string, or the index of a CUDA device.
Device from_python(PyObject* object, type_identity<Device>);
MemoryFormat from_python(PyObject* object, type_identity<MemoryFormat>);
const Tensor& from_python(PyObject* object, type_identity<Tensor>);
/// None gives an undefined tensor.
Tensors from_python(PyObject* object, type_identity<Tensors>);
Ref<Storage> from_python(PyObject* object, type_identity<Ref<Storage>>);

/// None, or an argument that was left out, is empty.
template <class T>
std::optional<T> from_python(PyObject* object, type_identity<std::optional<T>>) {
  if (object == Py_None) return std::nullopt;
  return from_python(object, type_identity<T>());
}

/// A type of another file joins in by declaring `from_python` in that type's namespace.
template <class T>
decltype(auto) cast(PyObject* object) {
  return from_python(object, type_identity<std::remove_cvref_t<T>>());
}

inline Object to_python(Object object) { return object; }
Object to_python(Scalar number);
Object to_python(std::string_view text);
/// A plain tuple.
Object to_python(IntList values);
Object to_python(DType dtype);
Object to_python(Device device);
/// The one Python object of this tensor; None if it is undefined.
Object to_python(Tensor tensor);
Object to_python(TensorList tensors);
Object to_python(Ref<Storage> storage);
/// A `torch.Size`.
Object to_size(IntList sizes);

template <class... Values>
Object tuple_of(const Values&... values) {
  return Object::own(PyTuple_Pack(sizeof...(values), to_python(values).get()...));
}

namespace detail {

/// The name of a bound function and of its parameters, separated by spaces.
struct Names {
  const char* function;
  std::string_view parameters;
};

/// Puts the arguments of a call in order. What is left out is None.
void arrange(const Names& names, PyObject* const* given, Py_ssize_t positional, PyObject* keywords,
             PyObject** arguments, size_t count);

template <class Body, class Signature = decltype(&Body::operator())>
struct Bound;

template <class Body, class Result, class... Parameters>
struct Bound<Body, Result (Body::*)(Parameters...) const> {
  static inline Names names;

  static Object invoke([[maybe_unused]] PyObject* const* arguments) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      if constexpr (std::is_void_v<Result>) {
        Body()(cast<Parameters>(arguments[I])...);
        return none();
      } else {
        return to_python(Body()(cast<Parameters>(arguments[I])...));
      }
    }(std::index_sequence_for<Parameters...>());
  }

  template <size_t Receivers>
  static PyObject* call(PyObject* self, PyObject* const* given, Py_ssize_t positional,
                        PyObject* keywords) {
    return guarded([&] {
      PyObject* arguments[sizeof...(Parameters) + 1] = {self};
      arrange(names, given, positional, keywords, arguments + Receivers,
              sizeof...(Parameters) - Receivers);
      return invoke(arguments);
    });
  }

  template <size_t Receivers>
  static PyMethodDef define(Names given) {
    names = given;
    auto* const erased = reinterpret_cast<void (*)()>(call<Receivers>);
    return {given.function, reinterpret_cast<PyCFunction>(erased), METH_FASTCALL | METH_KEYWORDS};
  }
};

}  // namespace detail

/// `parameters` names those that may be given as keywords, from the first on, separated by spaces.
/// `Body` is a lambda without captures.
template <class Body>
PyMethodDef function(const char* name, std::string_view parameters, Body) {
  return detail::Bound<Body>::template define<0>({name, parameters});
}

template <class Body>
PyMethodDef method(const char* name, std::string_view parameters, Body) {
  return detail::Bound<Body>::template define<1>({name, parameters});
}

template <class Get>
PyGetSetDef property(const char* name, Get) {
  return {name, [](PyObject* self, void*) {
            return guarded([&] { return detail::Bound<Get>::invoke(&self); });
          }};
}

/// Deleting the attribute sets it to None.
template <class Get, class Set>
PyGetSetDef property(const char* name, Get get, Set) {
  PyGetSetDef definition = property(name, get);
  definition.set = [](PyObject* self, PyObject* value, void*) {
    PyObject* const arguments[] = {self, value != nullptr ? value : Py_None};
    return guarded_status([&] { detail::Bound<Set>::invoke(arguments); });
  };
  return definition;
}

/// The `__new__` of a type. `Body` takes the type as a PyObject*, and then the arguments.
template <class Body>
PyType_Slot constructor(const char* name, std::string_view parameters, Body body) {
  static const PyMethodDef definition = method(name, parameters, body);
  return slot(
      Py_tp_new, +[](PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
        return guarded([&] {
          const Object bound = Object::own(PyCFunction_New(const_cast<PyMethodDef*>(&definition),
                                                           reinterpret_cast<PyObject*>(type)));
          return Object::own(PyObject_Call(bound.get(), arguments, keywords));
        });
      });
}

}  // namespace rushlight::python
