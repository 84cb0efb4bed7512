#pragma once

// The types of device that plug-ins add. Their values follow those that DeviceType names.

#include "rushlight/base/device.h"

namespace rushlight {

inline constexpr int kBuiltInDeviceTypes = static_cast<int>(DeviceType::MTIA) + 1;
inline constexpr int kMostPlugins = 8;
inline constexpr int kMostDeviceTypes = kBuiltInDeviceTypes + kMostPlugins;

constexpr bool is_plugin(DeviceType type) { return static_cast<int>(type) >= kBuiltInDeviceTypes; }

/// Whether devices of this type have streams and memory of their own.
constexpr bool is_accelerator(DeviceType type) {
  return type == DeviceType::CUDA || is_plugin(type);
}

/// Numbers every accelerator that there could be, for tables with an entry for each.
inline constexpr int kAcceleratorSlots = (1 + kMostPlugins) * kMaxDevicesOfAType;

/// -1 unless `device` is an accelerator with an index in range.
constexpr int accelerator_slot(Device device) {
  if (device.index < 0 || device.index >= kMaxDevicesOfAType) return -1;
  if (device.type == DeviceType::CUDA) return device.index;
  const int plugin = static_cast<int>(device.type) - kBuiltInDeviceTypes;
  return plugin < 0 ? -1 : (1 + plugin) * kMaxDevicesOfAType + device.index;
}

constexpr Device accelerator_at(int slot) {
  const int plugin = slot / kMaxDevicesOfAType - 1;
  return {plugin < 0 ? DeviceType::CUDA : static_cast<DeviceType>(kBuiltInDeviceTypes + plugin),
          static_cast<int8_t>(slot % kMaxDevicesOfAType)};
}

/// Raises if the name is taken, or if there is no room for another type. Calls must take turns.
DeviceType add_device_type(std::string_view name);
/// The built-in ones and those added so far.
int device_type_count();

/// `parse_device` calls this with a name that it does not know. It may add that type, or raise.
extern void (*find_device_type)(std::string_view name);

}  // namespace rushlight
