#include "rushlight/ops/matmul/gemm.h"

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/matmul/cpu_gemm.h"
#include "rushlight/ops/matmul/ordered_gemm.h"
#include "rushlight/ops/matmul/simt_gemm.h"

namespace rushlight::ops {
namespace {

using namespace ir;

struct Block {
  int32_t m;
  int32_t n;
  int32_t k;
};

/// One program for each block of the result. It serves any dtype, strides and device.
void plain_gemm(const Array& a, const Array& b, const Array& bias, const Array& out,
                List<Tile> scales, Block block) {
  const Tile row_blocks = ceil_div(out.size(1), block.m);
  const Tile column_blocks = ceil_div(out.size(2), block.n);
  const Tile index = program_id(0).to(i64);
  const Tile row = index % row_blocks * block.m;
  const Tile column = index / row_blocks % column_blocks * block.n;
  const Tile matrix = index / row_blocks / column_blocks;

  Var sums = zeros({block.m, block.n}, sum_type(a.dtype()));
  for (const Tile k : steps(a.size(2), block.k)) {
    const Tile left = a[matrix].load({row, k}, {block.m, block.k});
    const Tile right = b[matrix].load({k, column}, {block.k, block.n});
    sums = has_dot(a.dtype()) ? dot(left, right, sums) : sums + left * right;
  }
  store_product(sums, bias, out, scales, matrix, {row, column});
}

const Kernel kPlainGemm{"gemm", plain_gemm};

void launch_plain(const Gemm& problem) {
  // Dot takes no wide integers, so those are summed one outer product at a time.
  const Block block{64, 64, has_dot(problem.a.dtype) ? 32 : 1};
  const int64_t blocks =
      rushlight::ceil_div(problem.m(), block.m) * rushlight::ceil_div(problem.n(), block.n);
  kPlainGemm.launch({problem.batch() * blocks}, problem.a, problem.b, problem.bias, problem.out,
                    problem.scales, block);
}

}  // namespace

void store_product(const Tile& sums, const Array& bias, const Array& out, List<Tile> scales,
                   const Tile& matrix, List<ir::Operand> offsets) {
  Tile result = scales.empty() ? sums : sums * scales[0];
  if (bias.base.defined() && bias.rank() == 2) {
    const Tile term = bias[matrix].load({offsets[1]}, {sums.shape()[1]}).to(sums.dtype());
    result = result + (scales.empty() ? term : term * scales[1]);
  } else if (bias.base.defined()) {
    Array added = bias[matrix];
    added.sizes = out[matrix].sizes;  // One set of bounds lets the load and the store share a loop.
    const Tile term = added.load(offsets, sums.shape()).to(sums.dtype());
    result = result + (scales.empty() ? term : term * scales[1]);
  }
  out[matrix].store(offsets, result);
}

void gemm(const Gemm& problem) {
  // A CPU's kernels add along the whole depth in one chain, whose error grows with its length.
  const bool is_deep = must_be_deterministic
                           ? problem.k() > kLongestChain
                           : problem.k() > 4 * kLongestChain && problem.device().is_cpu();
  if (is_deep && is_float(problem.dtype())) return gemm_by_chains(problem);
  if (problem.device().is_cpu() && has_dot(problem.a.dtype)) return cpu_gemm(problem);
  if (is_float(problem.dtype()) && chip(problem.device()).simt) return simt_gemm(problem);
  launch_plain(problem);
}

}  // namespace rushlight::ops
