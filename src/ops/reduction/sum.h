#pragma once

#include "rushlight/ops/op.h"
#include "rushlight/ops/reduction/reduce.h"

namespace rushlight::ops {

/// (self, dim = all, keepdim = false, dtype = none)
extern const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> sum;
extern const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> mean;
extern const Op<Tensor(const Tensor&, IntList)> sum_to_size;

/// Spreads the result of a reduction back over the shape that it came from, as a view.
Tensor unreduce(const Tensor& reduced, const Dims& dims, IntList sizes);

}  // namespace rushlight::ops
