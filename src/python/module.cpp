#include <vector>

#include "rushlight/base/warning.h"
#include "rushlight/python/object.h"

namespace rushlight::python {
namespace {

using Install = void (*)(PyObject*);

std::vector<Install>& parts(Part::Stage stage) {
  static std::vector<Install> stages[2];
  return stages[stage];
}

void issue_warning(const char* message) { checked(PyErr_WarnEx(PyExc_UserWarning, message, 1)); }

Object create_module() {
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "rushlight._C", nullptr, -1};
  Object module = Object::own(PyModule_Create(&definition));
  set_warning_handler(issue_warning);
  for (const Part::Stage stage : {Part::kTypes, Part::kMembers}) {
    for (const Install install : parts(stage)) install(module.get());
  }
  return module;
}

}  // namespace

Part::Part(Stage stage, Install install) { parts(stage).push_back(install); }

}  // namespace rushlight::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python looks for this name.
PyMODINIT_FUNC PyInit__C() { return rushlight::python::guarded(rushlight::python::create_module); }
