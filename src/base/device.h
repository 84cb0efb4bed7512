#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rushlight {

/// The types after Meta can be named, as libraries do when they probe, but hold no tensors.
enum class DeviceType : uint8_t { CPU, CUDA, Meta, MPS, XPU, XLA, HPU, MTIA };

inline constexpr int kMaxDevicesOfAType = 16;

struct Device {
  DeviceType type = DeviceType::CPU;
  /// -1 means the current device of the type. A tensor's CUDA device always has an index, and its
  /// CPU or meta device never has.
  int8_t index = -1;

  bool is_cpu() const { return type == DeviceType::CPU; }
  bool is_cuda() const { return type == DeviceType::CUDA; }
  bool is_meta() const { return type == DeviceType::Meta; }
  friend bool operator==(Device, Device) = default;
};

inline constexpr Device kCPU{DeviceType::CPU};
inline constexpr Device kMeta{DeviceType::Meta};

std::string to_string(DeviceType type);
/// "cpu", "cuda:0"
std::string to_string(Device device);
Device parse_device(std::string_view text);
/// Raises if `index` is negative or too large.
Device make_device(DeviceType type, int64_t index);

}  // namespace rushlight
