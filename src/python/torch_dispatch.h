#pragma once

#include "rushlight/python/object.h"
#include "rushlight/tensor/tensor.h"

namespace rushlight::python {

/// Whether a subclass of Tensor takes over ops below autograd.
bool defines_torch_dispatch(PyTypeObject* type);

/// An alias for `wrap_as`. One that a mode had seen would have a Python object already.
Tensor alias_outside_modes(const Tensor& tensor);

}  // namespace rushlight::python
