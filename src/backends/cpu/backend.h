#pragma once

#include "rushlight/compiler/cpu/target.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::backends::cpu {

/// A backend that compiles for `level`, which the host must support. The device "cpu" is one of
/// these, at `chosen_level()`.
std::unique_ptr<runtime::Backend> make_backend(compiler::cpu::Level level);

}  // namespace rushlight::backends::cpu
