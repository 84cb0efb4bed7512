#pragma once

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

extern const Pointwise relu;
extern const Pointwise sigmoid;
extern const Pointwise log_sigmoid;
extern const Pointwise silu;
/// (self, approximate = "none")
extern const PointwiseChoice gelu;
/// (self, beta = 1, threshold = 20)
extern const Pointwise softplus;

}  // namespace rushlight::ops
