#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/interpreter.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/tile.h"
#include "support/random.h"

namespace rushlight::passes {
namespace {

using namespace ir;

constexpr int64_t kBlock = 256;
constexpr DType kNarrowFloats[] = {DType::Float16, DType::BFloat16, DType::Float8E4M3FN,
                                   DType::Float8E5M2};

/// A kernel that applies `formula` to values of `dtype`, each held in the low bits of a u64.
Function mapping(DType dtype, FunctionRef<Tile(const Tile&)> formula) {
  Builder builder("map");
  const Tile pointers = pointer_parameter(u64) + (program_id(0) * kBlock + arange(kBlock));
  const Tile result = formula(load(pointers).to(unsigned_type(size_of(dtype))).bitcast(dtype));
  store(pointers, result.bitcast(unsigned_type(size_of(result.dtype()))));
  return builder.finish();
}

bool contains(const Function& function, std::string_view text) {
  return print(function).find(text) != std::string::npos;
}

std::vector<Bits> run(const Function& function, std::vector<Bits> values) {
  values.resize(round_up(std::ssize(values), kBlock));
  const auto slot = reinterpret_cast<Slot>(values.data());
  interpret(function, {std::ssize(values) / kBlock}, &slot);
  return values;
}

void add_neighbourhood(std::vector<Bits>& values, double centre, int radius) {
  for (int step = -radius; step <= radius; ++step) {
    for (const double x : {centre, -centre})
      values.push_back(truncate_bits(encode_float(x, f32) + step, f32));
  }
}

std::vector<Bits> math_inputs() {
  test::Random random(0);
  std::vector<Bits> values;
  for (int i = 0; i < 30000; ++i) {
    values.push_back(truncate_bits(random.next(), f32));
    for (const double range : {1.0, 5.0, 160.0}) {
      values.push_back(encode_float(
          range * 0x1p-30 * static_cast<double>(random.between(-(1 << 30), 1 << 30)), f32));
    }
  }
  for (const double edge : {0.0, 0x1p-126, 0x1p-25, 0.70710678, 1.0, 4.0, 10.0, 87.336544,
                            88.722839, 103.972077, 128.0, 150.0, kInfinity}) {
    add_neighbourhood(values, edge, 64);
  }
  return values;
}

/// Infinite for a wrong NaN, infinity or sign.
double error_in_ulps(double actual, double exact) {
  if (std::isnan(actual) || std::isnan(exact))
    return std::isnan(actual) == std::isnan(exact) ? 0 : kInfinity;
  const double rounded = decode_float(encode_float(exact, f32), f32);
  if (std::isinf(rounded) || exact == 0)
    return actual == rounded && std::signbit(actual) == std::signbit(exact) ? 0 : kInfinity;
  return std::fabs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

struct Bound {
  MathFunction function;
  double (*exact)(double);
  double ulps;
};

TEST(ExpandMath, StaysWithinTheDocumentedBounds) {
  const Bound bounds[] = {{MathFunction::Exp, std::exp, 1.7},
                          {MathFunction::Exp2, std::exp2, 1.0},
                          {MathFunction::Expm1, std::expm1, 1.6},
                          {MathFunction::Log, std::log, 1.2},
                          {MathFunction::Log1p, std::log1p, 1.8},
                          {MathFunction::Rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1.5},
                          {MathFunction::Tanh, std::tanh, 2.6},
                          {MathFunction::Erf, std::erf, 2.4}};
  const std::vector<Bits> inputs = math_inputs();
  for (const Bound& bound : bounds) {
    const Function function =
        prepare(mapping(f32, [&](const Tile& x) { return math(bound.function, {x}); }));
    ASSERT_FALSE(contains(function, "math["));
    const std::vector<Bits> results = run(function, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double x = decode_float(inputs[i], f32);
      ASSERT_LE(error_in_ulps(decode_float(results[i], f32), bound.exact(x)), bound.ulps)
          << format("{}({})", name(bound.function), x);
    }
  }
}

TEST(ExpandMath, IsExactWhereProgramsCountOnIt) {
  const auto at = [](MathFunction called, double x) {
    const Function function =
        prepare(mapping(f32, [&](const Tile& tile) { return math(called, {tile}); }));
    return decode_float(run(function, {encode_float(x, f32)})[0], f32);
  };
  for (int n = -149; n < 128; n += 3) EXPECT_EQ(at(MathFunction::Exp2, n), std::ldexp(1.0, n));
  EXPECT_EQ(at(MathFunction::Exp, 0), 1);
  EXPECT_EQ(at(MathFunction::Exp, -1e9), 0);
  EXPECT_EQ(at(MathFunction::Expm1, -kInfinity), -1);
  EXPECT_EQ(at(MathFunction::Tanh, -kInfinity), -1);
  EXPECT_EQ(at(MathFunction::Erf, -kInfinity), -1);
}

TEST(Prepare, LeavesNativeOperationsAlone) {
  const Function function =
      prepare(mapping(DType::Float16, [](const Tile& x) { return tanh(exp(x)); }),
              {.native_math = {MathFunction::Exp}, .native_narrowing = {DType::Float16}});
  EXPECT_TRUE(contains(function, "f32[256] = math[exp]"));
  EXPECT_FALSE(contains(function, "math[tanh]"));
  EXPECT_TRUE(contains(function, "f16[256] = convert"));
}

void expect_conversions(DType from, DType to, const std::vector<Bits>& inputs) {
  const Function function = prepare(mapping(from, [&](const Tile& x) { return x.to(to); }));
  walk(function.body, [&](const Instruction& op) {
    if (op.opcode != Opcode::Convert) return;
    EXPECT_FALSE(is_narrow_float(function.type(op.operands[0]).element) ||
                 is_narrow_float(function.type(op.result()).element));
  });
  const std::vector<Bits> results = run(function, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Bits expected = encode_float(decode_float(inputs[i], from), to);
    if (std::isnan(decode_float(expected, to)) && std::isnan(decode_float(results[i], to)))
      continue;
    ASSERT_EQ(results[i], expected) << format("{:#x} from {} to {}", inputs[i], from, to);
  }
}

TEST(ExpandConversions, WidenEveryValue) {
  for (const DType dtype : kNarrowFloats) {
    std::vector<Bits> all(1 << (8 * size_of(dtype)));
    std::iota(all.begin(), all.end(), 0);
    expect_conversions(dtype, f32, all);
  }
}

TEST(ExpandConversions, NarrowAroundEveryTie) {
  for (const DType dtype : kNarrowFloats) {
    std::vector<Bits> inputs = math_inputs();
    double step = 0;
    for (Bits bits = 0; std::isfinite(decode_float(bits, dtype)); ++bits) {
      const double value = decode_float(bits, dtype);
      if (value < largest_float(dtype)) step = decode_float(bits + 1, dtype) - value;
      add_neighbourhood(inputs, value + step / 2, 1);
    }
    expect_conversions(f32, dtype, inputs);
  }
}

}  // namespace
}  // namespace rushlight::passes
