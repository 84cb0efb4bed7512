#pragma once

// The order of a product in deterministic mode. Each element is one chain of multiply-adds that
// starts at zero and runs along the depth. The scales and the bias come last. Since a chain is the
// same in any block, kernels may still choose their blocks by the whole shape.

#include "rushlight/ops/matmul/gemm.h"

namespace rushlight::ops {

/// A deeper product is cut after each so many steps, and the sums of the parts are added in order.
/// That bounds the rounding error, and gives a small result several programs.
inline constexpr int64_t kLongestChain = 16384;

/// `gemm` for floats that are deeper than that. Very deep products on a CPU take it in any mode.
void gemm_by_chains(const Gemm& problem);

}  // namespace rushlight::ops
