#pragma once

#include "rushlight/base/ref.h"

namespace rushlight {

/// Drops a reference whose end may drop another in this same way, and so on. Those wait in a queue,
/// so that a chain of any length is freed without recursion.
void release_in_turn(Ref<Shared> object);

}  // namespace rushlight
