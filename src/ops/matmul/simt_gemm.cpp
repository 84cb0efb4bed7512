#include "rushlight/ops/matmul/simt_gemm.h"

#include <algorithm>
#include <limits>

namespace rushlight::ops {
namespace {

using ir::i64;
using ir::u32;
using ir::Var;

constexpr int64_t kVectorBytes = 16;

/// The block of the result that one program computes, and how it steps along k.
struct Tiling {
  int16_t m;
  int16_t n;
  int16_t k;
  int16_t warps;
  int16_t stages = 1;
};

void set_options(const Tiling& tiling) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
}

Tile block_count(const Tile& size, int64_t block) {
  return ((size + (block - 1)) >> __builtin_ctzll(block)).to(u32);
}

/// Programs sweep a band of a few block rows at a time, so that those which run together share
/// their operands in the second-level cache.
void tiled_product(const Array& a, const Array& b, const Array& bias, const Array& out,
                   List<Tile> scales, Tiling tiling) {
  constexpr int kBand = 16;
  set_options(tiling);
  const Tile rows = block_count(out.size(1), tiling.m);
  const Tile columns = block_count(out.size(2), tiling.n);
  const Tile index = ir::program_id(0).to(u32);
  const Tile band = index / (columns * kBand);
  const Tile within = index - band * (columns * kBand);
  const Tile height = ir::minimum(rows - band * kBand, kBand);
  const Tile row = (band * kBand + within % height).to(i64) * tiling.m;
  const Tile column = (within / height).to(i64) * tiling.n;
  const Tile matrix = ir::program_id(1);

  Var sums = ir::zeros({tiling.m, tiling.n}, compute_type(out.dtype()));
  for (const Tile k : ir::steps(a.size(2), tiling.k)) {
    sums = ir::dot(a[matrix].load({row, k}, {tiling.m, tiling.k}),
                   b[matrix].load({k, column}, {tiling.k, tiling.n}), sums);
  }
  store_product(sums, bias, out, scales, matrix, {row, column});
}

/// One row times a matrix. Each thread sums the products of its own elements, and the threads meet
/// once, at the end.
void row_product(const Array& a, const Array& b, const Array& bias, const Array& out,
                 List<Tile> scales, Tiling tiling) {
  set_options(tiling);
  const DType wide = compute_type(out.dtype());
  const Tile column = ir::program_id(0).to(i64) * tiling.n;
  const Tile matrix = ir::program_id(1);
  Array row = a[matrix][0];
  row.sizes[0] = b.size(1);

  Var sums = ir::zeros({tiling.k, tiling.n}, wide);
  for (const Tile k : ir::steps(b.size(1), tiling.k)) {
    sums = ir::fma(b[matrix].load({k, column}, {tiling.k, tiling.n}).to(wide),
                   row.load({k}, {tiling.k}).to(wide).unsqueeze(1), sums);
  }
  store_product(ir::sum(sums, 0).unsqueeze(0), bias, out, scales, matrix, {0, column});
}

constexpr int64_t kCopyRows = 4;
constexpr int64_t kCopyColumns = 256;

void copy_blocks(const Array& from, const Array& to) {
  const Tile row = ir::program_id(0).to(i64) * kCopyRows;
  const Tile column = ir::program_id(1).to(i64) * kCopyColumns;
  const Tile matrix = ir::program_id(2);
  to[matrix].store({row, column}, from[matrix].load({row, column}, {kCopyRows, kCopyColumns}));
}

const Kernel kTiledProduct{"gemm", tiled_product};
const Kernel kRowProduct{"gemv", row_product};
const Kernel kCopyBlocks{"gemm_align", copy_blocks};

bool is_by_columns(const Strided& operand) {
  return operand.strides[1] == 1 && operand.strides[2] != 1;
}

Strided transposed(Strided operand) {
  std::swap(operand.sizes[1], operand.sizes[2]);
  std::swap(operand.strides[1], operand.strides[2]);
  return operand;
}

/// An operand whose lines start on vectors, so that its loads can be pipelined. If it is not like
/// that already, and is read often enough to pay for it, it is copied.
class Aligned {
 public:
  Aligned(const Strided& operand, int64_t readers) : view(operand) {
    constexpr int64_t kFewReaders = 128;
    constexpr int64_t kFewElements = 1 << 16;
    if (readers < kFewReaders || operand.sizes[1] == 1 ||
        operand.sizes[1] * operand.sizes[2] < kFewElements)
      return;
    Strided from = is_by_columns(operand) ? transposed(operand) : operand;
    const int64_t vector = kVectorBytes / size_of(from.dtype);
    if (from.strides[0] == 0) from.sizes[0] = 1;
    if (from.strides[2] == 1 && (from.strides[0] | from.strides[1]) % vector == 0 &&
        reinterpret_cast<uintptr_t>(from.data) % kVectorBytes == 0) {
      return;
    }
    const int64_t line = round_up(from.sizes[2], 8 * vector);
    copy_ = Tensor::empty({from.sizes[0], from.sizes[1], line}, from.dtype, from.storage->device());
    view = Strided(copy_, from.sizes, {from.strides[0] == 0 ? 0 : from.sizes[1] * line, line, 1});
    kCopyBlocks.launch(
        {ceil_div(from.sizes[1], kCopyRows), ceil_div(from.sizes[2], kCopyColumns), from.sizes[0]},
        from, view);
    view.sizes[0] = operand.sizes[0];
    if (is_by_columns(operand)) view = transposed(view);
  }

