#pragma once

#include <functional>

#include "rushlight/runtime/backend.h"

namespace rushlight::runtime {

/// What a Driver does, for a type that is added while the program runs. `count` may raise.
void add_driver(DeviceType type, std::function<int()> count,
                std::function<std::unique_ptr<Backend>(int index)> open);

}  // namespace rushlight::runtime
