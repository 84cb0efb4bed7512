#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (self, dim, dtype = same)
using SoftmaxOp = Op<Tensor(const Tensor&, int64_t, OptionalDType)>;

extern const SoftmaxOp softmax;
extern const SoftmaxOp log_softmax;
/// As `softmax`, but a row that is all -inf gives zeros rather than NaN.
extern const SoftmaxOp safe_softmax;

}  // namespace rushlight::ops
