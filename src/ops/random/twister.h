#pragma once

#include <array>
#include <cstdint>

namespace rushlight {

/// The recurrence of the Mersenne Twister, MT19937. Its words come out untempered: tempering each
/// is independent of the others, so kernels do it.
struct Twister {
  static constexpr int kWords = 624;

  explicit Twister(uint32_t seed);

  void draw(uint32_t* to, int64_t count);

  std::array<uint32_t, kWords> words{};
  /// How many of `words` have been handed out.
  int used = kWords;
};

}  // namespace rushlight
