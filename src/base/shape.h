#pragma once

#include <cstdint>

#include "rushlight/base/small_vector.h"

namespace rushlight {

using Shape = SmallVector<int64_t, 6>;
using IntList = List<int64_t>;

/// The most dimensions that a tensor may have.
inline constexpr int64_t kMaxRank = 64;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + static_cast<int>(a % b > 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int64_t next_power_of_2(int64_t n) {
  return n <= 1 ? 1 : int64_t{1} << (64 - __builtin_clzll(n - 1));
}

/// For sizes that are known to be valid.
constexpr int64_t product(IntList sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

/// The number of elements. Raises for a negative size, too many dimensions or overflow.
int64_t checked_product(IntList sizes);

/// Row-major strides, in elements.
Shape contiguous_strides(IntList sizes);

/// The shape to which both broadcast. Raises if there is none.
Shape broadcast_shapes(IntList a, IntList b);

[[noreturn]] void fail_dim(int64_t dim, int64_t rank);

/// Turns a dimension that may count from the end into [0, rank). Rank 0 takes 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t count = rank > 0 ? rank : 1;
  if (dim < -count || dim >= count) [[unlikely]] {
    fail_dim(dim, count);
  }
  return dim < 0 ? dim + count : dim;
}

}  // namespace rushlight
