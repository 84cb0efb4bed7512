#pragma once

#include "rushlight/compiler/cpu/target.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::backends::cpu {

/// Compiles `function` for `level`, or takes it from the kernel cache.
std::unique_ptr<runtime::Executable> load_compiled(const ir::Function& function,
                                                   compiler::cpu::Level level);

/// Runs `function` in the IR interpreter, on the calling thread.
std::unique_ptr<runtime::Executable> load_interpreted(const ir::Function& function);

}  // namespace rushlight::backends::cpu
