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
/// once, at the end. The programs along z each take a `chunk` of k, and have a result of their own.
void row_product(const Array& a, const Array& b, const Array& bias, const Array& out,
                 List<Tile> scales, const Tile& chunk, GemmTiling tiling) {
  set_options(tiling);
  const DType wide = compute_type(out.dtype());
  const Tile column = ir::program_id(0).to(i64) * tiling.n;
  const Tile matrix = ir::program_id(1).to(i64);
  const Tile start = ir::multiple_of(ir::program_id(2) * chunk, tiling.k);
  Array row = a[matrix][0];
  row.sizes[0] = b.size(1);

  Var sums = ir::zeros({tiling.k, tiling.n}, wide);
  for (const Tile k : ir::steps(start, ir::minimum(start + chunk, b.size(1)), tiling.k)) {
    sums = ir::fma(b[matrix].load({k, column}, {tiling.k, tiling.n}).to(wide),
                   row.load({k}, {tiling.k}).to(wide).unsqueeze(1), sums);
  }
  store_product(ir::sum(sums, 0).unsqueeze(0), bias, out, scales,
                matrix * ir::num_programs(2) + ir::program_id(2), {0, column});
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

/// Which way the lines of a factor should run.
enum class Lines : uint8_t { AsTheyAre, AlongK, AcrossK };

/// Whether the lines of `factor`, which is [batch, size, k], would have to be its columns.
bool takes_columns(const Strided& factor, Lines lines) {
  return lines == Lines::AsTheyAre ? is_by_columns(factor) : lines == Lines::AcrossK;
}

/// Whether `factor` is large, and its lines run the wrong way or do not start on vectors, so that
/// its loads cannot be pipelined.
bool needs_copy(const Strided& factor, Lines lines) {
  constexpr int64_t kFewElements = 1 << 16;
  if (factor.sizes[1] == 1 || factor.sizes[2] == 1 ||
      factor.sizes[1] * factor.sizes[2] < kFewElements)
    return false;
  const Strided rows = takes_columns(factor, lines) ? transposed(factor) : factor;
  return rows.strides[2] != 1 ||
         (rows.strides[0] | rows.strides[1]) % (kVectorBytes / size_of(rows.dtype)) != 0 ||
         reinterpret_cast<uintptr_t>(rows.data) % kVectorBytes != 0;
}

/// The way that pays for a factor whose elements each meet `readers` of the other's.
Lines best_lines(const Gemm& problem, Arithmetic arithmetic, int64_t readers) {
  // The quickest tensor cores read tf32 and fp8 only along k.
  if (arithmetic != Arithmetic::Exact) {
    const bool pays = readers >= 128 && chip(problem.device()).architecture == "sm_90";
    return pays ? Lines::AlongK : Lines::AsTheyAre;
  }
  // Without them, a thread reads several rows of one k at once.
  constexpr int64_t kLeastWork = int64_t{1} << 30;
  const bool pays = readers >= 512 && problem.m() * problem.n() >= kLeastWork / (problem.k() + 1);
  return problem.a.dtype == DType::Float32 && pays ? Lines::AcrossK : Lines::AsTheyAre;
}

/// A factor, or if `copies` a copy of it whose lines start on those of the cache.
class Aligned {
 public:
  Aligned(const Strided& factor, Lines lines) : Aligned(factor, lines, needs_copy(factor, lines)) {}
  Aligned(const Strided& factor, Lines lines, bool copies) : view(factor) {
    if (!copies) return;
    const bool flips = takes_columns(factor, lines);
    Strided from = flips ? transposed(factor) : factor;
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
    view.sizes = {factor.sizes[0], from.sizes[1], from.sizes[2]};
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
  // Unless k is long, narrow strips fill the chip better than a second launch to add up its parts.
  const int64_t parts = std::max<int64_t>(problem.k() / 2048, 1);
  const bool wide = problem.n() > vectors(4) &&
                    problem.batch() * problem.n() * parts >= gpu.processors * vectors(8);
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

/// A product with the factors of Fp8Scaling, if it has any.
struct Scaled {
  /// Its rows if `dim` is 1, or else its columns, from `start` to `stop`.
  Scaled part(size_t dim, int64_t start, int64_t stop) const {
    Scaled result = *this;
    Gemm& own = result.problem;
    for (Strided* array : {dim == 1 ? &own.a : &own.b, &own.bias, &own.out})
      keep_range(*array, dim, start, stop - start);
    if (!factors.empty()) keep_range(result.factors[dim - 1], 0, start, stop - start);
    return result;
  }

  /// Takes the bias, the result, the factors of Fp8Scaling and the scales.
  using Multiply = FunctionRef<void(const Strided&, const Strided&, List<Strided>, List<Argument>)>;

  /// Has `multiply` give the result, or else the sums over each of `splits` parts of k.
  void sum_up(int64_t splits, const Strided& bias, Multiply multiply) const {
    if (splits == 1) return multiply(bias, problem.out, factors, problem.scales);
    const int64_t line = round_up(problem.n(), 4);
    const Tensor parts = Tensor::empty({problem.batch() * splits, problem.m(), line},
                                       compute_type(problem.a.dtype), problem.device());
    multiply(Tensor(), parts, {}, {});
    kSumSplits.launch(
        {ceil_div(problem.m(), kSumRows), ceil_div(line, kSumColumns), problem.batch()}, parts,
        bias, problem.out, factors, problem.scales, splits);
  }

  void run_row() const {
    constexpr int64_t kFewestSteps = 8;
    const runtime::Chip& gpu = chip(problem.device());
    const GemmTiling tiling = choose_row_tiling(problem, gpu);
    const int64_t strips = ceil_div(problem.n(), tiling.n);
    const int64_t programs = problem.batch() * strips;
    const int64_t splits = programs >= gpu.processors
                               ? 1
                               : std::clamp<int64_t>(problem.k() / (kFewestSteps * tiling.k), 1,
                                                     4 * gpu.processors / programs);
    sum_up(splits, problem.bias,
           [&](const Strided& added, const Strided& out, List<Strided>, List<Argument> scales) {
             kRowProduct.launch({strips, problem.batch(), splits}, problem.a, problem.b, added, out,
                                scales, round_up(ceil_div(problem.k(), splits), tiling.k), tiling);
           });
  }

  void run(const GemmSchedule& schedule) const {
    const GemmTiling& tiling = schedule.tiling;
    const int64_t splits = schedule.splits;
    const Aligned a(problem.a, Lines::AsTheyAre, schedule.realigned[0]);
    const Aligned b(transposed(problem.b), Lines::AsTheyAre, schedule.realigned[1]);
    const Strided& left = tiling.flipped ? b.view : a.view;
    const Strided& right = tiling.flipped ? a.view : b.view;
    const auto last_of = [](const Strided& factor, int64_t block) {
      return last_start(factor.sizes[1], block, factor.strides[2] == 1, size_of(factor.dtype));
    };
    const SmallVector<Argument, 2> last{last_of(left, tiling.m), last_of(right, tiling.n)};
    sum_up(splits, narrowed(problem.bias),
           [&](const Strided& added, const Strided& out, List<Strided> scaled_by,
               List<Argument> scales) {
             const SmallVector<Strided, 3> outs(std::popcount<uint16_t>(tiling.n), out);
             kTiledProduct.launch({schedule.programs}, left, transposed(right), added, outs,
                                  scaled_by, scales, Argument(splits, u32),
                                  round_up(ceil_div(problem.k(), splits), tiling.k), last, tiling);
           });
  }

  Gemm problem;
  SmallVector<Strided, 2> factors;
};

}  // namespace

bool is_tf32_allowed() { return tf32_allowed.load(std::memory_order_relaxed); }
void allow_tf32(bool allowed) { tf32_allowed = allowed; }

void simt_gemm(const Gemm& problem, const Fp8Scaling* scaling) {
  Scaled whole{problem};
  if (problem.m() == 1 && scaling == nullptr && !must_be_deterministic) return whole.run_row();
  Arithmetic arithmetic = Arithmetic::Exact;
  if (scaling != nullptr) {
    arithmetic = scaling->fast ? Arithmetic::Coarse : Arithmetic::Stepped;
    whole.factors = {scaling->rows, scaling->columns};
  } else if (problem.a.dtype == DType::Float32 && is_tf32_allowed()) {
    arithmetic = Arithmetic::Coarse;
  }
  const Aligned a(problem.a, best_lines(problem, arithmetic, problem.n()));
  const Aligned b(transposed(problem.b), best_lines(problem, arithmetic, problem.m()));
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
