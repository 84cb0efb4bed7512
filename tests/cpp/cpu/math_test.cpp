#include <cmath>

#include "cpu/levels.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/tile.h"
#include "support/program.h"
#include "support/random.h"

namespace rushlight::test {
namespace {

using namespace ir;

constexpr int64_t kCount = 256;

/// Every order of magnitude, the places where results overflow, and special values.
std::string inputs(DType dtype, uint64_t seed) {
  std::vector<double> values = {0,         1,   88.7, 89.3, 709.5, 710.3, largest_float(dtype),
                                kInfinity, kNaN};
  Random random(seed);
  const int64_t exponents = dtype == f32 ? 127 : 1023;
  while (values.size() < kCount / 2) {
    const int64_t reach = random.one_in(2) ? exponents : 4;
    values.push_back(std::ldexp(1 + static_cast<double>(random.below(999)) / 1000,
                                static_cast<int>(random.between(-reach, reach))));
  }
  std::string bytes(kCount * size_of(dtype), '\0');
  for (int64_t i = 0; i < kCount; ++i) {
    const double value = values[(i / 2 + seed) % values.size()] * (i % 2 == 0 ? 1 : -1);
    store_bits(&bytes[i * size_of(dtype)], encode_float(value, dtype), dtype);
  }
  return bytes;
}

using Maths = AtEachLevel;

TEST_P(Maths, AgreesWithTheCLibraryOverTheWholeRange) {
  for (const DType dtype : {f32, f64}) {
    Builder builder("maths");
    Program program{.arguments = {{.bytes = inputs(dtype, 0)}, {.bytes = inputs(dtype, 1)}}};
    const Tile x = load(pointer_parameter(dtype) + arange(kCount));
    const Tile y = load(pointer_parameter(dtype) + arange(kCount));
    for (int i = 0; i < kMathFunctionCount; ++i) {
      const auto function = static_cast<MathFunction>(i);
      program.arguments.push_back({.bytes = program.arguments[0].bytes, .ulps = 6});
      store(pointer_parameter(dtype) + arange(kCount),
            arity(function) == 1 ? math(function, {x}) : math(function, {x, y}));
    }
    program.function = builder.finish();
    EXPECT_TRUE(matches_interpreter(program, backend()));
  }
}

TEST_P(Maths, RemaindersAreExact) {
  for (const DType dtype : {f32, f64}) {
    Builder builder("remainder");
    Program program{.arguments = {{.bytes = inputs(dtype, 0)},
                                  {.bytes = inputs(dtype, 1)},
                                  {.bytes = inputs(dtype, 2)}}};
    const Tile x = load(pointer_parameter(dtype) + arange(kCount));
    const Tile wild = pointer_parameter(dtype) + arange(kCount);
    store(wild, x % load(wild));
    // Multiples of a tenth, whose quotients often round up to a whole number.
    store(pointer_parameter(dtype) + arange(kCount), (arange(kCount) - 99).to(dtype) * 0.3 % 0.1);
    program.function = builder.finish();
    EXPECT_TRUE(matches_interpreter(program, backend()));
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Maths, AtEachLevel::levels(), AtEachLevel::name);

}  // namespace
}  // namespace rushlight::test
