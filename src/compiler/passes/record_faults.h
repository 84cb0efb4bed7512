#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Turns each Assert into an atomic and stores, so that a backend need not know of them. If there
/// is any, the kernel gets the three parameters that `simt::FaultParameters` describes, with the
/// same meaning.
[[nodiscard]] ir::Function record_faults(const ir::Function& function);

}  // namespace rushlight::passes
