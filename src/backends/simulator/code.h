#pragma once

// A per-thread program, flattened and decoded once so that it runs quickly.

#include <vector>

#include "rushlight/compiler/simt/program.h"
#include "rushlight/ir/evaluate.h"

namespace rushlight::simulator {

namespace simt = compiler::simt;

/// A register's number.
using Register = uint32_t;

struct Step {
  enum class Kind : uint8_t {
    Instruction,
    Move,       ///< All the operands to the results, at once.
    Jump,       ///< To `target`.
    Branch,     ///< To `target` if the operand is false.
    StartLoop,  ///< (start, stop, step) gives the counter and how many rounds are left.
    NextRound,  ///< (step) advances those two results.
  };

  Kind kind = Kind::Instruction;
  /// Whether the operands are sure to be the same in all lanes.
  bool uniform = false;
  SmallVector<Register, 4> results;
  SmallVector<Register, 4> operands;
  const simt::Instruction* source = nullptr;
  ir::Evaluator evaluate = nullptr;  ///< Of a Scalar or an Atomic.
  size_t target = 0;
};

/// Refers to the program that it was made from.
struct Code {
  explicit Code(const simt::Program& program);

  const simt::Program& program;
  std::vector<Step> steps;
  std::vector<Register> parameters;
  Register registers = 0;
  /// The narrowest access to shared memory, in bytes.
  int64_t shared_piece = simt::kVectorBytes;
};

}  // namespace rushlight::simulator
