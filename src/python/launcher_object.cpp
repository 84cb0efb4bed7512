// `_C.Launcher`, the base of a Triton kernel, and what `kernel[grid]` gives.

#include "rushlight/python/bind.h"
#include "rushlight/python/launcher.h"

#include <structmember.h>

namespace rushlight::python {
namespace {

/// Null until `__init__`.
using LauncherObject = Instance<std::shared_ptr<Launcher>>;

struct GridObject {
  PyObject_HEAD vectorcallfunc call;
  PyObject* kernel;
  PyObject* grid;
};

PyTypeObject* grid_type;
PyObject* run_name;
PyObject* grid_name;
PyObject* warmup_name;

std::shared_ptr<Launcher> launcher_of(PyObject* kernel) {
  const std::shared_ptr<Launcher>& launcher = LauncherObject::of(kernel);
  if (!launcher) fail("the kernel's __init__ has not been called");
  return launcher;
}

PyObject* keyword_value(const Given& given, PyObject* name) {
  for (size_t i = given.keyword_count(); i-- > 0;) {
    if (given.keyword(i) == name) return given.values[given.positional + i];
  }
  for (size_t i = 0; i < given.keyword_count(); ++i) {
    if (PyUnicode_Compare(given.keyword(i), name) == 0) return given.values[given.positional + i];
  }
  fail<TypeError>("run() missing required keyword argument '{}'", cast<std::string_view>(name));
}

/// `run(*args, grid, warmup, **kwargs)`
PyObject* run(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  return guarded([&] {
    const Given given{values, static_cast<size_t>(positional), keywords};
    PyObject* grid = keyword_value(given, grid_name);
    const bool warmup = checked(PyObject_IsTrue(keyword_value(given, warmup_name))) != 0;
    return launcher_of(self)->run(self, warmup ? nullptr : grid, given, {grid_name, warmup_name});
  });
}

PyCFunction erased_run() {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run));
}

/// For a kernel whose `run` has been replaced.
Object call_through(const Object& replaced, PyObject* grid, const Given& given) {
  const Object keywords =
      Object::own(Py_BuildValue("{O:O,O:O}", grid_name, grid, warmup_name, Py_False));
  given.put_keywords_in(keywords);
  return Object::own(
      PyObject_VectorcallDict(replaced.get(), given.values, given.positional, keywords.get()));
}

PyObject* call_on_grid(PyObject* self, PyObject* const* values, size_t flags, PyObject* keywords) {
  return guarded([&] {
    const auto& bound = *reinterpret_cast<GridObject*>(self);
    const Given given{values, static_cast<size_t>(PyVectorcall_NARGS(flags)), keywords};
    const Object method = Object::own(PyObject_GetAttr(bound.kernel, run_name));
    if (!PyCFunction_Check(method.get()) ||
        PyCFunction_GET_FUNCTION(method.get()) != erased_run()) {
      return call_through(method, bound.grid, given);
    }
    return launcher_of(bound.kernel)->run(bound.kernel, bound.grid, given);
  });
}

PyObject* on_grid(PyObject* kernel, PyObject* grid) {
  GridObject* bound = PyObject_GC_New(GridObject, grid_type);
  if (bound == nullptr) return nullptr;
  bound->call = call_on_grid;
  bound->kernel = Py_NewRef(kernel);
  bound->grid = Py_NewRef(grid);
  PyObject_GC_Track(bound);
  return reinterpret_cast<PyObject*>(bound);
}

int traverse_grid(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(reinterpret_cast<GridObject*>(self)->kernel);
  Py_VISIT(reinterpret_cast<GridObject*>(self)->grid);
  return 0;
}

void destroy_grid(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_DECREF(reinterpret_cast<GridObject*>(self)->kernel);
  Py_DECREF(reinterpret_cast<GridObject*>(self)->grid);
  PyObject_GC_Del(self);
  Py_DECREF(grid_type);
}

PyObject* new_launcher(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  return guarded([&] { return LauncherObject::make(type, nullptr); });
}

int traverse_launcher(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return LauncherObject::of(self) ? LauncherObject::of(self)->traverse(visit, arg) : 0;
}

int clear_launcher(PyObject* self) {
  LauncherObject::of(self).reset();
  return 0;
}

void destroy_launcher(PyObject* self) {
  PyObject_GC_UnTrack(self);
  LauncherObject::destroy(self);
}

void install(PyObject* module) {
  run_name = PyUnicode_InternFromString("run");
  grid_name = PyUnicode_InternFromString("grid");
  warmup_name = PyUnicode_InternFromString("warmup");

  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(GridObject, call), READONLY}, {}};
  PyType_Slot grid_slots[] = {slot(Py_tp_dealloc, destroy_grid),
                              slot(Py_tp_traverse, traverse_grid),
                              slot(Py_tp_call, PyVectorcall_Call),
                              {Py_tp_members, members},
                              {}};
  grid_type = add_type(module, {"rushlight._C.KernelOnGrid", sizeof(GridObject), 0,
                                Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                    Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                grid_slots});

  PyType_Slot slots[] = {
      slot(Py_tp_new, new_launcher),           slot(Py_tp_dealloc, destroy_launcher),
      slot(Py_tp_traverse, traverse_launcher), slot(Py_tp_clear, clear_launcher),
      slot(Py_mp_subscript, on_grid),          {}};
  PyTypeObject* type = add_type(module, {"rushlight._C.Launcher", sizeof(LauncherObject), 0,
                                         Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots});
  add_methods(type, {{"run", erased_run(), METH_FASTCALL | METH_KEYWORDS},
                     method("_declare", "name parameters positional adapt hooks",
                            [](PyObject* self, PyObject* name, PyObject* parameters,
                               int64_t positional, PyObject* adapt, PyObject* hooks) {
                              LauncherObject::of(self) = std::make_shared<Launcher>(
                                  name, parameters, positional, adapt, hooks);
                            })});
  add_functions(module, {function("forget_launches", "", [] { Launcher::forget_all(); })});
}

const Part kLauncher{Part::kTypes, install};

}  // namespace
}  // namespace rushlight::python
