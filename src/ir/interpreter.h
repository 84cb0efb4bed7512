#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::ir {

/// Runs a verified kernel over host memory, one program after another with x varying fastest. This
/// defines what the IR means. Returns the first failed Assert, if any.
///
/// Reductions and scans combine from left to right, and a float dot sums in f64.
Fault interpret(const Function& function, const Grid& grid, const Slot* arguments);

}  // namespace rushlight::ir
