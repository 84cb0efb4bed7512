#include "rushlight/base/dtype.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace rushlight {
namespace {

using enum DType;

TEST(NarrowFloats, HaveTheirPublishedValues) {
  EXPECT_EQ(decode_float(0x3c00, Float16), 1);
  EXPECT_EQ(decode_float(0x0001, Float16), 0x1p-24);
  EXPECT_EQ(decode_float(0xfc00, Float16), -INFINITY);
  EXPECT_EQ(decode_float(0x01, Float8E4M3FN), 0x1p-9);
  EXPECT_EQ(largest_float(Float16), 65504);
  EXPECT_EQ(largest_float(Float8E4M3FN), 448);
  EXPECT_EQ(largest_float(Float8E5M2), 57344);
  EXPECT_EQ(encode_float(65519.9, Float16), 0x7bffU);
  EXPECT_EQ(encode_float(65520, Float16), 0x7c00U);
  EXPECT_EQ(decode_float(encode_float(1000, Float8E4M3FN), Float8E4M3FN), 448);
}

TEST(NarrowFloats, AreTheUpperHalvesOfWiderOnes) {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    ASSERT_TRUE(same(decode_float(bits, BFloat16), std::bit_cast<float>(bits << 16))) << bits;
    ASSERT_TRUE(same(decode_float(bits >> 8, Float8E5M2), decode_float(bits & 0xff00, Float16)))
        << bits;
  }
}

TEST(NarrowFloats, RoundToNearestEven) {
  for (const DType dtype : {Float16, BFloat16, Float8E4M3FN, Float8E5M2}) {
    const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
    for (uint64_t bits = 0; decode_float(bits, dtype) < largest_float(dtype); ++bits) {
      const double low = decode_float(bits, dtype);
      const double middle = (low + decode_float(bits + 1, dtype)) / 2;
      ASSERT_EQ(encode_float(-low, dtype), bits | sign);
      ASSERT_EQ(encode_float(middle, dtype), bits + bits % 2);
      ASSERT_EQ(encode_float(std::nextafter(middle, 0), dtype), bits);
      ASSERT_EQ(encode_float(std::nextafter(middle, INFINITY), dtype), bits + 1);
    }
  }
}

}  // namespace
}  // namespace rushlight
