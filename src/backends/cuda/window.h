#pragma once

// Windows through CUDA IPC. Its handles exist only for what `cuMemAlloc` gives, not for mappings.

#include "rushlight/backends/cuda/context.h"
#include "rushlight/runtime/window.h"

namespace rushlight::cuda {

Ref<runtime::Window> export_window(const Context& context, int64_t bytes);
Ref<runtime::Window> import_window(const Context& context, const runtime::Ticket& ticket);

}  // namespace rushlight::cuda
