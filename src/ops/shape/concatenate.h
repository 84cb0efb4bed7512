#pragma once

#include "rushlight/tensor/tensor.h"

namespace rushlight::ops {

/// Copies `parts` into the new tensor `out`, one after another along `dim`. Those with elements
/// have the shape of `out` in every other dimension.
void concatenate_into(const Tensor& out, TensorList parts, int64_t dim);

}  // namespace rushlight::ops
