#include "rushlight/ops/matmul/cpu_gemm.h"

#include <algorithm>

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/own_steps.h"

namespace rushlight::ops {
namespace {

using ir::i64;

/// Where a patch's sums stay from one block of the depth to the next.
enum class Sums : uint8_t {
  Once,      ///< Nowhere, since one block holds the whole depth.
  Buffered,  ///< In a tile, until they are scaled, rounded and stored.
  InPlace,   ///< In the result.
};

/// What the products of the block at `k` are added to: the bias, if any, and later the result.
Array sums_before(const Tile& k, const Array& out, const Array& bias) {
  Array sums = out;
  if (bias.base.defined()) {
    sums.base = ir::where(k == 0, bias.base, out.base);
    sums.strides[0] = ir::where(k == 0, bias.stride(0), out.stride(0));
  } else {
    sums.sizes[0] = ir::where(k == 0, 0, out.size(0));
  }
  return sums;
}

/// Each program computes `patches` consecutive patches of the result, of `height` by `width`
/// elements. These are at most the block's sizes, and the rest of a block costs nothing, so one
/// kernel serves any way of sharing out the work. The dot takes factors of the type `factor`.
void gemm_patches(const Array& a, const Array& b, const Array& bias, const Array& out,
                  List<Tile> scales, const Tile& height, const Tile& width, const Tile& patches,
                  CpuBlock block, Sums keeping, DType factor) {
  const Tile down = ir::ceil_div(out.size(1), height);
  const Tile across = ir::ceil_div(out.size(2), width);
  for (const Tile patch : own_steps(patches, out.size(0) * down * across)) {
    const Tile column = patch % across * width;
    const Tile row = patch / across % down * height;
    const Tile matrix = patch / across / down;
    const Array target = out.limited(1, row + height).limited(2, column + width);
    Array left = a[matrix];
    Array right = b[matrix];
    left.sizes[0] = target.size(1);
    right.sizes = {left.size(1), target.size(2)};

    const auto add_block = [&](const ir::Operand& k, const Tile& sums) {
      return ir::dot(left.load({row, k}, {block.m, block.k}).to(factor),
                     right.load({k, column}, {block.k, block.n}).to(factor), sums);
    };
    if (keeping == Sums::InPlace) {
      const Array result = target[matrix];
      for (const Tile k : ir::steps(ir::maximum(left.size(1), 1), block.k)) {
        const Array before = sums_before(k, result, bias.base.defined() ? bias[matrix] : bias);
        result.store({row, column}, add_block(k, before.load({row, column}, {block.m, block.n})));
      }
      continue;
    }
    ir::Var sums = ir::zeros({block.m, block.n}, sum_type(a.dtype()));
    if (keeping == Sums::Once) {
      sums = add_block(0, sums);
    } else {
      for (const Tile k : ir::steps(left.size(1), block.k)) sums = add_block(k, sums);
    }
    store_product(sums, bias, target, scales, matrix, {row, column});
  }
}

constexpr int64_t kMostParts = 8;
constexpr int64_t kLongestRow = 4096;

/// Adds up a row's sums over each part of the depth.
void join_parts(const Array& parts, const Array& bias, const Array& out, List<Tile> scales) {
  const Tile sums = ir::sum(parts.select(1, 0).load({0, 0}, {kMostParts, kLongestRow}), 0);
  store_product(sums.unsqueeze(0), bias, out, scales, ir::zeros({}, i64), {0, 0});
}

const Kernel kGemm{"gemm", gemm_patches};
const Kernel kJoinParts{"gemm_join", join_parts};

/// Products with up to this many rows stream `b` from where it lies, instead of packing it.
constexpr int64_t kFewRows = 32;
/// The most rows that share one packing of `b`: a multiple of any register block's.
constexpr int64_t kTallest = 1056;
constexpr int64_t kShallow = 128;
/// Reading an element of `b` takes about as long as using it for this many rows.
constexpr int64_t kRowsPerRead = 12;
/// Multiply-adds that one thread finishes before another would be of help.
constexpr int64_t kSmallWork = 400'000;
constexpr int64_t kMostPrograms = 1 << 16;

struct Schedule {
  CpuBlock block;
  int64_t height_unit;  ///< Patches are best as multiples of the register block.
  int64_t width_unit;
};

Schedule choose_schedule(const Gemm& problem) {
  const runtime::Chip& host = chip(kCPU);
  const int64_t bytes = size_of(sum_type(problem.a.dtype));
  const int64_t lanes = host.vector_bytes / bytes;
  const int64_t panel = lanes * host.vector_registers / 8;
  const int64_t m = problem.m();
  if (problem.b.strides[1] == 1 && problem.b.strides[2] != 1) {
    // The dot of a block with few rows would add up lanes. A taller one transposes `b` instead.
    if (must_be_deterministic && m <= kFewRows) return {{kFewRows + 16, 32, 256}, m, 32};
    if (m == 1) return {{1, 64, 4096}, 1, 8};
    // Each sum ends by adding up lanes, which only a long one repays.
    if (m <= kFewRows && std::max<int64_t>(8, 2 * m) * m <= problem.k())
      return {{kFewRows, 64, 1024}, m, 4};
  } else {
    // A few long rows of `b` at a time are what the hardware prefetches best.
    if (m == 1) return {{1, kLongestRow, 16}, 1, 8 * lanes};
    if (m <= kFewRows) return {{kFewRows, 512, 32}, m, panel};
  }
  const bool shallow = problem.k() <= kShallow;
  if (const int64_t width = round_up(problem.n(), lanes); width < panel) {
    return {{kTallest / 2, width, shallow ? kShallow : 1024}, 8, width};
  }
  // The packed block of `b` takes half of the second-level cache, and rows of `a` stream past it.
  const int64_t room = next_power_of_2(host.far_bytes / 2 / bytes + 1) / 2;
  const int64_t width = host.far_bytes >= (1 << 20) ? 256 : 128;
  const int64_t depth = std::clamp<int64_t>(room / width, kShallow, 512);
  // Writing the result is much of a shallow product's work, and goes best in long rows.
  if (shallow) return {{kTallest / 2, width * depth / kShallow, kShallow}, 6, panel};
  // An `a` that needs packing is packed again for each block of columns.
  const bool packs_a = problem.a.strides[2] != 1 || size_of(problem.a.dtype) != bytes;
  if (packs_a && depth > 256) return {{kTallest, 2 * width, depth / 2}, 6, panel};
  return {{kTallest, width, depth}, 6, panel};
}

struct Patch {
  int64_t height;
  int64_t width;
};

/// The patch that cuts the result into at most `down` by `across` parts.
Patch cut(const Gemm& problem, const Schedule& schedule, int64_t down, int64_t across) {
  return {std::min(schedule.block.m, round_up(ceil_div(problem.m(), down), schedule.height_unit)),
          std::min(schedule.block.n, round_up(ceil_div(problem.n(), across), schedule.width_unit))};
}

int64_t patch_count(const Gemm& problem, Patch patch) {
  return problem.batch() * ceil_div(problem.m(), patch.height) * ceil_div(problem.n(), patch.width);
}

/// Patches as large as the block allows, or smaller ones if that keeps every thread busy to the
/// end.
Patch choose_patch(const Gemm& problem, const Schedule& schedule, int64_t threads) {
  const int64_t least_down = ceil_div(problem.m(), schedule.block.m);
  const int64_t least_across = ceil_div(problem.n(), schedule.block.n);
  Patch best = cut(problem, schedule, least_down, least_across);
  if (threads == 1) return best;

  const auto rounds = [&](Patch patch) { return ceil_div(patch_count(problem, patch), threads); };
  const auto duration = [&](Patch patch) {
    return rounds(patch) * (patch.height + kRowsPerRead) * (patch.width + 2);
  };
  const int64_t least_rounds = rounds(best);
  for (int64_t count = least_rounds; count <= least_rounds + 1; ++count) {
    const int64_t parts = count * threads / problem.batch();
    const int64_t most_down = parts / least_across;
    for (int64_t tried = least_down; tried < 2 * most_down; tried *= 2) {
      const int64_t down = std::min(tried, most_down);
      const Patch patch = cut(problem, schedule, down, parts / down);
      if (duration(patch) < duration(best)) best = patch;
    }
  }
  return best;
}

Sums choose_keeping(const Gemm& problem, CpuBlock block) {
  const auto has_rows = [&](const Strided& matrices) {
    return matrices.storage == nullptr || matrices.strides[2] == 1;
  };
  // In the other two ways the sums would start from the bias.
  if (must_be_deterministic && problem.bias.storage != nullptr) return Sums::Buffered;
  if (block.m > kFewRows && problem.dtype() == sum_type(problem.a.dtype) &&
      problem.scales.empty() && has_rows(problem.out) && has_rows(problem.bias)) {
    return Sums::InPlace;
  }
  return problem.k() <= block.k ? Sums::Once : Sums::Buffered;
}

/// Some chips multiply bfloat16 in groups, which round differently, but only in some blocks.
DType choose_factor(const Gemm& problem) {
  return must_be_deterministic && problem.a.dtype == DType::BFloat16 ? DType::Float32
                                                                     : problem.a.dtype;
}

/// Whether so few columns would leave most of each vector empty, and do better as rows.
bool is_tall_and_thin(const Gemm& problem) {
  const int64_t lanes = chip(kCPU).vector_bytes / size_of(sum_type(problem.a.dtype));
  return problem.m() > 2 * problem.n() && problem.k() >= 16 * lanes && 2 * problem.n() <= lanes;
}

/// Threads that share out the columns of short rows each read memory in scraps. So one row times
/// such a `b` is cut along the depth, into this many parts. The count must not depend on the number
/// of threads, or the result would.
int64_t parts_of_depth(const Gemm& problem) {
  constexpr int64_t kLeastPartBytes = 256 << 10;
  if (problem.batch() != 1 || problem.m() != 1 || problem.b.strides[2] != 1 ||
      problem.n() > kLongestRow || must_be_deterministic) {
    return 1;
  }
  const int64_t bytes = problem.k() * problem.n() * size_of(problem.b.dtype);
  int64_t parts = kMostParts;
  while (parts > 1 && (problem.k() % parts != 0 || bytes < parts * kLeastPartBytes)) parts /= 2;
  return parts;
}

/// A launch would take a lone column for rows of one element, whose sum is one slow chain. The
/// kernel gets its width from the result.
Strided as_columns(Strided b) {
  if (b.sizes[2] == 1 && b.strides[1] == 1) b.sizes[2] = b.strides[2] = 2;
  return b;
}

void launch_patches(const Gemm& problem) {
  const Schedule schedule = choose_schedule(problem);
  const double work = static_cast<double>(problem.batch() * (problem.m() + kRowsPerRead)) *
                      static_cast<double>(problem.n() * (problem.k() + 1));
  const bool small = work < kSmallWork;
  const Patch patch = choose_patch(problem, schedule, small ? 1 : parallelism(kCPU));
  const int64_t count = patch_count(problem, patch);
  const int64_t patches = small ? count : ceil_div(count, kMostPrograms);
  kGemm.launch({ceil_div(count, patches)}, problem.a, as_columns(problem.b), problem.bias,
               problem.out, problem.scales, patch.height, patch.width, patches, schedule.block,
               choose_keeping(problem, schedule.block), choose_factor(problem));
}

void launch_in_parts(const Gemm& problem, int64_t parts) {
  const int64_t depth = problem.k() / parts;
  const Tensor sums =
      Tensor::empty({parts, 1, problem.n()}, sum_type(problem.a.dtype), problem.device());
  Gemm batch{problem.a, problem.b, Tensor(), sums};
  batch.a.sizes = {parts, 1, depth};
  batch.a.strides[0] = depth * batch.a.strides[2];
  batch.b.sizes = {parts, depth, problem.n()};
  batch.b.strides[0] = depth * batch.b.strides[1];
  launch_patches(batch);
  kJoinParts.launch({1}, sums, problem.bias, problem.out, problem.scales);
}

}  // namespace

CpuBlock cpu_block(const Gemm& problem) { return choose_schedule(problem).block; }

void cpu_gemm(const Gemm& problem) {
  if (is_tall_and_thin(problem)) {
    return cpu_gemm({transposed(problem.b), transposed(problem.a), transposed(problem.bias),
                     transposed(problem.out), problem.scales});
  }
  const int64_t parts = parts_of_depth(problem);
  if (parts > 1) return launch_in_parts(problem, parts);
  launch_patches(problem);
}

}  // namespace rushlight::ops
