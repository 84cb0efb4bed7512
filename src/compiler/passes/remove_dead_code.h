#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Removes what no store, atomic, barrier or assert depends on: instructions, loads among them, and
/// the values that loops carry and branches yield. Parameters stay, and so does every While, which
/// may be waiting for another program.
[[nodiscard]] ir::Function remove_dead_code(ir::Function function);

}  // namespace rushlight::passes
