#pragma once

#include "rushlight/tensor/tensor.h"

namespace rushlight::python {

/// What `pin_memory=True` asks of a factory: moves its new CPU tensor to page-locked memory.
void pin_new_tensor(const Tensor& tensor);

}  // namespace rushlight::python
