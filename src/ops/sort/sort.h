#pragma once

// Ops that order or search. Every sort is stable, and NaN is above every number. Parameters are as
// in PyTorch.

#include "rushlight/ops/op.h"

namespace rushlight::ops {

// sort.cpp
/// (self, dim = -1, descending = false) gives (values, indices).
extern const Op<Tensors(const Tensor&, int64_t, bool, std::optional<bool>)> sort;
extern const Op<Tensor(const Tensor&, int64_t, bool, bool)> argsort;
/// (self, k, dim = -1, largest = true) gives (values, indices).
extern const Op<Tensors(const Tensor&, int64_t, int64_t, bool, bool)> topk;

// search.cpp
/// (sorted_sequence, self, out_int32 = false, right = false)
extern const Op<Tensor(const Tensor&, const Box&, bool, bool, std::optional<std::string_view>,
                       const Tensor&)>
    searchsorted;

}  // namespace rushlight::ops
