#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (self, dim, dtype = none)
extern const Op<Tensor(const Tensor&, int64_t, OptionalDType)> cumsum;
extern const Op<Tensor(const Tensor&, int64_t, OptionalDType)> cumprod;
/// (self, dim) gives (values, indices).
extern const Op<Tensors(const Tensor&, int64_t)> cummax;
/// (self, n = 1, dim = -1, prepend = none, append = none)
extern const Op<Tensor(const Tensor&, int64_t, int64_t, const Tensor&, const Tensor&)> diff;

}  // namespace rushlight::ops
