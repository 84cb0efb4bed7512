#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// `copy.in_place(target, source)` broadcasts, converts, and crosses devices.
extern const Op<Tensor(const Tensor&, const Tensor&, bool)> copy;
/// `fill.in_place(target, value)`
extern const Op<Tensor(const Tensor&, const Box&)> fill;
extern const Op<Tensor(const Tensor&, OptionalFormat)> clone;
/// These return `self` when it already is as asked.
extern const Op<Tensor(const Tensor&, MemoryFormat)> contiguous;
extern const Op<Tensor(const Tensor&, DType, bool, bool, OptionalFormat)> to_dtype;
/// (self, device, dtype = same)
extern const Op<Tensor(const Tensor&, std::optional<Device>, OptionalDType, bool, bool,
                       OptionalFormat)>
    to;

}  // namespace rushlight::ops
