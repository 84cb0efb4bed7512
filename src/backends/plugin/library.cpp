#include "rushlight/backends/plugin/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

#include "rushlight/backends/plugin/device.h"
#include "rushlight/base/device_types.h"
#include "rushlight/runtime/drivers.h"

namespace rushlight::plugin {
namespace {

std::atomic<const Library*> libraries[kMostDeviceTypes];

struct Entry {
  std::string_view name;
  bool is_set;
};

/// The names of those that are null, and whether that is all of them.
std::pair<std::string, bool> missing(std::initializer_list<Entry> entries) {
  std::string names;
  for (const Entry& entry : entries) {
    if (!entry.is_set) names += format("{}{}", names.empty() ? "" : ", ", entry.name);
  }
  return {names,
          std::none_of(entries.begin(), entries.end(), [](Entry each) { return each.is_set; })};
}

}  // namespace

const RushlightBackend* open_library(const std::string& path) {
  // It is never closed, since it may have started threads.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", std::string_view(dlerror()));
  auto* const entry =
      reinterpret_cast<decltype(&rushlight_backend)>(dlsym(library, "rushlight_backend"));
  if (entry == nullptr) fail("{} does not export the function rushlight_backend", path);
  return entry();
}

void check_table(const RushlightBackend* table) {
  if (table == nullptr) fail("rushlight_backend returned null");
  const RushlightBackend& t = *table;
  if (t.version != RUSHLIGHT_BACKEND_VERSION) {
    fail("it was built for version {} of the backend interface, but this rushlight has version {}",
         t.version, RUSHLIGHT_BACKEND_VERSION);
  }
  const std::string required = missing({{"count", t.count != nullptr},
                                        {"open", t.open != nullptr},
                                        {"allocate", t.allocate != nullptr},
                                        {"release", t.release != nullptr},
                                        {"copy", t.copy != nullptr},
                                        {"synchronize", t.synchronize != nullptr},
                                        {"compile", t.compile != nullptr},
                                        {"load", t.load != nullptr},
                                        {"launch", t.launch != nullptr}})
                                   .first;
  if (!required.empty()) fail("its table lacks {}", required);
  // DLPack's numbers for the host's memory and CUDA's.
  for (const int32_t taken : {1, 2, 3, 13}) {
    if (t.dlpack_type == taken) fail("its dlpack_type, {}, is that of a built-in device", taken);
  }
  const auto [optional, has_none] = missing({{"create_stream", t.create_stream != nullptr},
                                             {"record", t.record != nullptr},
                                             {"hold", t.hold != nullptr},
                                             {"query", t.query != nullptr},
                                             {"elapsed", t.elapsed != nullptr},
                                             {"release_event", t.release_event != nullptr}});
  if (!optional.empty() && !has_none)
    fail("its table has some of the functions for streams and events, but lacks {}", optional);
  for (int32_t i = 0; i < t.override_count; ++i) {
    if (t.overrides == nullptr || t.overrides[i].op == nullptr || t.overrides[i].run == nullptr)
      fail("its override number {} is null, or has a null member", i);
  }
}

DeviceType Library::add(std::string_view name, const RushlightBackend& table) {
  const DeviceType type = add_device_type(name);
  const auto* library = new Library(type, table);
  libraries[static_cast<int>(type)] = library;
  runtime::add_driver(
      type, [library] { return library->device_count(); },
      [library](int index) { return std::make_unique<PluginDevice>(*library, index); });
  return type;
}

const Library* Library::of(DeviceType type) { return libraries[static_cast<int>(type)]; }

const RushlightBackend& Library::calls() const {
  int first = 0;
  if (const int own = getpid(); !process_.compare_exchange_strong(first, own) && first != own) {
    fail(
        "the device '{}' cannot be used in a process that was forked after it had been used. Start "
        "the process with 'spawn'",
        type_);
  }
  return table_;
}

int Library::device_count() const {
  int32_t count = 0;
  check(calls().count(&count), "counting its devices");
  return std::clamp(count, 0, kMaxDevicesOfAType);
}

}  // namespace rushlight::plugin
