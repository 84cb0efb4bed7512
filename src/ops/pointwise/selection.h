#pragma once

// Ops whose every result is one of their operands.

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

/// NaN wins.
extern const Pointwise maximum;
extern const Pointwise minimum;
/// (self, min = none, max = none). A bound is a tensor or a number.
extern const PointwiseChoice clamp;
extern const PointwiseChoice clamp_min;
extern const PointwiseChoice clamp_max;
/// (self, mask, value). The value is a number, or a tensor without dimensions.
extern const PointwiseChoice masked_fill;

}  // namespace rushlight::ops
