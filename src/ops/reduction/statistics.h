#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

// moments.cpp
/// (self, dim = all, correction = 1, keepdim = false)
extern const Op<Tensor(const Tensor&, IntList, std::optional<Scalar>, bool)> var;
/// The same, giving (variance, mean).
extern const Op<Tensors(const Tensor&, IntList, std::optional<Scalar>, bool)> var_mean;

// logsumexp.cpp
/// (self, dim, keepdim = false)
extern const Op<Tensor(const Tensor&, IntList, bool)> logsumexp;

// vector_norm.cpp
/// (self, ord = 2, dim = all, keepdim = false, dtype = none)
extern const Op<Tensor(const Tensor&, Scalar, IntList, bool, OptionalDType)> linalg_vector_norm;

}  // namespace rushlight::ops
