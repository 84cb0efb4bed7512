#pragma once

#include "rushlight/autograd/node.h"
#include "rushlight/python/tensor_object.h"

namespace rushlight::python {

/// The dict that Python sees as the node's `metadata`.
Object metadata_of(autograd::Node& node);

/// Shows the garbage collector the Python objects that only `tensor` keeps alive, through its node.
/// A hook that refers to its own tensor, or a context that holds its output, is then no leak.
int traverse_history(const Tensor& tensor, visitproc visit, void* argument);

/// The backward function of an `autograd.Function`'s node; null for any other node.
PyObject* backward_function_of(const autograd::Node& node);

/// Raises TypeError if any of `tensors` was None.
void require_defined(TensorList tensors);

}  // namespace rushlight::python
