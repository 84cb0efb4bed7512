#pragma once

#include "rushlight/ops/op.h"

namespace rushlight::ops {

/// (self, B, upper, left = true, unitriangular = false)
extern const Op<Tensor(const Tensor&, const Tensor&, bool, bool, bool)> linalg_solve_triangular;

}  // namespace rushlight::ops
