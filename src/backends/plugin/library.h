#pragma once

#include <atomic>

#include "rushlight/backend.h"
#include "rushlight/base/device.h"
#include "rushlight/base/error.h"

namespace rushlight::plugin {

/// The table that the shared library at `path` gives. Raises RuntimeError with what is wrong.
const RushlightBackend* open_library(const std::string& path);

/// Raises RuntimeError unless `table` is of a version that we know and has all that it must.
void check_table(const RushlightBackend* table);

/// A plug-in that is in use. It lives for good.
class Library {
 public:
  /// Adds a type of device, with a table that has been checked.
  static DeviceType add(std::string_view name, const RushlightBackend& table);
  /// Null unless `type` is a plug-in's.
  static const Library* of(DeviceType type);

  DeviceType type() const { return type_; }
  int32_t dlpack_type() const { return table_.dlpack_type; }
  bool has_streams() const { return table_.create_stream != nullptr; }

  /// Every call of the plug-in goes through here. Raises in a process that was forked after one,
  /// since a driver's threads do not survive that.
  const RushlightBackend& calls() const;

  template <class... Args>
  void check(RushlightError error, std::string_view doing, const Args&... args) const {
    if (error != nullptr) [[unlikely]] {
      fail("the plug-in '{}' failed while {}: {}", type_, rushlight::format(doing, args...),
           std::string_view(error));
    }
  }

  int device_count() const;

 private:
  Library(DeviceType type, const RushlightBackend& table) : type_(type), table_(table) {}

  DeviceType type_;
  const RushlightBackend& table_;
  mutable std::atomic<int> process_ = 0;
};

}  // namespace rushlight::plugin
