#pragma once

#include "rushlight/compiler/simt/program.h"

namespace rushlight::compiler::simt {

struct Target {
  /// The compute capability, as in sm_90; at least 80. Only 90 has GroupMma. With 0 the
  /// program suits any GPU: it has no matrix instruction and no asynchronous copy.
  int32_t architecture = 80;
  /// The most that one block may use.
  int64_t shared_bytes = 48 << 10;
  /// Whether to use the copy engine, which only 90 has. A launch with arguments that one of a
  /// program's tensor maps refuses needs a program that was lowered without.
  bool tensor_maps = true;
  bool runs_ptx = true;  ///< The simulator does not.
  /// How many neighbouring threads can Shuffle among themselves: a power of two up to kWarpSize,
  /// and less than that only if `is_portable`.
  int32_t warp_size = kWarpSize;

  bool is_portable() const { return architecture == 0; }
};

/// Turns a kernel, as it was built, into the program of each thread. Raises if a tile's size is not
/// a power of two, or if the kernel needs more shared memory than there is.
[[nodiscard]] Program lower(const ir::Function& function, const Target& target);

}  // namespace rushlight::compiler::simt
