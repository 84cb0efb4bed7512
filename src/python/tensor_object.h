#pragma once

#include "rushlight/python/bind.h"

namespace rushlight::python {

struct TensorObject {
  PyObject_HEAD Tensor tensor;
  PyObject* dict;
  PyObject* weak_references;
};

extern PyTypeObject* tensor_type;

inline bool is_tensor(PyObject* object) {
  // Only a heap type can derive from Tensor, which spares numbers and lists the search.
  return Py_IS_TYPE(object, tensor_type) ||
         ((Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE) != 0 &&
          PyType_IsSubtype(Py_TYPE(object), tensor_type) != 0);
}

inline const Tensor& tensor_of(PyObject* object) {
  return reinterpret_cast<TensorObject*>(object)->tensor;
}

/// Wraps a tensor that has no Python object yet in an instance of `type`.
Object wrap_as(PyObject* type, Tensor tensor);

}  // namespace rushlight::python
