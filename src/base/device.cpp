#include "rushlight/base/device.h"

#include <charconv>
#include <limits>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

constexpr std::string_view kNames[] = {"cpu", "cuda", "meta", "mps", "xpu", "xla", "hpu", "mtia"};

}  // namespace

std::string to_string(DeviceType type) { return std::string(kNames[static_cast<int>(type)]); }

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
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (text.substr(0, colon) != kNames[i]) continue;
    const auto type = static_cast<DeviceType>(i);
    if (colon == std::string_view::npos) return {type};
    int64_t index = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + colon + 1, end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end) return make_device(type, index);
  }
  fail("invalid device string '{}': expected cpu, cuda or meta, and optionally ':' and an index",
       text);
}

}  // namespace rushlight
