#pragma once

#include "rushlight/compiler/cpu/target.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::backends::cpu {

/// The best instruction set that this processor and its operating system support.
compiler::cpu::Level host_level();

/// The host's level, or the one that RUSHLIGHT_CPU names if that is lower. Raises ValueError for
/// an unknown name.
compiler::cpu::Level chosen_level();

runtime::Chip describe_host(compiler::cpu::Level level);

}  // namespace rushlight::backends::cpu
