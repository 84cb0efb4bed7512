#include "rushlight/ir/evaluate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "rushlight/ir/tile.h"

namespace rushlight::ir {
namespace {

using enum Opcode;
using enum DType;

int64_t on_integers(Opcode opcode, DType dtype, int64_t a, int64_t b = 0) {
  const Bits bits =
      evaluator(opcode, dtype, dtype)(truncate_bits(a, dtype), truncate_bits(b, dtype), 0);
  EXPECT_EQ(bits, truncate_bits(bits, dtype));
  return integer_value(bits, dtype);
}

double on_floats(Opcode opcode, DType dtype, double a, double b = 0, double c = 0) {
  const Bits bits = evaluator(opcode, dtype, dtype)(encode_float(a, dtype), encode_float(b, dtype),
                                                    encode_float(c, dtype));
  return is_comparison(opcode) ? static_cast<double>(bits) : decode_float(bits, dtype);
}

int64_t to_integer(double value, DType from, DType to) {
  return integer_value(evaluator(Convert, from, to)(encode_float(value, from), 0, 0), to);
}

/// The unbounded result, worked out in floating point.
double formula(Opcode opcode, double a, double b) {
  const double count = std::min(b < 0 ? b + 256 : b, 16.0);
  switch (opcode) {
    case Neg: return -a;
    case Abs: return std::fabs(a);
    case Not: return -1 - a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case MulHi: return std::floor(a * b / 256);
    case Div: return b == 0 ? 0 : std::trunc(a / b);
    case Rem: return b == 0 ? 0 : std::fmod(a, b);
    case Min: return std::fmin(a, b);
    case Max: return std::fmax(a, b);
    case Shl: return a * std::exp2(count);
    case Shr: return std::floor(a / std::exp2(count));
    case Lt: return a < b ? 1 : 0;
    default: return a >= b ? 1 : 0;
  }
}

TEST(Evaluate, EveryPairOfBytes) {
  for (const DType dtype : {Int8, UInt8}) {
    for (const Opcode opcode :
         {Neg, Abs, Not, Add, Sub, Mul, MulHi, Div, Rem, Min, Max, Shl, Shr, Lt, Ge}) {
      const Evaluator evaluate = evaluator(opcode, dtype, dtype);
      const auto number = [&](int bits) { return dtype == Int8 && bits > 127 ? bits - 256 : bits; };
      for (int pair = 0; pair < 1 << 16; ++pair) {
        const auto exact = static_cast<Bits>(
            static_cast<int64_t>(formula(opcode, number(pair / 256), number(pair % 256))));
        ASSERT_EQ(evaluate(pair / 256, pair % 256, 0), exact % 256) << name(opcode) << " " << pair;
      }
    }
  }
}

TEST(Evaluate, WideIntegersWrapAndNeverTrap) {
  EXPECT_EQ(on_integers(Div, Int64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on_integers(Rem, Int64, INT64_MIN, -1), 0);
  EXPECT_EQ(on_integers(Abs, Int32, INT32_MIN), INT32_MIN);
  EXPECT_EQ(on_integers(Add, Int32, INT32_MAX, 1), INT32_MIN);
  EXPECT_EQ(on_integers(Mul, UInt16, 65535, 65535), 1);
  EXPECT_EQ(on_integers(MulHi, UInt64, -1, -1), -2);
  EXPECT_EQ(on_integers(MulHi, Int64, INT64_MIN, 4), -2);
  EXPECT_EQ(on_integers(Div, UInt64, -2, 2), INT64_MAX);
  EXPECT_EQ(on_integers(Shl, Int64, 1, 64), 0);
  EXPECT_EQ(on_integers(Shr, Int64, -5, -1), -1);
  EXPECT_EQ(on_integers(Shr, UInt64, -5, 64), 0);
}

TEST(Evaluate, Floats) {
  for (const DType dtype : {Float64, Float32, Float16, BFloat16, Float8E4M3FN, Float8E5M2}) {
    EXPECT_TRUE(std::isnan(on_floats(Min, dtype, kNaN, 1)));
    EXPECT_TRUE(std::isnan(on_floats(Max, dtype, 1, kNaN)));
    EXPECT_EQ(on_floats(MinNum, dtype, kNaN, 1), 1);
    EXPECT_EQ(on_floats(MaxNum, dtype, 1, kNaN), 1);
    EXPECT_EQ(on_floats(Ne, dtype, kNaN, kNaN), 1);
    EXPECT_EQ(on_floats(Le, dtype, kNaN, 1), 0);
    EXPECT_EQ(on_floats(Eq, dtype, -0.0, 0), 1);
    EXPECT_EQ(on_floats(Round, dtype, 2.5), 2);
    EXPECT_EQ(on_floats(Floor, dtype, -2.5), -3);
    EXPECT_EQ(on_floats(Rem, dtype, -7, 4), -3);
    EXPECT_TRUE(std::signbit(on_floats(Ceil, dtype, -0.5)));
  }
  EXPECT_EQ(on_floats(Add, BFloat16, 256, 1), 256);
  EXPECT_EQ(on_floats(Add, BFloat16, 258, 1), 260);
  EXPECT_EQ(on_floats(Fma, Float32, 1 + 0x1p-23, 1 - 0x1p-23, -1), -0x1p-46);
}

TEST(Evaluate, Conversions) {
  EXPECT_EQ(to_integer(-2.9, Float32, Int8), -2);
  EXPECT_EQ(to_integer(300, Float16, Int8), 127);
  EXPECT_EQ(to_integer(-1, Float32, UInt32), 0);
  EXPECT_EQ(to_integer(0x1p31, Float32, Int32), INT32_MAX);
  EXPECT_EQ(to_integer(-kInfinity, Float64, Int64), INT64_MIN);
  EXPECT_EQ(to_integer(0x1p63, Float64, UInt64), INT64_MIN);
  EXPECT_EQ(to_integer(kNaN, Float32, Int32), 0);
  EXPECT_EQ(to_integer(kNaN, Float32, Bool), 1);
  EXPECT_EQ(to_integer(-0.0, BFloat16, Bool), 0);
  EXPECT_EQ(evaluator(Convert, Int32, Bool)(256, 0, 0), 1U);
  EXPECT_EQ(evaluator(Convert, Int8, UInt32)(0xff, 0, 0), 0xffffffffU);
  EXPECT_EQ(evaluator(Convert, UInt8, Int32)(0xff, 0, 0), 0xffU);
  // Rounding straight to bf16 would go up; f32 first makes it a tie.
  EXPECT_EQ(evaluator(Convert, Float64, BFloat16)(encode_float(257 + 0x1p-30, Float64), 0, 0),
            encode_float(256, BFloat16));
}

TEST(Evaluate, MathFunctionsHaveTheirOwnMeaning) {
  // At 0.5 (Acosh at 2), with 3 as any second operand.
  const double expected[] = {1.6487212707,  1.4142135624, 0.6487212707, -0.6931471806, -1,
                             -0.3010299957, 0.4054651081, 1.4142135624, 0.7937005260,  0.4794255386,
                             0.8775825619,  0.5463024898, 0.5235987756, 1.0471975512,  0.4636476090,
                             0.5210953055,  1.1276259652, 0.4621171573, 0.4812118251,  1.3169578969,
                             0.5493061443,  0.5204998778, 0.4795001222, 0.5723649429,  0.125,
                             0.1651486774,  3.0413812651};
  static_assert(std::size(expected) == kMathFunctionCount);
  for (int i = 0; i < kMathFunctionCount; ++i) {
    const double x = static_cast<MathFunction>(i) == MathFunction::Acosh ? 2 : 0.5;
    const Bits bits =
        evaluator(Math, Float64, Float64, i)(encode_float(x, Float64), encode_float(3, Float64), 0);
    EXPECT_NEAR(decode_float(bits, Float64), expected[i], 1e-10) << i;
  }
}

TEST(Evaluate, PointersAndAtomics) {
  EXPECT_EQ(evaluator(Offset, Int32, Float64)(1000, truncate_bits(-3, Int32), 0), 976U);
  EXPECT_EQ(atomic_evaluator(AtomicKind::Min, Int8)(1, 0xff, 0), 0xffU);
  EXPECT_EQ(atomic_evaluator(AtomicKind::Min, UInt8)(1, 0xff, 0), 1U);
  EXPECT_EQ(atomic_evaluator(AtomicKind::CompareExchange, Int32)(1, 2, 1), 2U);
  EXPECT_EQ(
      atomic_evaluator(AtomicKind::CompareExchange, Float32)(0, 2, encode_float(-0.0, Float32)),
      0U);
}

TEST(Evaluate, RefusesWhatHasNoMeaning) {
  EXPECT_EQ(evaluator(Add, Bool, Bool), nullptr);
  EXPECT_EQ(evaluator(Sqrt, Int32, Int32), nullptr);
  EXPECT_EQ(evaluator(Shl, Float32, Float32), nullptr);
  EXPECT_EQ(evaluator(Add, Complex64, Complex64), nullptr);
  EXPECT_EQ(atomic_evaluator(AtomicKind::Xor, Float32), nullptr);
}

TEST(Evaluate, TripCounts) {
  EXPECT_EQ(trip_count(0, 10, 3), 4U);
  EXPECT_EQ(trip_count(9, -1, -5), 2U);
  EXPECT_EQ(trip_count(5, 0, 1), 0U);
  EXPECT_EQ(trip_count(0, 5, 0), 0U);
  EXPECT_EQ(trip_count(INT64_MIN, INT64_MAX, INT64_MAX), 3U);
  EXPECT_EQ(trip_count(INT64_MAX, INT64_MIN, INT64_MIN), 2U);
}

}  // namespace
}  // namespace rushlight::ir
