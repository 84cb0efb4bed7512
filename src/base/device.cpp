#include "rushlight/base/device.h"

#include <atomic>
#include <charconv>
#include <limits>
#include <optional>

#include "rushlight/base/device_types.h"
#include "rushlight/base/error.h"

namespace rushlight {
namespace {

constinit std::string_view names[kMostDeviceTypes] = {"cpu", "cuda", "meta", "mps",
                                                      "xpu", "xla",  "hpu",  "mtia"};
constinit std::atomic<int> name_count = kBuiltInDeviceTypes;

std::optional<DeviceType> type_named(std::string_view name) {
  for (int i = 0; i < name_count; ++i) {
    if (names[i] == name) return static_cast<DeviceType>(i);
  }
  return std::nullopt;
}

}  // namespace

void (*find_device_type)(std::string_view name) = [](std::string_view) {};

DeviceType add_device_type(std::string_view name) {
  if (type_named(name)) fail("there is a device type named '{}' already", name);
  if (name_count == kMostDeviceTypes) fail("at most {} plug-ins can be in use", kMostPlugins);
  names[name_count] = *new std::string(name);  // Devices may be printed during exit.
  return static_cast<DeviceType>(name_count++);
}

int device_type_count() { return name_count; }

std::string to_string(DeviceType type) { return std::string(names[static_cast<int>(type)]); }

std::string to_string(Device device) {
  return device.index < 0 ? to_string(device.type) : format("{}:{}", device.type, device.index);
}

Device make_device(DeviceType type, int64_t index) {
  if (index < 0 || index > std::numeric_limits<int8_t>::max()) {
    fail("a device index must lie in [0, 127], but got {}", index);
  }
  return {type, static_cast<int8_t>(index)};
}

Device parse_device(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string_view name = text.substr(0, colon);
  if (!type_named(name)) find_device_type(name);
  if (const std::optional<DeviceType> type = type_named(name)) {
    if (colon == std::string_view::npos) return {*type};
    int64_t index = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + colon + 1, end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end) return make_device(*type, index);
  }
  fail(
      "invalid device string '{}': expected cpu, cuda, meta or the name of an installed plug-in, "
      "and optionally ':' and an index",
      text);
}

}  // namespace rushlight
