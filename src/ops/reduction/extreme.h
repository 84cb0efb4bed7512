#pragma once

// The largest and smallest elements. NaN beats every number, and of equals the first wins.

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (self, dim = all, keepdim = false)
extern const Op<Tensor(const Tensor&, IntList, bool)> amax;
extern const Op<Tensor(const Tensor&, IntList, bool)> amin;
/// (self, dim = all, keepdim = false)
extern const Op<Tensor(const Tensor&, OptionalInt, bool)> argmax;
extern const Op<Tensor(const Tensor&, OptionalInt, bool)> argmin;
/// (self, dim, keepdim = false) gives (values, indices).
extern const Op<Tensors(const Tensor&, int64_t, bool)> max_dim;
extern const Op<Tensors(const Tensor&, int64_t, bool)> min_dim;

/// Shares `grad` evenly among the `winners` along `dim`. It broadcasts against them.
Tensor shared_among(const Tensor& winners, const Tensor& grad, IntList dim);

}  // namespace rushlight::ops
