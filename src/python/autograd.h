#pragma once

#include "rushlight/python/tensor_object.h"

namespace rushlight::python {

/// Raises TypeError if any of `tensors` was None.
void require_defined(TensorList tensors);

}  // namespace rushlight::python
