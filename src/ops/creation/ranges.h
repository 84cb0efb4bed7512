#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (end, options)
extern const Op<Tensor(Scalar, TensorOptions)> arange;
/// (start, end, step, options)
extern const Op<Tensor(Scalar, Scalar, Scalar, TensorOptions)> arange_start_step;
/// (n, m, options)
extern const Op<Tensor(int64_t, OptionalInt, TensorOptions)> eye;

}  // namespace rushlight::ops
