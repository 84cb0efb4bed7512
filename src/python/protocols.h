#pragma once

#include "rushlight/python/object.h"

namespace rushlight::python {

/// The operators, conversions and subscripts of Tensor.
List<PyType_Slot> protocol_slots();

PyObject* get_item(PyObject* self, PyObject* index);
int set_item(PyObject* self, PyObject* index, PyObject* value);

}  // namespace rushlight::python
