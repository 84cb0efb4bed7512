// The Tensor type, and how its instances live and die.

#include "rushlight/python/tensor_object.h"

#include <structmember.h>

#include "rushlight/autograd/history.h"
#include "rushlight/python/arguments.h"
#include "rushlight/python/attributes.h"
#include "rushlight/python/autograd.h"
#include "rushlight/python/construction.h"
#include "rushlight/python/protocols.h"
#include "rushlight/python/torch_dispatch.h"

namespace rushlight::python {

PyTypeObject* tensor_type;

namespace {

TensorObject& fields(PyObject* object) { return *reinterpret_cast<TensorObject*>(object); }

/// Runs only once C++ has no handle left, since such a handle keeps the object alive.
void destroy(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  PyObject_GC_UnTrack(object);
  TensorObject& self = fields(object);
  // First, so that nothing below can reach this object again through the tensor.
  self.tensor.impl()->wrapper = nullptr;
  if (self.weak_references != nullptr) PyObject_ClearWeakRefs(object);
  Py_CLEAR(self.dict);
  self.tensor.~Tensor();
  type->tp_free(object);
  Py_DECREF(type);
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(fields(object).dict);
  const Tensor& tensor = fields(object).tensor;
  return tensor.defined() ? traverse_history(tensor, visit, arg) : 0;
}

int clear(PyObject* object) {
  Py_CLEAR(fields(object).dict);
  const Tensor& tensor = fields(object).tensor;
  if (autograd::solely_owned_node(tensor) != nullptr) autograd::drop_history(tensor);
  return 0;
}

Object wrap(PyTypeObject* type, Tensor tensor) {
  Object object = Object::own(type->tp_alloc(type, 0));
  TensorImpl& impl = *tensor.impl();
  new (&fields(object.get()).tensor) Tensor(std::move(tensor));
  impl.wrapper = object.get();
  if (type != tensor_type && defines_torch_dispatch(type)) impl.layers |= bit(Layer::Subclass);
  if (impl.references > 1) Py_INCREF(object.get());
  return object;
}

/// `Tensor(2, 3)`, `Tensor([1, 2])` or `Tensor(other)`.
Tensor legacy_tensor(PyObject* arguments, PyObject* keywords) {
  PyObject* named = keywords != nullptr ? PyDict_GetItemString(keywords, "device") : nullptr;
  if (keywords != nullptr && PyDict_GET_SIZE(keywords) > (named != nullptr ? 1 : 0)) {
    fail<TypeError>("Tensor() takes no keyword but 'device'; use torch.tensor instead");
  }
  if (named != nullptr && !cast<std::optional<Device>>(named).value_or(kCPU).is_cpu()) {
    fail("Tensor() makes only CPU tensors; use torch.tensor instead");
  }
  const Items given(arguments);
  if (given.size() == 0) return Tensor::empty({0}, default_dtype(), kCPU);
  if (given.size() > 1 || is_integer_number(given[0]) || is_size(given[0])) {
    return Tensor::empty(cast<Shape>(is_size(given[0]) ? given[0] : arguments), default_dtype(),
                         kCPU);
  }
  if (is_tensor(given[0])) return alias_outside_modes(tensor_of(given[0]));
  if (PySequence_Check(given[0]) == 0) {
    fail<TypeError>("Tensor(): data must be a sequence, but got {}", type_name(given[0]));
  }
  return as_tensor(given[0], default_dtype(), kCPU);
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    return wrap_as(reinterpret_cast<PyObject*>(type), legacy_tensor(arguments, keywords));
  });
}

void retain_wrapper(void* wrapper) { Py_INCREF(static_cast<PyObject*>(wrapper)); }
/// `noexcept`, so that a daemon thread is parked here: see interpreter.cpp.
void release_wrapper(void* wrapper) noexcept { Py_DECREF(static_cast<PyObject*>(wrapper)); }

const Part kTensorType{
    Part::kTypes, [](PyObject* module) {
      static PyMemberDef members[] = {
          {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, dict), READONLY},
          {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY},
          {}};
      static PyGetSetDef properties[] = {
          {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
      SmallVector<PyType_Slot, 64> slots{
          slot(Py_tp_new, create),  slot(Py_tp_dealloc, destroy), slot(Py_tp_traverse, traverse),
          slot(Py_tp_clear, clear), {Py_tp_members, members},     {Py_tp_getset, properties}};
      slots.append(protocol_slots());
      slots.push_back({});
      tensor_type = add_type(module, {"torch.Tensor", sizeof(TensorObject), 0,
                                      Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()});
      // Tensors are touched only under the interpreter's lock: see BlockingScope.
      TensorImpl::wrapper_hooks = {retain_wrapper, release_wrapper};
    }};

}  // namespace

Object wrap_as(PyObject* type, Tensor tensor) {
  auto* subclass = reinterpret_cast<PyTypeObject*>(type);
  if (!PyType_Check(type) || PyType_IsSubtype(subclass, tensor_type) == 0) {
    fail<TypeError>("expected a subclass of Tensor");
  }
  auto* existing = static_cast<PyObject*>(tensor.impl()->wrapper);
  if (existing == nullptr) return wrap(subclass, std::move(tensor));
  // It comes from a `__torch_dispatch__`, which alone knows what it wraps.
  if (PyObject_TypeCheck(existing, subclass) == 0) {
    fail("the {} that __torch_dispatch__ gave cannot become a {}", type_name(existing),
         subclass->tp_name);
  }
  return Object::borrow(existing);
}

const Tensor& from_python(PyObject* object, type_identity<Tensor>) {
  if (!is_tensor(object)) fail<TypeError>("expected a Tensor, but got {}", type_name(object));
  return tensor_of(object);
}

Object to_python(Tensor tensor) {
  if (!tensor.defined()) return none();
  if (void* wrapper = tensor.impl()->wrapper)
    return Object::borrow(static_cast<PyObject*>(wrapper));
  return wrap(tensor_type, std::move(tensor));
}

}  // namespace rushlight::python
