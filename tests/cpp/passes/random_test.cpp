#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/compiler/passes/remove_dead_code.h"
#include "rushlight/compiler/passes/simplify.h"
#include "rushlight/compiler/passes/widen_narrow_floats.h"
#include "rushlight/ir/printer.h"
#include "support/random_program.h"

namespace rushlight::passes {
namespace {

using namespace ir;
using namespace test;

void expect_same_results(uint64_t first_seed, uint64_t count,
                         FunctionRef<Function(const Function&)> pass) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    const Program program =
        random_program(seed, {.max_elements = 64, .ragged_shapes = seed % 2 == 0});
    const Function after = pass(program.function);
    ASSERT_EQ(assertions(after).size(), assertions(program.function).size()) << seed;
    ASSERT_TRUE(matches_interpreter(program, run_interpreted(program, after))) << "\n"
                                                                               << print(after);
  }
}

TEST(RandomPrograms, SurviveRemovingDeadCode) { expect_same_results(0, 100, remove_dead_code); }
TEST(RandomPrograms, SurviveSimplifying) { expect_same_results(10000, 300, simplify); }
TEST(RandomPrograms, SurviveWidening) { expect_same_results(20000, 100, widen_narrow_floats); }

TEST(RandomPrograms, SurviveThePipeline) {
  expect_same_results(30000, 300, [](const Function& function) { return prepare(function); });
}

TEST(RandomPrograms, SimplifyNoFurtherASecondTime) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Function once = simplify(random_program(seed, {.max_elements = 16}).function);
    ASSERT_EQ(print(simplify(once)), print(once));
  }
}

void expect_lowerable(const Function& function, const Instruction& op) {
  if (op.opcode == Opcode::Constant) {
    EXPECT_TRUE(function.type(op.result()).is_scalar());
  }
  if (!is_elementwise(op.opcode) || op.opcode == Opcode::Select || op.opcode == Opcode::Bitcast)
    return;
  for (const Value value : {op.operands[0], op.result()}) {
    const Type& type = function.type(value);
    EXPECT_TRUE(type.pointer || !is_narrow_float(type.element))
        << name(op.opcode) << " in " << function.name;
  }
}

TEST(RandomPrograms, HaveNoNarrowArithmeticAfterThePipeline) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Function function = prepare(random_program(seed, {.max_elements = 16}).function);
    walk(function.body, [&](const Instruction& op) { expect_lowerable(function, op); });
  }
}

}  // namespace
}  // namespace rushlight::passes
