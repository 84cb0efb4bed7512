#pragma once

// Ops that copy elements into a new arrangement. Parameters are as in PyTorch.

#include "rushlight/ops/op.h"

namespace rushlight::ops {

// join.cpp
extern const Op<Tensor(TensorList, int64_t)> cat;
extern const Op<Tensor(TensorList, int64_t)> stack;
extern const Op<Tensors(TensorList, std::optional<std::string_view>)> meshgrid;

// pad.cpp
/// (self, pad, value = 0)
extern const Op<Tensor(const Tensor&, IntList, Scalar)> constant_pad_nd;

// rearrange.cpp
extern const Op<Tensor(const Tensor&, IntList)> flip;
extern const Op<Tensor(const Tensor&, IntList)> repeat;
/// (self, repeats, dim = none)
extern const Op<Tensor(const Tensor&, int64_t, OptionalInt, OptionalInt)> repeat_interleave;

// triangle.cpp
extern const Op<Tensor(const Tensor&, int64_t)> tril;
extern const Op<Tensor(const Tensor&, int64_t)> triu;

/// Whether the elements lie as in a channels-last tensor, and not also as in a row-major one.
MemoryFormat format_in_memory(const Tensor& tensor);

/// The same, but dimensions of size 1 need their strides in that order too. An image that is
/// permuted and then given a batch dimension lacks that, and programs `view` what is made from it.
MemoryFormat suggested_format(const Tensor& tensor);

}  // namespace rushlight::ops
