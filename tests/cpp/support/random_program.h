#pragma once

#include "support/program.h"

namespace rushlight::test {

/// What a random program may hold, besides elementwise code, loads and stores.
struct Features {
  int steps = 12;  ///< Each is one feature, of a few instructions or a few dozen.
  int64_t max_elements = 512;
  bool ragged_shapes = false;  ///< Tile sizes that are not powers of two.
  bool narrow_floats = true;
  bool math = true;
  bool rearranging = true;
  bool blocks = true;
  bool atomics = true;
  bool barriers = true;
  bool reductions = true;
  bool scans = true;
  bool dots = true;
  bool control_flow = true;
  bool asserts = true;
};

/// A valid kernel without races, whose outcome does not depend on any choice that the IR leaves to
/// a backend. Only results of Math have a tolerance.
///
///   EXPECT_TRUE(matches_interpreter(random_program(seed), backend));
Program random_program(uint64_t seed, const Features& features = {});

}  // namespace rushlight::test
