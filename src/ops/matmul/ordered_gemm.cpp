#include "rushlight/ops/matmul/ordered_gemm.h"

#include <algorithm>

namespace rushlight::ops {
namespace {

constexpr int64_t kRows = 4;
constexpr int64_t kColumns = 256;

/// `sums` is [batch, chains, m, n].
void join_chains(const Array& sums, const Array& bias, const Array& out, List<Tile> scales) {
  const Tile down = ir::ceil_div(out.size(1), kRows);
  const Tile across = ir::ceil_div(out.size(2), kColumns);
  const Tile index = ir::program_id(0).to(ir::i64);
  const Tile column = index % across * kColumns;
  const Tile row = index / across % down * kRows;
  const Tile matrix = index / across / down;
  ir::Var total = ir::zeros({kRows, kColumns}, sums.dtype());
  for (const Tile chain : ir::steps(sums.size(1)))
    total += sums[matrix][chain].load({row, column}, {kRows, kColumns});
  store_product(total, bias, out, scales, matrix, {row, column});
}

const Kernel kJoinChains{"gemm_chains", join_chains};

/// One chain of the matrices from `first` on.
Gemm chain_of(const Gemm& problem, const Tensor& sums, int64_t first, int64_t chain) {
  Gemm part{
      problem.a, problem.b, Tensor(),
      Strided(sums, problem.out.sizes, {sums.stride(0), problem.n(), 1}, chain * sums.stride(1))};
  const int64_t start = chain * kLongestChain;
  const int64_t depth = std::min(kLongestChain, problem.k() - start);
  keep_range(part.a, 2, start, depth);
  keep_range(part.b, 1, start, depth);
  for (Strided* array : {&part.a, &part.b, &part.out})
    keep_range(*array, 0, first, problem.batch() - first);
  return part;
}

}  // namespace

void gemm_by_chains(const Gemm& problem) {
  const int64_t chains = ceil_div(problem.k(), kLongestChain);
  const Tensor sums = Tensor::empty({problem.batch(), chains, problem.m(), problem.n()},
                                    sum_type(problem.a.dtype), problem.device());
  // A launch takes either the whole chains of one matrix, or one chain of every matrix.
  const int64_t whole = problem.k() / kLongestChain;
  const bool by_matrix = problem.batch() < whole;
  for (int64_t matrix = 0; by_matrix && matrix < problem.batch(); ++matrix) {
    Gemm part = chain_of(problem, sums, matrix, 0);
    part.a.sizes[0] = part.b.sizes[0] = part.out.sizes[0] = whole;
    part.a.strides[0] = kLongestChain * part.a.strides[2];
    part.b.strides[0] = kLongestChain * part.b.strides[1];
    part.out.strides[0] = sums.stride(1);
    gemm(part);
  }
  for (int64_t chain = by_matrix ? whole : 0; chain < chains; ++chain)
    gemm(chain_of(problem, sums, 0, chain));
  kJoinChains.launch(
      {problem.batch() * ceil_div(problem.m(), kRows) * ceil_div(problem.n(), kColumns)}, sums,
      problem.bias, problem.out, problem.scales);
}

}  // namespace rushlight::ops
