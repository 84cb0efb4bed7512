#pragma once

#include "rushlight/python/object.h"

namespace rushlight::python {

/// Whether a subclass of Tensor takes over ops below autograd.
bool defines_torch_dispatch(PyTypeObject* type);

}  // namespace rushlight::python
