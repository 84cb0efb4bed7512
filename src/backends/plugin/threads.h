#pragma once

// The form RUSHLIGHT_THREADS, which docs/backends.md defines. Both functions take an empty listing,
// and code without narrow-float arithmetic or conversions, whose atomics are on 32 or 64 bits.

#include "rushlight/backends/plugin/listing.h"
#include "rushlight/compiler/simt/program.h"

namespace rushlight::plugin {

/// From tile IR that has scalars alone.
RushlightKernel list_threads(Listing& listing, const ir::Function& function);
/// From a program for a portable target.
RushlightKernel list_threads(Listing& listing, const compiler::simt::Program& program);

}  // namespace rushlight::plugin
