#pragma once

// The kernels that this process has loaded, by a key of the caller's choosing. Nothing is ever
// removed, so neither function takes a lock.

#include "rushlight/runtime/backend.h"

namespace rushlight::runtime {

using KernelKey = List<uint64_t>;

/// Null if there is none.
const Executable* find_kernel(KernelKey key);
const Executable* add_kernel(KernelKey key, std::unique_ptr<Executable> executable);
int64_t kernel_count();

}  // namespace rushlight::runtime
