#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// Inside an op, always give a device: the default one belongs to the user.
extern const Op<Tensor(IntList, TensorOptions)> empty;
extern const Op<Tensor(IntList, TensorOptions)> zeros;
extern const Op<Tensor(IntList, TensorOptions)> ones;
extern const Op<Tensor(IntList, Scalar, TensorOptions)> full;
extern const Op<Tensor(const Tensor&, TensorOptions)> empty_like;
extern const Op<Tensor(const Tensor&, TensorOptions)> zeros_like;
extern const Op<Tensor(const Tensor&, TensorOptions)> ones_like;
extern const Op<Tensor(const Tensor&, Scalar, TensorOptions)> full_like;

/// The resolved device that `options` names, or else the default one.
Device device_of(const TensorOptions& options);
/// `options`, with what it leaves open taken from `model`.
TensorOptions options_like(const Tensor& model, const TensorOptions& options);

}  // namespace rushlight::ops
