#include "rushlight/runtime/backend.h"

#include <atomic>

#include "rushlight/base/device_types.h"
#include "rushlight/runtime/drivers.h"

namespace rushlight::runtime {
namespace {

struct Finder {
  std::function<int()> count;
  std::function<std::unique_ptr<Backend>(int index)> open;
};

std::atomic<const Finder*> drivers[kMostDeviceTypes];
// Backends are never destroyed: tensors may still be freed while the process exits.
std::atomic<Backend*> backends[kMostDeviceTypes][kMaxDevicesOfAType];
thread_local int8_t current_indices[kMostDeviceTypes];

std::atomic<Backend*>& slot(Device device) {
  if (device.index >= kMaxDevicesOfAType) fail("there is no device {}", device);
  return backends[static_cast<int>(device.type)][device.index < 0 ? 0 : device.index];
}

[[gnu::noinline]] Backend& open(Device device) {
  const Finder* driver = drivers[static_cast<int>(device.type)];
  if (driver == nullptr) {
    fail<NotImplementedError>("rushlight has no backend for the device type '{}'", device.type);
  }
  // Two threads may both open the device; one of the two is then dropped unused.
  std::unique_ptr<Backend> opened = driver->open(device.index < 0 ? 0 : device.index);
  Backend* first = nullptr;
  return slot(device).compare_exchange_strong(first, opened.get()) ? *opened.release() : *first;
}

}  // namespace

Driver::Driver(DeviceType type, int (*count)(), std::unique_ptr<Backend> (*open)(int index)) {
  add_driver(type, count, open);
}

void add_driver(DeviceType type, std::function<int()> count,
                std::function<std::unique_ptr<Backend>(int index)> open) {
  drivers[static_cast<int>(type)] = new Finder{std::move(count), std::move(open)};
}

int device_count(DeviceType type) {
  const Finder* driver = drivers[static_cast<int>(type)];
  return driver != nullptr ? driver->count() : 0;
}

Backend& backend(Device device) {
  Backend* opened = slot(device).load(std::memory_order_acquire);
  return opened != nullptr ? *opened : open(device);
}

bool is_open(Device device) { return slot(device).load() != nullptr; }

Device resolve(Device device) {
  if (device.is_cpu() || device.is_meta()) return {device.type};
  return device.index < 0 ? Device{device.type, current_indices[static_cast<int>(device.type)]}
                          : device;
}

void set_current_device(Device device) {
  device = resolve(device);
  backend(device);
  if (is_accelerator(device.type)) current_indices[static_cast<int>(device.type)] = device.index;
}

}  // namespace rushlight::runtime
