// Backend plug-ins. `rushlight._plugins` finds them.

#include "rushlight/interop/plugins.h"

#include "rushlight/backends/plugin/library.h"
#include "rushlight/base/device_types.h"
#include "rushlight/python/bind.h"
#include "rushlight/runtime/backend.h"

namespace rushlight::python {
namespace {

Object type_names(int first, int last) {
  Object names = Object::own(PyTuple_New(last - first));
  for (int type = first; type < last; ++type) {
    const std::string name = to_string(static_cast<DeviceType>(type));
    PyTuple_SET_ITEM(names.get(), type - first, to_python(name).release());
  }
  return names;
}

void install(PyObject* module) {
  find_device_type = [](std::string_view name) {
    const Gil gil;
    import("rushlight._plugins.discovery").attribute("load")(to_python(name));
  };
  add_functions(
      module,
      {
          function("add_plugin", "",
                   [](std::string_view name, std::string_view path) {
                     for (int type = kBuiltInDeviceTypes; type < device_type_count(); ++type) {
                       if (to_string(static_cast<DeviceType>(type)) == name) return false;
                     }
                     add_plugin(name, plugin::open_library(std::string(path)));
                     return true;
                   }),
          function("built_in_device_types", "", [] { return type_names(0, kBuiltInDeviceTypes); }),
          function("plugin_device_types", "",
                   [] { return type_names(kBuiltInDeviceTypes, device_type_count()); }),
          function("most_devices_of_a_type", "", [] { return kMaxDevicesOfAType; }),
          function("resolve_device", "", [](Device device) { return runtime::resolve(device); }),
      });
}

const Part kPlugins{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
