#pragma once

// Memory whose contents are still to come. Using it first calls whoever has promised them.
// Like tensors, promises are touched by one thread at a time.

#include <functional>

#include "rushlight/base/ref.h"

namespace rushlight::runtime {

/// Until the result is dropped, each use of `owner`'s memory first calls `fulfil`, which may itself
/// use that memory, drop the result or raise.
[[nodiscard]] Ref<Shared> promise(Ref<Shared> owner, std::function<void()> fulfil);

/// Calls what is promised for `owner`, oldest first.
void demand(const Shared& owner);

}  // namespace rushlight::runtime
