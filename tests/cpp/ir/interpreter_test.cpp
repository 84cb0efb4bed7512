#include "rushlight/ir/interpreter.h"

#include "rushlight/ir/array.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/control.h"
#include "rushlight/ir/verifier.h"
#include "support/raises.h"
#include "support/random_program.h"

namespace rushlight::ir {
namespace {

using Ints = std::vector<int32_t>;

/// Runs a kernel whose one parameter points to `memory`.
Ints run(Ints memory, FunctionRef<void(const Tile&)> body, const Grid& grid = {}) {
  Builder builder("test");
  body(pointer_parameter(i32));
  const Function function = builder.finish();
  verify(function);
  const auto slot = reinterpret_cast<Slot>(memory.data());
  const Fault fault = interpret(function, grid, &slot);
  if (fault.assertion != 0) assertions(function)[fault.assertion - 1].raise(fault);
  return memory;
}

void expect_elements(FunctionRef<Tile()> compute, const Ints& expected) {
  EXPECT_EQ(expected, run(Ints(expected.size()), [&](const Tile& out) {
              const int64_t count = std::ssize(expected);
              store(out + arange(count), compute().reshape({count}));
            }));
}

Tile two_by_three() { return arange(6).reshape({2, 3}); }

Array array(const Tile& base, IntList sizes, IntList strides) {
  Array result{.base = base};
  for (const int64_t size : sizes) result.sizes.push_back(full({}, size, i64));
  for (const int64_t stride : strides) result.strides.push_back(full({}, stride, i64));
  return result;
}

TEST(Interpreter, Rearranges) {
  expect_elements([] { return arange(2).unsqueeze(1) * 10 + arange(3); }, {0, 1, 2, 10, 11, 12});
  expect_elements([] { return arange(12).reshape({2, 3, 2}).permute({2, 0, 1}); },
                  {0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11});
  expect_elements([] { return two_by_three().permute({-1, 0}); }, {0, 3, 1, 4, 2, 5});
  expect_elements([] { return join(arange(2), arange(2) + 5); }, {0, 5, 1, 6});
  expect_elements([] { return split(arange(6).reshape({3, 2})).second; }, {1, 3, 5});
  expect_elements([] { return gather(two_by_three(), (4 - 2 * arange(4)).reshape({2, 2}), 1); },
                  {2, 2, 3, 3});
  expect_elements([] { return gather(two_by_three(), arange(3).unsqueeze(0) & 1, 0); }, {0, 4, 2});
}

TEST(Interpreter, Combines) {
  expect_elements([] { return sum(two_by_three(), 0); }, {3, 5, 7});
  expect_elements([] { return max(arange(12).reshape({2, 3, 2}), 1); }, {4, 5, 10, 11});
  const auto keep_first = [](List<Tile> a, List<Tile> b) { return Tiles{a[0], a[1] + b[1]}; };
  const auto suffixes = [&] {
    return scan(Tiles{two_by_three(), two_by_three()}, 1, keep_first, true);
  };
  expect_elements([&] { return suffixes()[0]; }, {2, 2, 2, 5, 5, 5});
  expect_elements([&] { return suffixes()[1]; }, {3, 3, 2, 12, 9, 5});
}

TEST(Interpreter, MultipliesMatrices) {
  for (const DType dtype : {DType::Int8, DType::BFloat16, f32, f64}) {
    const auto product = [&] {
      return dot((two_by_three() - 3).to(dtype), arange(6).reshape({3, 2}).to(dtype),
                 full({2, 2}, 100, is_float(dtype) ? compute_type(dtype) : i32));
    };
    expect_elements(product, {92, 86, 110, 113});
  }
}

TEST(Interpreter, MasksAccesses) {
  const auto shift = [](const Tile& p) {
    store(p + arange(4), load(p + (arange(4) + 1), arange(4) < 3, -1), arange(4) != 1);
  };
  EXPECT_EQ(run({1, 2, 3, 4}, shift), (Ints{2, 2, 4, -1}));
}

TEST(Interpreter, ClipsBlocks) {
  const auto copy = [](const Tile& p) {
    const Tile block = array(p, {2, 2}, {1, 2}).load({-1, 1}, {3, 2}, 9);
    array(p + 4, {2, 2}, {2, 1}).store({0, 0}, block);
  };
  EXPECT_EQ(run({1, 2, 3, 4, 0, 0, 0, 0, 0}, copy), (Ints{1, 2, 3, 4, 9, 9, 3, 9, 0}));
}

TEST(Interpreter, RunsEveryProgram) {
  const auto count = [](const Tile& p) {
    atomic(AtomicKind::Add, p + program_id(1), num_programs(0) * 10 + program_id(2));
  };
  EXPECT_EQ(run({0, 0, 0}, count, {3, 2, 2}), (Ints{183, 183, 0}));
  EXPECT_EQ(run({7}, count, {3, 0, 2}), Ints{7});
}

TEST(Interpreter, GivesTheOldValuesOfAtomics) {
  const auto swap = [](const Tile& p) {
    store(p + 3 + arange(3), compare_exchange(p + arange(3), 5, 8, arange(3) < 2));
  };
  EXPECT_EQ(run({5, 6, 5, 1, 1, 1}, swap), (Ints{8, 6, 5, 5, 6, 0}));
}

TEST(Interpreter, CarriesValuesThroughLoops) {
  const auto fibonacci = [] {
    Var a = full({}, 0, i32);
    Var b = full({}, 1, i32);
    for ([[maybe_unused]] const Tile i : steps(20, 0, -2)) {
      const Tile next = a + b;
      a = b;
      b = next;
    }
    return Tile(a);
  };
  expect_elements(fibonacci, {55});
  const auto collatz = [] {
    Var n = full({}, 27, i32);
    Var length = full({}, 0, i32);
    repeat_while([&] { return n != 1; },
                 [&] {
                   when(n % 2 == 0, [&] { n = n / 2; }, [&] { n = 3 * n + 1; });
                   length += 1;
                 });
    return Tile(length);
  };
  expect_elements(collatz, {111});
}

TEST(Interpreter, ReportsTheFirstFailedAssert) {
  EXPECT_TRUE(test::raises(IndexError, "index 2 of -4", [] {
    run({0}, [](const Tile&) {
      check(arange(4) < 4, ValueError, "never");
      check(arange(4) < 2, IndexError, "index {} of {}", {arange(4), -4});
      check(arange(4) < 0, ValueError, "later");
    });
  }));
}

TEST(Builder, RefusesADimensionOfAScalar) {
  Builder builder("test");
  const Tile x = parameter(f32);
  const Array single{pointer_parameter(f32)};
  EXPECT_TRUE(test::raises(ValueError, "reduce needs a tile", [&] { sum(x); }));
  EXPECT_TRUE(test::raises(ValueError, "cannot permute f32", [&] { x.permute({0}); }));
  EXPECT_TRUE(test::raises(IndexError, "no dimension 0", [&] { single[0]; }));
  EXPECT_TRUE(test::raises(IndexError, "no dimension -1", [&] { single.limited(-1, 1); }));
}

TEST(RandomPrograms, UseEveryInstruction) {
  std::vector<bool> seen(kOpcodeCount);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    walk(test::random_program(seed, {.max_elements = 16}).function.body,
         [&](const Instruction& op) { seen[static_cast<int>(op.opcode)] = true; });
  }
  for (int i = 0; i < kOpcodeCount; ++i) {
    const auto opcode = static_cast<Opcode>(i);
    // Printing leaves nothing in memory to compare, and only a GPU runs assembly.
    EXPECT_EQ(seen[i], opcode != Opcode::Print && opcode != Opcode::InlineAsm) << name(opcode);
  }
}

TEST(RandomPrograms, ExposeAWrongInstruction) {
  int tried = 0;
  int caught = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const test::Program program = test::random_program(seed, {.max_elements = 64});
    Function wrong = program.function;
    for (Instruction& op : wrong.body.body) {
      if (op.opcode != Opcode::Neg) continue;
      op.opcode = Opcode::Abs;
      ++tried;
      caught += test::matches_interpreter(program, test::run_interpreted(program, wrong)) ? 0 : 1;
      break;
    }
  }
  EXPECT_GT(tried, 10);
  EXPECT_GT(caught, tried / 2);
}

}  // namespace
}  // namespace rushlight::ir
