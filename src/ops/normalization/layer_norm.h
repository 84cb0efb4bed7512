#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (input, normalized_shape, weight = none, bias = none, eps = 1e-5)
extern const Op<Tensor(const Tensor&, IntList, const Tensor&, const Tensor&, double, bool)>
    layer_norm;

}  // namespace rushlight::ops
