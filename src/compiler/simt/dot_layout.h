#pragma once

#include "rushlight/compiler/simt/layout.h"
#include "rushlight/compiler/simt/lower.h"

namespace rushlight::compiler::simt {

struct DotProblem {
  int64_t m;
  int64_t n;
  int64_t k;
  DType element;
  ir::DotPrecision precision;
  bool m_contiguous;  ///< Of A in shared memory.
  bool n_contiguous;  ///< Of B.
  /// Whether rows of the result are reduced or feed another dot, so that each should stay within
  /// one warp.
  bool by_rows;
};

/// How a dot is shared among the threads of a block.
struct DotPlan {
  enum class Unit : uint8_t {
    Thread,  ///< Fused multiply-adds.
    Warp,    ///< Mma.
    Group,   ///< GroupMma.
  };

  Unit unit = Unit::Thread;
  Layout result;
  Layout a;  ///< What each thread needs of the operands.
  Layout b;
  /// Whether A is already where the threads need it. Otherwise it passes through shared memory,
  /// as B always does.
  bool a_in_registers = false;
};

/// Chooses the fastest unit that takes `problem`, and the layouts that go with it.
DotPlan plan_dot(const DotProblem& problem, int32_t warps, const Target& target);

/// The widest GroupMma in a block of so many warps, with or without a feeder. Its sums must fit in
/// the registers that a thread starts with.
int64_t most_group_columns(int32_t warps, bool fed);

}  // namespace rushlight::compiler::simt
