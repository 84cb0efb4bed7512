#pragma once

#include "rushlight/backends/plugin/device.h"

namespace rushlight::plugin {

/// Has the plug-in compile `function` in the form that `device` names, unless the cache has it.
std::unique_ptr<runtime::Executable> load_kernel(PluginDevice& device,
                                                 const ir::Function& function);

}  // namespace rushlight::plugin
