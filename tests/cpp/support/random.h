#pragma once

#include <limits>

#include "rushlight/ir/evaluate.h"

namespace rushlight::test {

/// SplitMix64, so that a seed means the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  int64_t below(int64_t count) { return static_cast<int64_t>(next() % count); }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }

  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(static_cast<int64_t>(items.size()))];
  }
  template <class Container>
  typename Container::value_type pick_from(const Container& items) {
    return items[below(static_cast<int64_t>(items.size()))];
  }

  /// Mostly ordinary values, with some edge cases and some arbitrary bits.
  ir::Bits element(DType dtype) {
    if (dtype == DType::Bool) return below(2);
    if (one_in(8)) return ir::truncate_bits(next(), dtype);
    const ir::Bits sign = ir::Bits{1} << (8 * size_of(dtype) - 1);
    if (!is_float(dtype)) {
      return ir::truncate_bits(
          one_in(8) ? pick<ir::Bits>({0, 1, ~ir::Bits{0}, sign, sign - 1}) : between(-40, 70),
          dtype);
    }
    const ir::Bits negative = one_in(2) ? sign : 0;
    if (!one_in(8)) return negative | encode_float(static_cast<double>(below(6000)) / 1000, dtype);
    using Limits = std::numeric_limits<double>;
    return negative |
           encode_float(pick<double>({0, 0.5, 1, 2.5, decode_float(1, dtype), largest_float(dtype),
                                      Limits::infinity(), Limits::quiet_NaN()}),
                        dtype);
  }

 private:
  uint64_t state_;
};

}  // namespace rushlight::test