  Strided view;

 private:
  Tensor copy_;
};

/// A tiling, and how fast an H100 runs it compared with the best of its table.
struct Candidate {
  Tiling tiling;
  double speed;
};

constexpr Candidate kTensorCoreTilings[] = {
    {{128, 256, 64, 8, 4}, 1.0}, {{128, 128, 32, 4, 6}, 0.7}, {{64, 128, 64, 4, 4}, 0.65},
    {{64, 64, 64, 4, 4}, 0.45},  {{16, 32, 256, 4, 4}, 0.1},
};
constexpr Candidate kScalarTilings[] = {
    {{128, 64, 16, 4, 3}, 1.0},
    {{64, 64, 32, 4, 3}, 0.93},
    {{32, 32, 32, 4, 4}, 0.56},
    {{16, 32, 64, 4, 4}, 0.35},
};

int64_t block_count(const Gemm& problem, const Tiling& tiling) {
  return ceil_div(problem.m(), tiling.m) * ceil_div(problem.n(), tiling.n);
}

/// The tiling that leaves the busiest multiprocessor the least work.
Tiling choose_tiling(const Gemm& problem, const runtime::Chip& gpu) {
  const bool halves = size_of(problem.dtype()) <= 2;
  const List<Candidate> candidates =
      halves ? List<Candidate>(kTensorCoreTilings, std::size(kTensorCoreTilings))
             : List<Candidate>(kScalarTilings, std::size(kScalarTilings));
  Tiling best = candidates.back().tiling;
  double least = std::numeric_limits<double>::infinity();
  for (const auto& [tiling, speed] : candidates) {
    // The largest need more shared memory than some chips have, and in f64 too many registers.
    const int64_t shared_bytes =
        int64_t{tiling.stages} * (tiling.m + tiling.n) * tiling.k * size_of(problem.dtype());
    if (shared_bytes > gpu.near_bytes || (size_of(problem.dtype()) == 8 && tiling.m > 64)) continue;
    const int64_t rounds = ceil_div(problem.batch() * block_count(problem, tiling), gpu.processors);
    const double time = static_cast<double>(rounds * tiling.m * tiling.n) / speed;
    if (time < least) std::tie(least, best) = std::pair(time, tiling);
  }
  return best;
}

/// Gives each thread four vectors of the matrix in each step.
Tiling choose_row_tiling(const Gemm& problem, const runtime::Chip& gpu) {
  const auto vector = static_cast<int16_t>(kVectorBytes / size_of(problem.dtype()));
  const auto vectors = [&](int count) { return static_cast<int16_t>(count * vector); };
  if (is_by_columns(problem.b) || problem.n() == 1) return {1, 4, vectors(128), 4};
  // Narrow strips fill the chip without a second launch to add up parts of k.
  const bool wide = problem.batch() * problem.n() >= gpu.processors * vectors(8);
  return wide ? Tiling{1, vectors(8), 128, 8} : Tiling{1, vectors(2), 512, 8};
}

}  // namespace

void simt_gemm(const Gemm& problem) {
  const runtime::Chip& gpu = chip(problem.device());
  const bool one_row = problem.m() == 1;
  Tiling tiling = one_row ? choose_row_tiling(problem, gpu) : choose_tiling(problem, gpu);
  const Aligned a(problem.a, problem.n());
  const Aligned b(problem.b, problem.m());
  (one_row ? kRowProduct : kTiledProduct)
      .launch({block_count(problem, tiling), problem.batch()}, a.view, b.view, problem.bias,
              problem.out, problem.scales, tiling);
}

}  // namespace rushlight::ops
