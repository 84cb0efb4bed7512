#pragma once

#include "rushlight/tensor/box.h"

namespace rushlight {

/// The dtype in which tensors and numbers meet. A tensor with dimensions outranks one without,
/// which outranks a number, unless the lower rank is of a higher category. None is skipped.
DType result_type(List<Box> operands);

/// The dtype that a Python number of this category gets.
DType default_dtype_of(Category category);

/// `number` as an element of `dtype` would hold it.
Scalar rounded_to(Scalar number, DType dtype);

}  // namespace rushlight
