#pragma once

#include "rushlight/ops/matmul/gemm.h"

namespace rushlight::ops {

/// `gemm` for floats on a GPU.
void simt_gemm(const Gemm& problem);

}  // namespace rushlight::ops
