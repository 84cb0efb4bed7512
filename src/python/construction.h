#pragma once

// Tensors from Python data, and back.

#include "rushlight/python/tensor_object.h"

namespace rushlight::python {

/// Takes a tensor, a NumPy array, a number or nested sequences of those. It shares memory and
/// history with a tensor or array that needs no conversion.
Tensor as_tensor(PyObject* data, std::optional<DType> dtype, std::optional<Device> device);

Object item_of(const Tensor& tensor);
Object to_list(const Tensor& tensor);

}  // namespace rushlight::python
