#include "rushlight/ir/parser.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"
#include "support/raises.h"
#include "support/random.h"
#include "support/random_program.h"

namespace rushlight::ir {
namespace {

using test::raises;

constexpr std::string_view kExample =
    R"(kernel "a \"b\"" warps 8 stages 3 streaming (%0: *bf16, %1: i32) {
  %2: i32 = constant[-1] @"dir\\a.py":3:7
  %3: f32[4, 2] = constant[1e-45] @"b.cpp":12
  %4: f32[4, 2] = for %1, %2, %2, %3 (%5: i32, %6: f32[4, 2]) {
    %7: f32[4, 2] = math[exp] %6
    yield %7
  }
  %8: f16 = constant[0xfe01]
  %9: f64 = constant[-inf]
  %10: u64 = constant[18446744073709551615]
  %11: i1 = lt %1, %2
  if %11 {
    barrier
    assert[IndexError] %11 "two\nlines"
  } {
  }
}
)";

TEST(Text, RoundTripsAnExample) {
  const Function function = parse(kExample);
  verify(function);
  EXPECT_EQ(print(function, {.locations = true}), kExample);
  EXPECT_EQ(function.options, (Options{8, 3, true}));
  EXPECT_EQ(function.body.body[0].attributes[0], 0xffffffff);
  EXPECT_STREQ(function.body.body[0].location.file, "dir\\a.py");
  EXPECT_EQ(assertions(function)[0].message, "two\nlines");
  EXPECT_EQ(print(function).find('@'), std::string::npos);
}

TEST(Text, RoundTripsRandomPrograms) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const test::Program program =
        test::random_program(seed, {.max_elements = 32, .ragged_shapes = true});
    const std::string text = print(program.function, {.locations = true});
    const Function parsed = parse(text);
    ASSERT_EQ(print(parsed, {.locations = true}), text);
    ASSERT_TRUE(test::matches_interpreter(program, test::run_interpreted(program, parsed)));
  }
}

TEST(Text, KeepsEveryBitOfAConstant) {
  test::Random random(1);
  for (int i = 0; i < 20000; ++i) {
    const auto dtype = static_cast<DType>(random.below(static_cast<int>(DType::Complex32)));
    const auto bits =
        static_cast<int64_t>(truncate_bits(random.next() >> random.pick({0, 0, 44}), dtype));
    Function function;
    function.body.body.push_back({.results = {function.add_value({dtype})}, .attributes = {bits}});
    ASSERT_EQ(parse(print(function)).body.body[0].attributes[0], bits) << print(function);
  }
}

TEST(Text, NumbersValuesInOrder) {
  EXPECT_EQ(print(parse("// A comment.\nkernel \"k\" (%x: f32) { %7: f32 = neg %x }")),
            "kernel \"k\" warps 4 stages 2 (%0: f32) {\n  %1: f32 = neg %0\n}\n");
}

TEST(Text, PointsAtWhatIsMalformed) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"", "line 1, column 1: expected 'kernel'"},
      {"kernel \"k", "line 1, column 8: this string does not end"},
      {"kernel \"k\" {\n", "line 2, column 1: expected an instruction or '}'"},
      {"kernel \"k\" {\n  jump\n}", "line 2, column 3: unknown instruction 'jump'"},
      {"kernel \"k\" {\n  %a: f32 = neg %b\n}", "line 2, column 18: %b is not defined"},
      {"kernel \"k\" (%a: i8, %a: i8) {}", "column 22: %a is already defined"},
      {"kernel \"k\" (%a: f33) {}", "unknown type 'f33'"},
      {"kernel \"k\" { %a: i8 = constant[128] }", "does not fit i8"},
      {"kernel \"k\" { %a: i1 = constant[2] }", "does not fit i1"},
      {"kernel \"k\" { %a: i8[99999999999999999999] = arange }", "a number in range"},
      {"kernel \"k\" { math[zeta] }", "math has no kind 'zeta'"},
      {"kernel \"k\" { barrier barrier }", "expected the end of the line"},
      {"kernel \"k\" {} }", "expected the end of the text"},
  };
  for (const auto& item : cases)
    EXPECT_TRUE(raises(ValueError, item.second, [&] { parse(item.first); }));
  std::string deep = "kernel \"k\" {";
  for (int i = 0; i < 100000; ++i) deep += "if {";
  EXPECT_TRUE(raises(ValueError, "nested more than", [&] { parse(deep); }));
}

TEST(Text, DamageIsRefusedOrRoundTrips) {
  test::Random random(2);
  int refused = 0;
  for (int i = 0; i < 300; ++i) {
    const std::string whole =
        print(test::random_program(i, {.steps = 2, .max_elements = 8}).function);
    for (int j = 0; j < 20; ++j) {
      std::string text = whole;
      const std::string piece = text.substr(random.below(std::ssize(text)), random.below(4));
      text.replace(random.below(std::ssize(text)), random.below(4), piece);
      std::string printed;
      try {
        const Function function = parse(text);
        verify(function);
        printed = print(function);
      } catch (const Error&) {
        ++refused;
        continue;
      }
      ASSERT_EQ(print(parse(printed)), printed);
    }
  }
  EXPECT_GT(refused, 3000);
}

}  // namespace
}  // namespace rushlight::ir
