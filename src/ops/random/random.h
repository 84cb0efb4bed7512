#pragma once

// Random ops. Call those that fill a tensor as `uniform.in_place(tensor)`. Without a generator they
// use the default one of the tensor's device.

#include "rushlight/ops/op.h"

namespace rushlight::ops {

// continuous.cpp
/// (self, from = 0, to = 1, generator)
extern const Op<Tensor(const Tensor&, double, double, Generator*)> uniform;
/// (self, lambd = 1, generator)
extern const Op<Tensor(const Tensor&, double, Generator*)> exponential;

// bernoulli.cpp
/// (self, p = 0.5, generator)
extern const Op<Tensor(const Tensor&, const Box&, Generator*)> bernoulli;
/// (input, p, train)
extern const Op<Tensor(const Tensor&, double, bool)> dropout;

}  // namespace rushlight::ops
