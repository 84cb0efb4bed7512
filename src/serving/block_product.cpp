#include "rushlight/serving/block_product.h"

#include <algorithm>

#include "rushlight/ops/matmul/cpu_gemm.h"

namespace rushlight::serving {
namespace {

/// From this depth on, a sum of products of int8 might not fit an int32.
constexpr int64_t kTooDeepForInt32 = 1 << 17;
/// An e4m3 whose bits are moved into an f16 is this many times too small.
constexpr double kE4M3Unit = 256;

/// Goes through f16, which takes a few operations on bits where going to f32 takes a dozen.
Tile as_factor(const Tile& block, DType factor) {
  if (block.dtype() == factor || !is_float8(block.dtype())) return block.to(factor);
  const Tile bits = block.bitcast(DType::Int8).to(DType::Int16);
  if (block.dtype() == DType::Float8E5M2) return (bits << 8).bitcast(DType::Float16).to(factor);
  // The top bit of the exponent holds a copy of the sign. It is cleared, or for NaN set, by the
  // same bit of a sum that carries into it only for NaN.
  const Tile moved = bits << 7;
  return (moved ^ ((moved + 0x80) & 0x4000)).bitcast(DType::Float16).to(factor);
}

/// What the result must be multiplied by after `as_factor`.
double unit_of(DType stored, DType factor) {
  return stored == DType::Float8E4M3FN && factor != stored ? kE4M3Unit : 1;
}

/// Each thread of a GPU sums the products of its own elements, and the threads meet at the end.
Tile multiply_row(const Array& row, const Array& right, const Tile& column, BlockTiling tiling) {
  const DType real = compute_type(tiling.factor);
  Var sums = ir::zeros({tiling.k, tiling.n}, real);
  for (const Tile k : ir::steps(row.size(0), tiling.k)) {
    sums = ir::fma(right.load({k, column}, {tiling.k, tiling.n}).to(real),
                   row.load({k}, {tiling.k}).to(real).unsqueeze(1), sums);
  }
  return ir::sum(sums, 0).unsqueeze(0);
}

DType choose_factor(const ops::Gemm& problem, const runtime::Chip& chip) {
  const DType input = problem.a.dtype;
  const DType weight = problem.b.dtype;
  if (input == weight && !is_float8(input)) return input;
  if (input == ir::f64 || weight == ir::f64) return ir::f64;
  if (!chip.simt || size_of(weight) > 1) return ir::f32;
  if (!is_float8(input)) return input;
  // The tensor cores for fp8 read only along k.
  const bool native = chip.architecture == "sm_90" && input == weight &&
                      problem.a.strides[2] == 1 && problem.b.strides[1] == 1;
  return native ? input : DType::Float16;
}

/// From the largest to the smallest. For tensor cores, k is that for 16-bit weights.
constexpr BlockTiling kOnTensorCores[] = {
    {128, 256, 64, 8, 4, 1}, {128, 128, 64, 8, 5, 1},      {64, 128, 64, 4, 3, 2},
    {64, 64, 64, 4, 4, 3},   {16, 64, 128, 4, 3, 3, true}, {16, 32, 256, 4, 4, 2},
};
constexpr BlockTiling kOnThreads[] = {{64, 64, 32, 4, 3}, {16, 32, 64, 4, 4}};

/// The largest block that the rows fill, and of which there are enough for the chip.
BlockTiling choose_on_gpu(const ops::Gemm& problem, DType factor, bool stepped) {
  const bool tensor_cores = size_of(factor) <= 2;
  const bool converts = problem.b.dtype != factor;
  const int64_t processors = ops::chip(problem.device()).processors;
  BlockTiling best{};
  for (const BlockTiling& tiling :
       tensor_cores ? List<BlockTiling>(kOnTensorCores, std::size(kOnTensorCores))
                    : List<BlockTiling>(kOnThreads, std::size(kOnThreads))) {
    // The first would need too many registers, and the second is too small for fp8's instruction.
    if (tiling.n > 128 && (stepped || converts)) continue;
    if (tiling.n < 64 && is_float8(factor)) break;
    best = tiling;
    const int64_t blocks =
        problem.batch() * ceil_div(problem.m(), tiling.m) * ceil_div(problem.n(), tiling.n);
    const bool filled =
        (tiling.m == 16 || problem.m() > (tiling.m == 64 ? 16 : 64)) && 2 * problem.n() > tiling.n;
    if (filled && blocks * (tiling.m == 16 ? 4 : 5) >= 3 * processors) break;
  }
  if (size_of(factor) == 1) best.k = static_cast<int16_t>(2 * best.k);
  // Each step ends with a wait for the tensor cores, so a large block takes as few as it may.
  if (stepped && (best.k > kScaleBlock || (best.m == 128 && !converts))) {
    best.stages =
        static_cast<int8_t>(std::clamp<int64_t>(best.stages * best.k / kScaleBlock, 3, 6));
    best.k = kScaleBlock;
  }
  // With so few blocks, more threads should share the widening.
  if (tensor_cores && converts && best.n == 32) {
    best.n = 16;
    best.resident = 3;
  }
  return best;
}

BlockTiling choose_on_cpu(const ops::Gemm& problem, DType factor, bool stepped) {
  // Weights of 8 bits are widened into a buffer, which is quickest along the way that they lie.
  if (size_of(problem.b.dtype) == 1 && is_float(factor)) {
    if (problem.b.strides[1] != 1)
      return {static_cast<int16_t>(problem.m() > 64 ? 256 : 64), 128, 128};
    const int64_t m = problem.m() <= 4 ? 4 : problem.m() <= 32 ? 16 : 128;
    return {.m = static_cast<int16_t>(m),
            .n = static_cast<int16_t>(m == 128 ? 128 : 16),
            .k = static_cast<int16_t>(stepped ? kScaleBlock : 512),
            .flipped = true};
  }
  const ops::CpuBlock block = ops::cpu_block(problem);
  return {static_cast<int16_t>(std::min<int64_t>(block.m, 256)),
          static_cast<int16_t>(next_power_of_2(std::max<int64_t>(block.n, 1))),
          static_cast<int16_t>(stepped ? std::min(block.k, kScaleBlock) : block.k)};
}

}  // namespace

BlockTiling choose_block_tiling(const ops::Gemm& typical, bool scaled_steps) {
  const runtime::Chip& chip = ops::chip(typical.device());
  const DType factor = choose_factor(typical, chip);
  // The tensor cores for fp8 keep fewer bits of a sum than an f32 has.
  const bool stepped = scaled_steps || is_float8(factor) ||
                       (factor == DType::Int8 && typical.k() >= kTooDeepForInt32);
  BlockTiling tiling = (chip.simt ? choose_on_gpu : choose_on_cpu)(typical, factor, stepped);
  tiling.simt = chip.simt;
  tiling.stepped = stepped;
  tiling.factor = factor;
  return tiling;
}

Tile multiply_block(const Array& left, Array right, const Tile& row, const Tile& column,
                    BlockTiling tiling, List<StepScale> scales) {
  right.sizes[0] = left.size(1);
  if (tiling.simt && tiling.m == 1) return multiply_row(left[row], right, column, tiling);

  const auto oriented = [&](const Tile& block) {
    return tiling.flipped && block.shape().size() == 2 ? block.transposed() : block;
  };
  const auto add_step = [&](const Tile& k, const Tile& start) {
    const auto precision =
        is_float8(tiling.factor) ? ir::DotPrecision::Tf32 : ir::DotPrecision::Exact;
    // Both are loaded before either is used, so that a GPU waits for them together.
    const Tile a = tiling.flipped ? right.transposed().load({column, k}, {tiling.n, tiling.k})
                                  : left.load({row, k}, {tiling.m, tiling.k});
    const Tile b = tiling.flipped ? left.transposed().load({k, row}, {tiling.k, tiling.m})
                                  : right.load({k, column}, {tiling.k, tiling.n});
    return ir::dot(as_factor(a, tiling.factor), as_factor(b, tiling.factor), start, precision);
  };
  const Shape shape = tiling.flipped ? Shape{tiling.n, tiling.m} : Shape{tiling.m, tiling.n};
  const DType exact = ops::sum_type(tiling.factor);
  const DType total = tiling.stepped && exact == i32 ? ir::f32 : exact;

  // Each step loads the scales of the next, so that it need not wait for its own.
  std::vector<Var> coming;
  coming.reserve(scales.size());
  for (const StepScale& scale : scales) coming.emplace_back(oriented(scale(ir::zeros({}, i64))));
  Var sums = ir::zeros(shape, total);
  for (const Tile k : ir::steps(left.size(1), tiling.k)) {
    Tile factor;
    for (size_t i = 0; i < scales.size(); ++i) {
      factor = i == 0 ? Tile(coming[i]) : factor * coming[i];
      coming[i] = oriented(scales[i](k + tiling.k));
    }
    if (tiling.stepped) {
      const Tile part = add_step(k, ir::zeros(shape, exact)).to(total);
      sums = factor.defined() ? ir::fma(part, factor.to(total), sums) : sums + part;
    } else {
      sums = add_step(k, sums);
    }
  }
  const double unit = unit_of(left.dtype(), tiling.factor) * unit_of(right.dtype(), tiling.factor);
  return oriented(unit == 1 ? Tile(sums) : sums * unit);
}

}  // namespace rushlight::serving
