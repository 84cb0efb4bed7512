#pragma once

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

// special.cpp
extern const Pointwise lgamma;
extern const Pointwise digamma;

// incomplete_gamma.cpp
/// (self, output): how the `output` of a gamma distribution moves with its shape `self`, while its
/// quantile stays.
extern const Op<Tensor(const Tensor&, const Tensor&)> standard_gamma_grad;

}  // namespace rushlight::ops
