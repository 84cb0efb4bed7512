// The switches of the autocast and profiler layers.

#include "rushlight/ops/autocast/autocast.h"
#include "rushlight/python/bind.h"
#include "rushlight/tensor/operator.h"
#include "rushlight/tensor/profiler.h"

namespace rushlight::python {
namespace {

/// A list of (name, parent, start, end, device wait, input shapes).
Object finish_profile() {
  Object events = new_list();
  for (const ProfiledEvent& event : stop_profiling()) {
    const Object shapes = new_list();
    for (const Shape& shape : event.input_shapes) {
      append(shapes, Object::own(PySequence_List(to_python(shape).get())));
    }
    const Object entry =
        tuple_of(event.name, event.parent, event.start, event.end, event.device_wait, shapes);
    append(events, entry);
  }
  return events;
}

/// The names of the listed ops that are differentiated by a rule of their own.
Object operators_with_derivative() {
  Object names = Object::own(PySet_New(nullptr));
  for (const Operator* op : all_operators()) {
    if (op->differentiation() == Differentiation::Derivative)
      checked(PySet_Add(names.get(), to_python(op->name()).get()));
  }
  return names;
}

void install(PyObject* module) {
  add_functions(
      module,
      {
          function("get_autocast", "",
                   [](Device device) {
                     const ops::Autocast setting = ops::autocast(device.type);
                     return tuple_of(setting.enabled, setting.dtype);
                   }),
          function("set_autocast", "",
                   [](Device device, bool enabled, DType dtype) {
                     ops::set_autocast(device.type, {enabled, dtype});
                   }),
          function("set_autocast_caching", "",
                   [](bool enabled) { return ops::set_autocast_caching(enabled); }),
          function("start_profiling", "",
                   [](bool shapes, bool device) { start_profiling(shapes, device); }),
          function("stop_profiling", "", [] { return finish_profile(); }),
          function("is_profiling", "", [] { return is_profiling(); }),
          function("open_profiled_range", "",
                   [](std::string_view name) { open_profiled_range(std::string(name)); }),
          function("close_profiled_range", "", [] { close_profiled_range(); }),
          function("operators_with_derivative", "", [] { return operators_with_derivative(); }),
      });
}

const Part kLayers{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
