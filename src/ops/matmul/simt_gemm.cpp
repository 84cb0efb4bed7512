#include "rushlight/ops/matmul/simt_gemm.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/matmul/simt_tuning.h"

namespace rushlight::ops {
namespace {

using ir::i32;
using ir::i64;
using ir::u32;
using ir::Var;

constexpr int64_t kVectorBytes = 16;

std::atomic<bool> tf32_allowed = false;

void set_options(const GemmTiling& tiling) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
}

Tile block_count(const Tile& size, int64_t block) {
  return (size + (block - 1)).to(ir::u64) / block;
}

Tile start_of(const Tile& number, int64_t block, const Tile& last) {
  return ir::multiple_of(ir::minimum(number.to(i64) * block, last), kStartUnit);
}

Tile add_product(const Tile& sums, Tile a, Tile b, Arithmetic arithmetic) {
  if (a.dtype() != b.dtype()) {
    a = a.to(DType::BFloat16);
    b = b.to(DType::BFloat16);
  }
  if (arithmetic == Arithmetic::Exact) return ir::dot(a, b, sums);
  if (arithmetic == Arithmetic::Coarse) return ir::dot(a, b, sums, ir::DotPrecision::Tf32);
  return sums + ir::dot(a, b, ir::zeros(sums.shape(), sums.dtype()), ir::DotPrecision::Tf32);
}

/// Stores sums. `factors` are those of Fp8Scaling, or none.
void finish_block(Tile sums, const Array& bias, const Array& out, List<Array> factors,
                  List<Tile> scales, const Tile& matrix, const Tile& row, const Tile& column) {
  if (!factors.empty()) {
    const Shape shape = sums.shape();
    sums = sums * factors[0].load({row}, {shape[0]}).unsqueeze(1) *
           factors[1].load({column}, {shape[1]});
  }
  store_product(sums, bias, out, scales, matrix, {row, column});
}

/// Blocks are taken a band of a few block rows at a time, so that those which run together share
/// their operands in the second-level cache. A block has a part for each power of two in its width.
/// Each has its own name for the result in `outs`, so the compiler need not order their stores.
/// With `splits`, the result has that many matrices for each product. No block starts after the row
/// and the column in `last`, so some elements are written twice, with the same value.
void tiled_product(const Array& a, const Array& b, const Array& bias, List<Array> outs,
                   List<Array> factors, List<Tile> scales, const Tile& splits, const Tile& chunk,
                   List<Tile> last, GemmTiling tiling) {
  const int64_t together = tiling.paired ? 2 : 1;
  const int band_height = tiling.paired ? 8 : 16;
  set_options(tiling);
  const Tile rows = block_count(a.size(1), together * tiling.m).to(u32);
  const Tile columns = block_count(b.size(2), tiling.n).to(u32);
  Shape widths;
  Shape starts;
  for (int64_t start = 0; start < tiling.n; start += widths.back()) {
    starts.push_back(start);
    widths.push_back(std::bit_floor<uint16_t>(tiling.n - start));
  }

  const auto compute_block = [&](const Tile& item) {
    const Tile result = item / (rows * columns);
    const Tile index = item - result * (rows * columns);
    const Tile band = index / (columns * band_height);
    const Tile within = index - band * (columns * band_height);
    const Tile height = ir::minimum(rows - band * band_height, band_height);
    Tile block_row = band * band_height + within % height;
    if (tiling.paired) block_row = 2 * block_row + (ir::program_id(0).to(u32) & 1);
    const Tile row = start_of(block_row, tiling.m, last[0]);
    const Tile column = start_of(within / height, tiling.n, last[1]);
    const Tile matrix = result / splits;
    const Tile start = ir::multiple_of((result - matrix * splits).to(i64) * chunk, tiling.k);

    std::vector<Var> sums;
    sums.reserve(outs.size());
    for (size_t i = 0; i < outs.size(); ++i)
      sums.emplace_back(ir::zeros({tiling.m, widths[i]}, compute_type(a.dtype())));
    for (const Tile k : ir::steps(start, ir::minimum(start + chunk, a.size(2)), tiling.k)) {
      const Tile left = a[matrix].load({row, k}, {tiling.m, tiling.k});
      Tiles right;
      for (size_t i = 0; i < outs.size(); ++i)
        right.push_back(b[matrix].load({k, column + starts[i]}, {tiling.k, widths[i]}));
      for (size_t i = 0; i < outs.size(); ++i)
        sums[i] = add_product(sums[i], left, right[i], tiling.arithmetic);
    }
    for (size_t i = 0; i < outs.size(); ++i) {
      const Tile across = column + starts[i];
      if (tiling.flipped) {
        finish_block(sums[i].transposed(), bias, outs[i], factors, scales, result, across, row);
      } else {
        finish_block(sums[i], bias, outs[i], factors, scales, result, row, across);
      }
    }
  };
  const auto of_pairs = [&](const Tile& number) { return tiling.paired ? number >> 1 : number; };
  const Tile first = of_pairs(ir::program_id(0));
  if (!tiling.persistent) return compute_block(first.to(u32));
  const Tile items = (rows * columns * outs[0].size(0).to(u32)).to(i32);
  for (const Tile item : ir::steps(first, items, of_pairs(ir::num_programs(0))))
    compute_block(item.to(u32));
}

constexpr int64_t kSumRows = 8;
constexpr int64_t kSumColumns = 64;

/// Adds up the parts of a product that was split along k.
void sum_splits(const Array& parts, const Array& bias, const Array& out, List<Array> factors,
                List<Tile> scales, const Tile& splits) {
  constexpr int64_t kAtOnce = 4;
  const Tile row = ir::program_id(0).to(i64) * kSumRows;
  const Tile column = ir::program_id(1).to(i64) * kSumColumns;
  const Tile matrix = ir::program_id(2).to(i64);
  const Array own = parts.limited(0, (matrix + 1) * splits);
  Var sums = ir::zeros({1, kSumRows, kSumColumns}, parts.dtype());
  for (const Tile part : ir::steps(matrix * splits, own.size(0), kAtOnce)) {
    for (int64_t i = 0; i < kAtOnce; ++i) sums += own.load({part + i, row, column}, sums.shape());
  }
  finish_block(sums.reshape({kSumRows, kSumColumns}), bias, out, factors, scales, matrix, row,
               column);
}

/// One row times a matrix. Each thread sums the products of its own elements, and the threads meet
/// once, at the end.
void row_product(const Array& a, const Array& b, const Array& bias, const Array& out,
                 List<Tile> scales, GemmTiling tiling) {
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

struct CopyBlock {
  int32_t rows;
  int32_t columns;
};

void copy_blocks(const Array& from, const Array& to, CopyBlock block) {
  const Tile row = ir::program_id(0).to(i64) * block.rows;
  const Tile column = ir::program_id(1).to(i64) * block.columns;
  const Tile matrix = ir::program_id(2);
  to[matrix].store({row, column}, from[matrix].load({row, column}, {block.rows, block.columns}));
}

const Kernel kTiledProduct{"gemm", tiled_product};
const Kernel kSumSplits{"gemm_sum", sum_splits};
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

/// Whether the loads of an operand cannot be pipelined as it lies, and it is read often enough to
/// pay for a copy. With `by_rows` its lines must be rows.
bool needs_copy(const Strided& operand, int64_t readers, bool by_rows) {
  constexpr int64_t kFewReaders = 128;
  constexpr int64_t kFewElements = 1 << 16;
  if (readers < kFewReaders || operand.sizes[1] == 1 || operand.sizes[2] == 1 ||
      operand.sizes[1] * operand.sizes[2] < kFewElements)
    return false;
  const Strided lines = is_by_columns(operand) && !by_rows ? transposed(operand) : operand;
  return lines.strides[2] != 1 ||
         (lines.strides[0] | lines.strides[1]) % (kVectorBytes / size_of(lines.dtype)) != 0 ||
         reinterpret_cast<uintptr_t>(lines.data) % kVectorBytes != 0;
}

/// An operand, or if `copies` a copy of it whose lines start on those of the cache. With `by_rows`
/// they are rows.
class Aligned {
 public:
  Aligned(const Strided& operand, bool copies, bool by_rows) : view(operand) {
    if (!copies) return;
    const bool flips = is_by_columns(operand) && !by_rows;
    Strided from = flips ? transposed(operand) : operand;
    if (from.strides[0] == 0) from.sizes[0] = 1;
    const int64_t line = round_up(from.sizes[2], 8 * kVectorBytes / size_of(from.dtype));
    copy_ = Tensor::empty({from.sizes[0], from.sizes[1], line}, from.dtype, from.storage->device());
    // Whole lines are written, which takes only whole vectors.
    view =
        Strided(copy_, copy_.sizes(), {from.strides[0] == 0 ? 0 : from.sizes[1] * line, line, 1});
    const CopyBlock block = is_by_columns(from) ? CopyBlock{64, 64} : CopyBlock{8, 256};
    kCopyBlocks.launch(
        {ceil_div(from.sizes[1], block.rows), ceil_div(line, block.columns), from.sizes[0]}, from,
        view, block);
    view.sizes = {operand.sizes[0], from.sizes[1], from.sizes[2]};
    if (flips) view = transposed(view);
  }

  Strided view;

 private:
  Tensor copy_;
};

/// Gives each thread four vectors of the matrix in each step.
GemmTiling choose_row_tiling(const Gemm& problem, const runtime::Chip& gpu) {
  const auto vector = static_cast<int16_t>(kVectorBytes / size_of(problem.dtype()));
  const auto vectors = [&](int count) { return static_cast<int16_t>(count * vector); };
  if (is_by_columns(problem.b) || problem.n() == 1) return {1, 4, vectors(128), 4};
  // Narrow strips fill the chip without a second launch to add up parts of k.
  const bool wide = problem.batch() * problem.n() >= gpu.processors * vectors(8);
  return wide ? GemmTiling{1, vectors(8), 128, 8} : GemmTiling{1, vectors(2), 512, 8};
}

/// A bias that is the same in each row, without that dimension.
Strided narrowed(Strided bias) {
  if (bias.storage != nullptr && bias.strides[1] == 0) {
    bias.sizes.erase_at(1);
    bias.strides.erase_at(1);
  }
  return bias;
}

/// Moves the start of `array` along `dim`, and leaves it `size` long.
void narrow(Strided& array, size_t dim, int64_t start, int64_t size) {
  if (array.storage == nullptr) return;
  array.data += start * array.strides[dim] * size_of(array.dtype);
  array.sizes[dim] = size;
}

/// A product with the factors of Fp8Scaling, if it has any.
struct Scaled {
  /// Its rows if `dim` is 1, or else its columns, from `start` to `stop`.
  Scaled part(size_t dim, int64_t start, int64_t stop) const {
    Scaled result = *this;
    Gemm& own = result.problem;
    for (Strided* array : {dim == 1 ? &own.a : &own.b, &own.bias, &own.out})
      narrow(*array, dim, start, stop - start);
    if (!factors.empty()) narrow(result.factors[dim - 1], 0, start, stop - start);
    return result;
  }

  void run(const GemmSchedule& schedule) const {
    const GemmTiling& tiling = schedule.tiling;
    const int64_t splits = schedule.splits;
    const Strided bias = narrowed(problem.bias);
    const Aligned a(problem.a, schedule.realigned[0], false);
    const Aligned b(problem.b, schedule.realigned[1], false);
    const Strided left = tiling.flipped ? transposed(b.view) : a.view;
    const Strided right = tiling.flipped ? transposed(a.view) : b.view;
    const int64_t bytes = size_of(left.dtype);
    const std::array<Argument, 2> last{
        last_start(left.sizes[1], tiling.m, left.strides[2] == 1, bytes),
        last_start(right.sizes[2], tiling.n, right.strides[1] == 1, bytes)};
    const auto multiply = [&](const Strided& added, const Strided& out, List<Strided> scaled_by,
                              List<Argument> scales) {
      const SmallVector<Strided, 3> outs(std::popcount<uint16_t>(tiling.n), out);
      kTiledProduct.launch({schedule.programs}, left, right, added, outs, scaled_by, scales,
                           Argument(splits, u32), round_up(ceil_div(problem.k(), splits), tiling.k),
                           List<Argument>(last.data(), last.size()), tiling);
    };
    if (splits == 1) return multiply(bias, problem.out, factors, problem.scales);

    const int64_t line = round_up(problem.n(), 4);
    const Tensor parts = Tensor::empty({problem.batch() * splits, problem.m(), line},
                                       compute_type(problem.a.dtype), problem.device());
    multiply(Tensor(), parts, {}, {});
    kSumSplits.launch(
        {ceil_div(problem.m(), kSumRows), ceil_div(line, kSumColumns), problem.batch()}, parts,
        bias, problem.out, factors, problem.scales, splits);
  }

  Gemm problem;
  SmallVector<Strided, 2> factors;
};

}  // namespace

bool is_tf32_allowed() { return tf32_allowed.load(std::memory_order_relaxed); }
void allow_tf32(bool allowed) { tf32_allowed = allowed; }

void simt_gemm(const Gemm& problem, const Fp8Scaling* scaling) {
  if (problem.m() == 1 && scaling == nullptr && !must_be_deterministic) {
    const GemmTiling tiling = choose_row_tiling(problem, chip(problem.device()));
    kRowProduct.launch({ceil_div(problem.n(), tiling.n), problem.batch()}, problem.a, problem.b,
                       problem.bias, problem.out, problem.scales, tiling);
    return;
  }
  Arithmetic arithmetic = Arithmetic::Exact;
  Scaled whole{problem};
  if (scaling != nullptr) {
    arithmetic = scaling->fast ? Arithmetic::Coarse : Arithmetic::Stepped;
    whole.factors = {scaling->rows, scaling->columns};
  } else if (problem.a.dtype == DType::Float32 && is_tf32_allowed()) {
    arithmetic = Arithmetic::Coarse;
  }
  // The quickest tensor cores read tf32 and fp8 only along k.
  const bool along_k =
      arithmetic != Arithmetic::Exact && chip(problem.device()).architecture == "sm_90";
  const Strided columns = transposed(problem.b);
  const Aligned a(problem.a, needs_copy(problem.a, problem.n(), along_k), along_k);
  const Aligned b(columns, needs_copy(columns, problem.m(), along_k), along_k);
  whole.problem.a = a.view;
  whole.problem.b = transposed(b.view);

  const auto run = [&](const GemmSchedule& schedule) {
    if (schedule.m == problem.m() && schedule.n == problem.n()) return whole.run(schedule);
    const size_t dim = schedule.m < problem.m() ? 1 : 2;
    const int64_t covered = dim == 1 ? schedule.m : schedule.n;
    whole.part(dim, 0, covered).run(schedule);
    const Scaled rest = whole.part(dim, covered, problem.out.sizes[dim]);
    rest.run(choose_schedule(rest.problem, arithmetic, true));
  };
  run(is_tuning() ? tuned_schedule(whole.problem, arithmetic, run)
                  : choose_schedule(whole.problem, arithmetic, false));
}

}  // namespace rushlight::ops
