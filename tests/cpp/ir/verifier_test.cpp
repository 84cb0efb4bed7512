#include "rushlight/ir/verifier.h"

#include "rushlight/ir/parser.h"
#include "support/raises.h"

namespace rushlight::ir {
namespace {

Function kernel(std::string_view body) {
  return parse(format(R"(kernel "k" (%p: *f32, %x: f32, %i: i32, %n: i64, %c: i1) {{
    %row: i32[4] = arange
    %m: f32[4, 8] = broadcast %x
    {}
  }})",
                      body));
}

testing::AssertionResult refused(const Function& function, std::string_view reason) {
  return test::raises(RuntimeError, reason, [&] { verify(function); });
}

TEST(Verifier, NamesTheKernelThePlaceAndTheTypes) {
  EXPECT_TRUE(refused(kernel(R"(%a: f32 = add %x, %i @"ops.cpp":7)"),
                      "invalid kernel 'k' at ops.cpp:7: add(f32, i32) -> (f32): every operand must "
                      "be f32, but is i32"));
}

TEST(Verifier, RefusesBadInstructions) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"%a: f32 = add %x", "needs 2 operands, but has 1"},
      {"neg %x", "needs 1 results"},
      {"%a: i32 = program_id", "needs 1 attributes"},
      {"%a: i32 = program_id[3]", "axis 3 is not in [0, 3)"},
      {"%a: i8 = constant[0x100]", "do not fit"},
      {"%a: i32 = arange", "the result must be i32[1]"},
      {"%a: c64 = convert %x", "is complex"},
      {"%a: f32[0] = broadcast %x", "must be positive"},
      {"%a: f32[1024, 1025] = broadcast %x", "more than 1048576 elements"},
      {"%a: f32[4, 4611686018427387904] = broadcast %x", "more than 1048576 elements"},
      {"%a: i1 = add %c, %c", "does not take i1"},
      {"%a: i32 = math[exp] %i", "does not take i32"},
      {"%a: f32 = math[pow] %x", "needs 2 operands"},
      {"%a: f32 = lt %x, %x", "the result must be i1"},
      {"%a: *f32 = add %p, %p", "does not take pointers"},
      {"%a: i32[4] = select %c, %row, %row", "the condition must be i1[4]"},
      {"%a: i64 = bitcast %x", "must keep the width"},
      {"%a: u8 = bitcast %c", "must keep the width"},
      {"%a: *f32 = offset %p, %x", "the count must be i64"},
      {"%a: i32 = multiple_of[0] %i", "must be positive"},
      {"%a: i32[8] = broadcast %row", "only from size 1"},
      {"%a: i32[2, 4] = broadcast %row", "must keep the rank"},
      {"%a: i32[3] = reshape %row", "the number of elements"},
      {"%a: f32[4, 4] = permute[0, 0] %m", "[0, 0] is not a permutation"},
      {"%a: i32, %b: i32 = split %row", "a dimension of size 2"},
      {"%a: f32[4] = gather[0] %m, %row", "the rank of the source"},
      {"%a: f32[4, 8] = dot[exact] %m, %m, %m", "operand 1 must be f32[8, 8]"},
      {"%a: f32[4] = reduce[0] %m (%l: f32, %r: f32) { yield %l }", "the result must be f32[8]"},
      {"%a: i32 = reduce[0] %row (%l: i32) { yield %l }", "needs 2 region arguments"},
      {"%a: i32 = reduce[0] %row (%l: i32, %r: i32) { barrier \n yield %l }", "but has barrier"},
      {"%a: f32 = load %x, %c, %x", "must be a pointer"},
      {"store %p, %c, %i", "the value must be f32"},
      {"%a: f32 = atomic[xor] %p, %c, %x", "xor does not take f32"},
      {"%a: f32 = atomic[compare_exchange] %p, %c, %x", "needs 4 operands"},
      {"%a: f32[4] = block_load %p, %x, %n, %n, %i", "must be i64"},
      {"block_store %p, %m, %n, %n, %n", "needs 8 operands"},
      {"assert[IndexError] %c, %n, %n, %n, %n", "up to three values"},
      {"for %i, %n, %i (%k: i32) {}", "each bound must be i32"},
      {"%a: f32 = for %i, %i, %i, %x (%k: i32, %v: f32) { yield %k }",
       "the yields must be (f32), but are (i32)"},
      {"while { yield %i } {}", "the condition must be i1"},
      {"%a: f32 = if %c { yield %x } {}", "the yields must be (f32), but are ()"},
      {"%a: f32 = neg %a", "operand 0 is not defined before"},
      {"%a: f32 = if %c { yield %a } { yield %x }", "yield 0 is not defined before"},
      {"if %c { %a: f32 = neg %x } {}\n %b: f32 = neg %a", "operand 0 is not defined before"},
      {"yield %x", "yields nothing"},
  };
  verify(kernel(""));
  for (const auto& [body, reason] : cases) EXPECT_TRUE(refused(kernel(body), reason)) << body;
}

TEST(Verifier, RefusesBadKernels) {
  EXPECT_TRUE(refused(parse(R"(kernel "k" warps 3 {})"), "power of two"));
  EXPECT_TRUE(refused(parse(R"(kernel "k" (%a: f32[4]) {})"), "must be a scalar"));
  Function twice = kernel("");
  twice.body.body.push_back(twice.body.body[0]);
  EXPECT_TRUE(refused(twice, "for the second time"));
  Function dangling = kernel("");
  dangling.body.body[1].operands[0] = {};
  EXPECT_TRUE(refused(dangling, "broadcast(?)"));
}

}  // namespace
}  // namespace rushlight::ir
