#pragma once

// Automatic mixed precision: a dispatch layer that converts the float arguments of some ops.

#include "rushlight/base/device.h"
#include "rushlight/base/dtype.h"

namespace rushlight::ops {

/// One thread's setting for one type of device.
struct Autocast {
  bool enabled;
  DType dtype;
};

/// The CPU, CUDA and each plug-in have one.
Autocast autocast(DeviceType type);
void set_autocast(DeviceType type, Autocast setting);

/// While this is on, a leaf that requires grad is converted once and the copy is kept until it
/// changes. Turning it off drops the copies. Returns the previous setting.
bool set_autocast_caching(bool enabled);

}  // namespace rushlight::ops
