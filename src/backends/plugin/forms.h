#pragma once

// The three forms in which a plug-in may get a kernel. In each, a kernel with assertions has
// `simt::FaultParameters` after its own. A serial one then has `serial::Parameters`.

#include "rushlight/backends/plugin/listing.h"
#include "rushlight/compiler/simt/program.h"

namespace rushlight::plugin {

/// Whether one thread runs a whole program.
constexpr bool is_serial(const RushlightDeviceInfo& device) {
  return device.form == RUSHLIGHT_THREADS && device.group_size == 1;
}

struct Lowered {
  RushlightKernel kernel;
  int64_t scratch_bytes = 0;  ///< Of each worker of a serial kernel.
};

/// `function` must have no InlineAsm. The result points into `listing`, which must be empty.
Lowered lower(Listing& listing, const ir::Function& function, const RushlightDeviceInfo& device);

/// The step of `lower` for a device whose threads work in groups.
compiler::simt::Program lower_for_groups(const ir::Function& function,
                                         const RushlightDeviceInfo& device);

}  // namespace rushlight::plugin
