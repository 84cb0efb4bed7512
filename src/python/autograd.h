#pragma once

#include "rushlight/autograd/node.h"
#include "rushlight/python/tensor_object.h"

namespace rushlight::python {

/// The dict that Python sees as the node's `metadata`.
Object metadata_of(autograd::Node& node);

/// Raises TypeError if any of `tensors` was None.
void require_defined(TensorList tensors);

}  // namespace rushlight::python
