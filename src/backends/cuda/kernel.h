#pragma once

#include <memory>

#include "rushlight/backends/cuda/context.h"
#include "rushlight/compiler/simt/lower.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::cuda {

/// Takes the machine code from the kernel cache, or else lowers and compiles `function`.
std::unique_ptr<runtime::Executable> load_kernel(Context& context, const ir::Function& function,
                                                 const compiler::simt::Target& target);

}  // namespace rushlight::cuda
