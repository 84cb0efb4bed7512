#pragma once

// A model of the GPU, which chooses how a matrix product is cut up.

#include <array>

#include "rushlight/ops/matmul/gemm.h"

namespace rushlight::ops {

enum class Arithmetic : uint8_t {
  Exact,
  Coarse,   ///< As DotPrecision::Tf32.
  Stepped,  ///< Coarse within each step along k, and exact between the steps.
};

/// The block of the result that a program computes at a time, and how it steps along k.
struct GemmTiling {
  int16_t m;
  int16_t n;  ///< A multiple of 16.
  int16_t k;
  int16_t warps;
  int16_t stages = 1;
  /// Whether a program takes one block after another, and loads for the next while it stores one.
  bool persistent = false;
  /// Whether two programs take blocks one above the other, and share the loads of b.
  bool paired = false;
  /// Whether it is the transposed product that is cut into these blocks.
  bool flipped = false;
  Arithmetic arithmetic = Arithmetic::Exact;

  friend bool operator==(const GemmTiling&, const GemmTiling&) = default;
};

struct GemmSchedule {
  GemmTiling tiling;
  int64_t splits = 1;  ///< Into how many parts k is cut, whose sums a second kernel adds.
  int64_t programs = 0;
  /// How much of the result this covers. If whole rounds of blocks would leave a few over, the
  /// rest of the rows or of the columns is a product of its own.
  int64_t m = 0;
  int64_t n = 0;
  /// Whether a, and b, are first copied so that their lines start on those of the cache.
  std::array<bool, 2> realigned{};

  friend bool operator==(const GemmSchedule&, const GemmSchedule&) = default;
};

/// Where blocks start is a multiple of this.
inline constexpr int64_t kStartUnit = 16;

/// The copy engine is slow to load what lies outside an array. So the last block along a side of
/// `size` starts here, and overlaps the one before it. `along_k` is how its factor's lines run.
int64_t last_start(int64_t size, int64_t block, bool along_k, int64_t element_bytes);

/// `whole` forbids leaving a rest, and copying.
GemmSchedule choose_schedule(const Gemm& problem, Arithmetic arithmetic, bool whole);
/// That choice, and then the next best, up to `count` in all.
std::vector<GemmSchedule> likely_schedules(const Gemm& problem, Arithmetic arithmetic,
                                           size_t count);

}  // namespace rushlight::ops
