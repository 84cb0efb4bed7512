#include "rushlight/python/object.h"

#include <cstring>
#include <new>
#include <stdexcept>

#include "rushlight/ops/linalg/error.h"

namespace rushlight::python {
namespace {

PyObject* out_of_memory_type = nullptr;
PyObject* lin_alg_error_type = nullptr;

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case RuntimeError: return PyExc_RuntimeError;
    case IndexError: return PyExc_IndexError;
    case ValueError: return PyExc_ValueError;
    case TypeError: return PyExc_TypeError;
    case NotImplementedError: return PyExc_NotImplementedError;
    case OutOfMemoryError: return out_of_memory_type;
    case OverflowError: return PyExc_OverflowError;
    case OSError: return PyExc_OSError;
    case BufferError: return PyExc_BufferError;
    case AssertionError: return PyExc_AssertionError;
  }
  return PyExc_RuntimeError;
}

PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }

const Part kExceptions{
    Part::kTypes, [](PyObject* module) {
      out_of_memory_type =
          PyErr_NewException("torch.OutOfMemoryError", PyExc_RuntimeError, nullptr);
      add_object(module, "OutOfMemoryError", Object::own(Py_XNewRef(out_of_memory_type)));
      lin_alg_error_type = PyErr_NewException("torch._C._LinAlgError", PyExc_RuntimeError, nullptr);
      add_object(module, "_LinAlgError", Object::own(Py_XNewRef(lin_alg_error_type)));
    }};

}  // namespace

PythonError::PythonError() { PyErr_Fetch(&parts_[0], &parts_[1], &parts_[2]); }

PythonError::PythonError(const PythonError& other) : std::exception(other) {
  for (int i = 0; i < 3; ++i) parts_[i] = Py_XNewRef(other.parts_[i]);
}

PythonError::~PythonError() {
  for (PyObject* part : parts_) Py_XDECREF(part);
}

void PythonError::restore() {
  PyErr_Restore(std::exchange(parts_[0], nullptr), std::exchange(parts_[1], nullptr),
                std::exchange(parts_[2], nullptr));
}

void throw_python_error() { throw PythonError(); }

void raise_current_exception() noexcept {
  try {
    throw;
  } catch (PythonError& error) {
    error.restore();
  } catch (const ops::LinAlgError& error) {
    PyErr_Format(lin_alg_error_type, "%s", error.what());
  } catch (const Error& error) {
    PyErr_Format(exception_type(error.kind()), "%s", error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

void add_object(PyObject* owner, const char* name, const Object& value) {
  checked(PyObject_SetAttrString(owner, name, value.get()));
}

PyTypeObject* add_type(PyObject* module, PyType_Spec spec, PyTypeObject* base) {
  Object type = Object::own(PyType_FromSpecWithBases(&spec, as_object(base)));
  add_object(module, std::strrchr(spec.name, '.') + 1, type);
  return reinterpret_cast<PyTypeObject*>(type.release());
}

void add_functions(PyObject* module, List<PyMethodDef> functions) {
  const Object module_name = Object::own(PyModule_GetNameObject(module));
  for (const PyMethodDef& function : functions) {
    add_object(
        module, function.ml_name,
        Object::own(PyCFunction_NewEx(new PyMethodDef(function), module, module_name.get())));
  }
}

void add_methods(PyTypeObject* type, List<PyMethodDef> methods) {
  for (const PyMethodDef& method : methods) {
    add_object(as_object(type), method.ml_name,
               Object::own(PyDescr_NewMethod(type, new PyMethodDef(method))));
  }
}

void add_properties(PyTypeObject* type, List<PyGetSetDef> properties) {
  for (const PyGetSetDef& property : properties) {
    add_object(as_object(type), property.name,
               Object::own(PyDescr_NewGetSet(type, new PyGetSetDef(property))));
  }
}

}  // namespace rushlight::python
