#pragma once

#include "rushlight/python/bind.h"

namespace rushlight::python {

bool is_storage(PyObject* object);
/// A flat tensor over all of `storage`. Raises if that does not hold whole elements.
Tensor tensor_over(const Ref<Storage>& storage, DType dtype);

}  // namespace rushlight::python
