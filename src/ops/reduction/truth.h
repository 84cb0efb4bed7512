#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (self, dim = all, keepdim = false). Here an empty list of dims means none of them.
extern const Op<Tensor(const Tensor&, std::optional<IntList>, bool)> any;
extern const Op<Tensor(const Tensor&, std::optional<IntList>, bool)> all;
/// (self, dim = all)
extern const Op<Tensor(const Tensor&, IntList)> count_nonzero;

}  // namespace rushlight::ops
