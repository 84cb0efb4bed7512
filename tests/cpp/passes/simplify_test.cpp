#include "rushlight/compiler/passes/simplify.h"

#include <gtest/gtest.h>

#include "rushlight/compiler/passes/remove_dead_code.h"
#include "rushlight/compiler/passes/widen_narrow_floats.h"
#include "rushlight/ir/parser.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::passes {
namespace {

using namespace ir;

Function kernel(std::string_view body) {
  Function function = parse(format(
      R"(kernel "k" (%p: *i32, %q: *f32, %r: *bf16, %n: i32, %x: f32, %h: bf16, %c: i1) {{ {} }})",
      body));
  verify(function);
  return function;
}

void expect_text(const Function& function, std::string_view body) {
  EXPECT_EQ(print(function, {.locations = true}), print(kernel(body), {.locations = true}));
}

void expect_simplified(std::string_view before, std::string_view after) {
  expect_text(simplify(kernel(before)), after);
}
void expect_unchanged(std::string_view body) { expect_simplified(body, body); }

TEST(Simplify, FoldsConstantsAndSharesExpressions) {
  expect_simplified(R"(
    %two: i32 = constant[2]
    %four: i32 = mul %two, %two
    %a: i32 = add %four, %n
    %b: i32 = add %n, %four
    %zero: i32 = sub %a, %b
    %d: i32 = or %zero, %b
    store %p, %c, %d)",
                    R"(
    %four: i32 = constant[4]
    %a: i32 = add %n, %four
    store %p, %c, %a)");
}

TEST(Simplify, LeavesWhatIsNotExact) {
  expect_unchanged(R"(
    %zero: f32 = constant[0]
    %a: f32 = add %x, %zero
    %b: f32 = mul %a, %zero
    %d: f32 = sub %b, %b
    %e: bf16 = convert %d
    %f: f32 = convert %e
    %g: i1 = eq %f, %f
    store %q, %g, %f)");
}

TEST(Simplify, CancelsARoundTripThatLosesNothing) {
  expect_simplified("%a: f32 = convert %h \n %b: bf16 = convert %a \n store %r, %c, %b",
                    "store %r, %c, %h");
}

TEST(Simplify, NeverSharesLoads) {
  expect_unchanged(R"(
    %a: i32 = load %p, %c, %n
    store %p, %c, %n
    %b: i32 = load %p, %c, %n
    %d: i32 = sub %a, %b
    store %p, %c, %d)");
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  expect_simplified(R"(
    %ns: i32[4] = broadcast %n
    %threes: i32[4] = constant[3]
    %product: i32[4] = mul %ns, %threes @"a.py":2
    %ps: *i32[4] = broadcast %p
    %cs: i1[4] = broadcast %c
    store %ps, %cs, %product)",
                    R"(
    %three: i32 = constant[3]
    %scalar: i32 = mul %n, %three @"a.py":2
    %product: i32[4] = broadcast %scalar @"a.py":2
    %ps: *i32[4] = broadcast %p
    %cs: i1[4] = broadcast %c
    store %ps, %cs, %product)");
}

TEST(Simplify, HoistsScalarsAndDropsIdleCarriedValues) {
  expect_simplified(R"(
    %sum: i32, %same: i32, %unused: i32 = for %n, %n, %n, %n, %n, %n (%i: i32, %a: i32, %b: i32, %d: i32) {
      %inner: i32 = if %c { yield %b } { yield %b }
      %square: i32 = mul %inner, %inner
      %next: i32 = add %a, %square
      %spare: i32 = add %d, %i
      yield %next, %inner, %spare
    }
    %total: i32 = add %sum, %same
    store %p, %c, %total)",
                    R"(
    %square: i32 = mul %n, %n
    %sum: i32 = for %n, %n, %n, %n (%i: i32, %a: i32) {
      %next: i32 = add %a, %square
      yield %next
    }
    %total: i32 = add %sum, %n
    store %p, %c, %total)");
}

TEST(Simplify, KeepsWorkInsideItsBranch) {
  expect_unchanged(R"(if %c {
      %a: f32 = math[exp] %x
      store %q, %c, %a
    } {
      %b: f32 = math[exp] %x
      store %q, %c, %b
    })");
}

TEST(Simplify, InlinesKnownControlFlowAndKeepsTheOrderOfAsserts) {
  expect_simplified(R"(
    %zero: i32 = constant[0]
    %one: i32 = constant[1]
    for %zero, %one, %one (%i: i32) {
      %never: i1 = gt %i, %one
      if %never { assert[ValueError] %c "first" } { assert[ValueError] %c "second" }
    })",
                    R"(
    %true: i1 = constant[1]
    assert[ValueError] %true "first"
    assert[ValueError] %c "second")");
}

TEST(RemoveDeadCode, KeepsWhatEffectsNeed) {
  expect_text(remove_dead_code(kernel(R"(
    %unused: i32 = load %p, %c, %n
    for %n, %n, %n (%j: i32) { %idle: i32 = neg %j }
    %a: i32, %b: i32, %d: i32 = for %n, %n, %n, %n, %n, %n (%i: i32, %u: i32, %v: i32, %w: i32) {
      %old: i32 = atomic[add] %p, %c, %u
      yield %w, %old, %i
    })")),
              R"(
    %a: i32, %d: i32 = for %n, %n, %n, %n, %n (%i: i32, %u: i32, %w: i32) {
      %old: i32 = atomic[add] %p, %c, %u
      yield %w, %i
    })");
}

TEST(WidenNarrowFloats, ComputesInSinglePrecision) {
  expect_text(widen_narrow_floats(kernel(R"(
    %a: bf16 = sqrt %h @"a.py":1
    %b: bf16 = convert %n
    %d: bf16 = select %c, %a, %b)")),
              R"(
    %wide: f32 = convert %h @"a.py":1
    %root: f32 = sqrt %wide @"a.py":1
    %a: bf16 = convert %root @"a.py":1
    %real: f32 = convert %n
    %b: bf16 = convert %real
    %d: bf16 = select %c, %a, %b)");
}

}  // namespace
}  // namespace rushlight::passes
