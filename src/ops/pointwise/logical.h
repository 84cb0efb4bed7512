#pragma once

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

/// These take any dtype, and give bools.
extern const Pointwise logical_and;
extern const Pointwise logical_or;
extern const Pointwise logical_not;

/// These take bools and integers.
extern const Pointwise bitwise_and;
extern const Pointwise bitwise_or;
extern const Pointwise bitwise_not;

}  // namespace rushlight::ops
