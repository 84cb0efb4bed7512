#pragma once

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

/// (self, other). `other` may be a number.
extern const Pointwise eq;
extern const Pointwise ne;
extern const Pointwise lt;
extern const Pointwise le;
extern const Pointwise gt;
extern const Pointwise ge;

extern const Pointwise isnan;
extern const Pointwise isinf;
extern const Pointwise isfinite;
/// (self, other, rtol = 1e-5, atol = 1e-8, equal_nan = false)
extern const Op<Tensor(const Tensor&, const Tensor&, double, double, bool)> isclose;

}  // namespace rushlight::ops
