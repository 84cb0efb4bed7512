#include "cpu/levels.h"
#include "support/affine_program.h"
#include "support/random_program.h"

namespace rushlight::test {
namespace {

class RandomPrograms : public AtEachLevel {
 protected:
  void check_each(FunctionRef<Program(uint64_t)> make) {
    for (const int64_t seed : seeds(10)) {
      SCOPED_TRACE(format("seed {}", seed));
      ASSERT_TRUE(matches_interpreter(make(seed), backend()));
    }
  }
  void check(const Features& features) {
    check_each([&](uint64_t seed) { return random_program(seed, features); });
  }
};

TEST_P(RandomPrograms, Short) { check({.steps = 2, .max_elements = 2048}); }
TEST_P(RandomPrograms, ShortAndRagged) { check({.steps = 2, .ragged_shapes = true}); }
TEST_P(RandomPrograms, Long) { check({}); }
TEST_P(RandomPrograms, LongAndRagged) { check({.ragged_shapes = true}); }
TEST_P(RandomPrograms, Affine) { check_each(affine_program); }

INSTANTIATE_TEST_SUITE_P(Cpu, RandomPrograms, AtEachLevel::levels(), AtEachLevel::name);

}  // namespace
}  // namespace rushlight::test
