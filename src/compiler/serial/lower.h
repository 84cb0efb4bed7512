#pragma once

// The lowering for devices whose threads do not work together: one thread runs a whole program, and
// goes over each tile in a loop. So the code does not grow with the tiles.

#include "rushlight/ir/function.h"

namespace rushlight::compiler::serial {

/// A serial kernel has these parameters after those of its source.
struct Parameters {
  /// The address of a u64 that counts the programs taken. It is 0 before and after each launch.
  ir::Slot tickets;
  ir::Slot scratch;  ///< The address of `share` bytes for each worker, aligned to 64.
  ir::Slot share;    ///< Kernel::scratch_bytes
  ir::Slot grid[3];
};

struct Kernel {
  /// Tile IR with scalars alone. Each of its programs is a worker, which runs the programs of
  /// `grid` until none is left. Any number of workers may be launched, along x.
  ir::Function function;
  int64_t scratch_bytes = 0;
};

/// `function` must be valid, and must have no Assert, Print or InlineAsm.
[[nodiscard]] Kernel lower(const ir::Function& function);

}  // namespace rushlight::compiler::serial
