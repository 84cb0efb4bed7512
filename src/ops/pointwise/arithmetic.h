#pragma once

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight {

namespace ops {

/// (self, other, alpha = 1)
extern const PointwiseChoice add;
extern const PointwiseChoice sub;
extern const Pointwise mul;
/// (self, other, rounding_mode = None)
extern const PointwiseChoice div;
extern const Pointwise neg;
/// (condition, self, other)
extern const Pointwise where;

}  // namespace ops

inline Tensor operator+(const Box& a, const Box& b) { return ops::add(a, b); }
inline Tensor operator-(const Box& a, const Box& b) { return ops::sub(a, b); }
inline Tensor operator*(const Box& a, const Box& b) { return ops::mul(a, b); }
inline Tensor operator/(const Box& a, const Box& b) { return ops::div(a, b); }
inline Tensor operator-(const Tensor& x) { return ops::neg(x); }

}  // namespace rushlight
