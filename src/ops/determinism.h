#pragma once

// The policy of `torch.use_deterministic_algorithms`. While it is on, the order in which floats are
// added depends on how many there are and on their dtype. It does not depend on timing, the number
// of threads, the other rows of a batch, strides, alignment or tuning. Ops keep to that in one of
// three ways:
//
// - Products are one chain of multiply-adds along the depth, which any blocks can follow. See
//   matmul/ordered_gemm.h.
// - A sum along a row is a tree whose shape the compiler picks. So the tiling is chosen by the
//   row's length alone, and the operands go through `uniform_rows`, which leaves one kernel for any
//   batch.
// - Writes at indices reach each element in row-major order, without float atomics.

#include <atomic>

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

extern std::atomic<bool> must_be_deterministic;

/// `tensor`, which may be undefined, under the given geometry. In deterministic mode, what a kernel
/// is told of it follows from its dtype and its last size alone. If that takes a copy, the copy is
/// added to `copies`; a new, contiguous tensor never does, so it may be written through the result.
Strided uniform_rows(const Tensor& tensor, IntList sizes, IntList strides, Tensors& copies);
Strided uniform_rows(const Tensor& tensor, Tensors& copies);

}  // namespace rushlight::ops
