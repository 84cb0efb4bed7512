#pragma once

// Overrides that are added while the program runs, and that may leave a call to the op's own body.

#include <functional>

#include "rushlight/tensor/operator.h"

namespace rushlight {

/// Gives nothing to decline.
using PartialOverride = std::function<std::optional<Results>(List<Box> arguments)>;

/// As `Operator::override_on`. No op may be running on another thread.
void add_override(const Operator& op, DeviceType type, PartialOverride function);

}  // namespace rushlight
