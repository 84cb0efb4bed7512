#pragma once

#include "rushlight/ops/op.h"
#include "rushlight/ops/reduction/reduce.h"

namespace rushlight::ops {

/// (self, dim = all, keepdim = false, dtype = none)
extern const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> sum;
extern const Op<Tensor(const Tensor&, IntList, bool, OptionalDType)> mean;
extern const Op<Tensor(const Tensor&, IntList)> sum_to_size;

/// `dtype` if there is one; otherwise int64 for bools and integers, and a float's own.
DType accumulated_dtype(const Tensor& self, OptionalDType dtype);
/// Reduces the elements of `self` as values of `dtype`.
Tensor accumulate(const Reducer& reducer, const Tensor& self, IntList dim, bool keepdim,
                  DType dtype);

/// Spreads the result of a reduction back over the shape that it came from, as a view.
Tensor unreduce(const Tensor& reduced, const Dims& dims, IntList sizes);

}  // namespace rushlight::ops
