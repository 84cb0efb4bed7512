#pragma once

#include "rushlight/base/shape.h"

namespace rushlight {

/// Strides without gaps, in the order that several tensors suggest. Each of `guides` has a stride
/// for each size, which is 0 where it is broadcast. The first that tells two dimensions apart
/// decides between them, and dimensions that none tells apart stay in row-major order.
Shape dense_strides_like_all(IntList sizes, List<IntList> guides);

}  // namespace rushlight
