#pragma once

// Lets a long program be stopped. Each round of a loop takes its estimated cost from a budget, and
// the program calls `Launch::should_stop` whenever that runs out, every few milliseconds.

#include "rushlight/compiler/cpu/kernel.h"

namespace rushlight::compiler::cpu {

class Polling {
 public:
  explicit Polling(Kernel& kernel) : kernel_(kernel) {}

  /// Call it in the function's first block.
  void start();
  /// Counting each round would slow a tight loop, so that runs in laps of many rounds. Gives how
  /// far the counter of a For goes in one, or 0 if its rounds are counted singly.
  int64_t lap_of(const ir::Instruction& loop, const Index& stride) const;
  /// Counts rounds of a For or a While, and may return from the program.
  void after_rounds(const ir::Instruction& loop, const Index& rounds);

 private:
  Kernel& kernel_;
  Value budget_;
};

}  // namespace rushlight::compiler::cpu
