#include "rushlight/ops/random/twister.h"

#include <algorithm>

namespace rushlight {
namespace {

constexpr int kWords = Twister::kWords;
constexpr int kLag = 397;

uint32_t successor(uint32_t word, uint32_t next, uint32_t lagged) {
  const uint32_t joined = (word & 0x80000000U) | (next & 0x7fffffffU);
  return lagged ^ (joined >> 1) ^ (-(next & 1) & 0x9908b0dfU);
}

/// Split where the indices wrap, so that the loops vectorise.
void advance(uint32_t* words) {
  for (int i = 0; i < kWords - kLag; ++i) {
    words[i] = successor(words[i], words[i + 1], words[i + kLag]);
  }
  for (int i = kWords - kLag; i < kWords - 1; ++i) {
    words[i] = successor(words[i], words[i + 1], words[i + kLag - kWords]);
  }
  words[kWords - 1] = successor(words[kWords - 1], words[0], words[kLag - 1]);
}

}  // namespace

Twister::Twister(uint32_t seed) {
  words[0] = seed;
  for (uint32_t i = 1; i < kWords; ++i) {
    words[i] = 1812433253U * (words[i - 1] ^ (words[i - 1] >> 30)) + i;
  }
}

void Twister::draw(uint32_t* to, int64_t count) {
  while (count > 0) {
    if (used == kWords) {
      advance(words.data());
      used = 0;
    }
    const auto taken = static_cast<int>(std::min<int64_t>(count, kWords - used));
    to = std::copy_n(words.data() + used, taken, to);
    used += taken;
    count -= taken;
  }
}

}  // namespace rushlight
