#pragma once

#include "rushlight/backend.h"
#include "rushlight/base/device.h"

namespace rushlight {

/// Adds the type of device `name`, and the overrides, of a plug-in's table. If anything is wrong
/// with that, raises RuntimeError and changes nothing. No op may be running on another thread.
DeviceType add_plugin(std::string_view name, const RushlightBackend* table);

}  // namespace rushlight
