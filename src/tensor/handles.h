#pragma once

// The few ops that folders above `ops` call. Each is found by name, and dispatched as usual.

#include "rushlight/tensor/tensor.h"

namespace rushlight::handles {

Tensor add(const Tensor& a, const Tensor& b);
void add_(const Tensor& target, const Tensor& other);
Tensor alias(const Tensor& self);
Tensor as_strided(const Tensor& self, IntList sizes, IntList strides, int64_t offset);
Tensor clone(const Tensor& self);
void copy_(const Tensor& target, const Tensor& source);
void fill_(const Tensor& target, Scalar value);
Tensor remove_batch_dim(const Tensor& self, int64_t level, int64_t size);
Tensor sum_to_size(const Tensor& self, IntList sizes);
Tensor to(const Tensor& self, Device device, DType dtype);
Tensor zeros_like(const Tensor& self);

}  // namespace rushlight::handles
