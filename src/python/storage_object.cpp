// `torch.UntypedStorage`.

#include "rushlight/python/storage_object.h"

#include "rushlight/interop/exposure.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/python/arguments.h"
#include "rushlight/python/construction.h"
#include "rushlight/tensor/addresses.h"

namespace rushlight::python {
namespace {

using StorageObject = Instance<Ref<Storage>>;

PyTypeObject* storage_type;

Tensor bytes_of(PyObject* self) { return tensor_over(StorageObject::of(self), DType::UInt8); }

Ref<Storage> new_storage(PyObject* contents, std::optional<Device> device) {
  const Device where = ops::device_of({.device = device.value_or(kCPU)});
  if (contents == Py_None) return make_ref<Storage>(where, 0);
  if (is_integer_number(contents)) return make_ref<Storage>(where, cast<int64_t>(contents));
  return ops::clone(as_tensor(contents, DType::UInt8, where)).storage();
}

/// A storage over part of another one's memory.
Ref<Storage> slice_of(const Ref<Storage>& whole, PyObject* slice) {
  if (whole->hollow != nullptr) fail("{}", whole->hollow);
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  checked(PySlice_Unpack(slice, &start, &stop, &step));
  if (step != 1) fail("a storage can be sliced only with a step of 1, but got {}", step);
  const int64_t bytes = PySlice_AdjustIndices(whole->bytes(), &start, &stop, step);
  std::byte* data = whole->data() != nullptr ? whole->data() + start : nullptr;
  return make_ref<Storage>(whole->device(), data, bytes, make_ref<Pin>(whole),
                           whole->is_read_only());
}

PyObject* subscript(PyObject* self, PyObject* index) {
  return guarded([&] {
    if (PySlice_Check(index)) return to_python(slice_of(StorageObject::of(self), index));
    const Object element = Object::own(PyObject_GetItem(to_python(bytes_of(self)).get(), index));
    return item_of(cast<Tensor>(element.get()));
  });
}

int assign(PyObject* self, PyObject* index, PyObject* value) {
  return guarded_status([&] {
    if (value == nullptr) fail<TypeError>("a storage does not support deleting items");
    checked(PyObject_SetItem(to_python(bytes_of(self)).get(), index, value));
  });
}

Ref<Storage> map_file(PyObject* filename, bool shared, int64_t bytes) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(filename, static_cast<void*>(&encoded)) == 0) throw_python_error();
  return Storage::map_file(PyBytes_AS_STRING(Object::own(encoded).get()), shared, bytes);
}

int export_bytes(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return guarded_status([&] {
    const Ref<Storage>& storage = StorageObject::of(self);
    if (!storage->device().is_cpu()) {
      fail<BufferError>("only a storage on the CPU is a buffer, but this is on {}",
                        storage->device());
    }
    checked(PyBuffer_FillInfo(view, self, tensor_over(storage, DType::UInt8).data(),
                              storage->bytes(), storage->is_read_only() ? 1 : 0, flags));
    view->internal = new Exposure(storage);
  });
}

void install(PyObject* module) {
  using Self = const Ref<Storage>&;
  static PyMethodDef statics[] = {
      function("from_file", "filename shared nbytes",
               [](PyObject* filename, bool shared, std::optional<int64_t> bytes) {
                 return map_file(filename, shared, bytes.value_or(0));
               }),
      {}};
  statics[0].ml_flags |= METH_STATIC;
  PyType_Slot slots[] = {
      constructor("UntypedStorage", "size device",
                  [](PyObject* type, PyObject* contents, std::optional<Device> device) {
                    return StorageObject::make(reinterpret_cast<PyTypeObject*>(type),
                                               new_storage(contents, device));
                  }),
      slot(Py_tp_dealloc, StorageObject::destroy),
      slot(
          Py_mp_length,
          +[](PyObject* self) -> Py_ssize_t { return StorageObject::of(self)->bytes(); }),
      slot(Py_bf_getbuffer, export_bytes),
      slot(
          Py_bf_releasebuffer,
          +[](PyObject*, Py_buffer* view) { delete static_cast<Exposure*>(view->internal); }),
      slot(Py_mp_subscript, subscript),
      slot(Py_mp_ass_subscript, assign),
      {Py_tp_methods, statics},
      {}};
  storage_type = add_type(module, {"torch.storage.UntypedStorage", sizeof(StorageObject), 0,
                                   Py_TPFLAGS_BASETYPE, slots});
  add_properties(
      storage_type,
      {
          property("device", [](Self self) { return self->device(); }),
          property("_cdata", [](Self self) { return reinterpret_cast<intptr_t>(self.get()); }),
      });
  add_methods(storage_type,
              {
                  method("nbytes", "", [](Self self) { return self->bytes(); }),
                  method("size", "", [](Self self) { return self->bytes(); }),
                  method("element_size", "", [](Self) { return 1; }),
                  method("data_ptr", "",
                         [](Self self) { return reinterpret_cast<intptr_t>(self->data()); }),
                  method("resizable", "", [](Self self) { return self->is_resizable(); }),
                  method("resize_", "size",
                         [](PyObject* self, int64_t bytes) {
                           StorageObject::of(self)->resize(bytes);
                           return Object::borrow(self);
                         }),
              });
}

const Part kStorage{Part::kTypes, install};

}  // namespace

bool is_storage(PyObject* object) { return PyObject_TypeCheck(object, storage_type) != 0; }

Tensor tensor_over(const Ref<Storage>& storage, DType dtype) {
  if (storage->bytes() % size_of(dtype) != 0) {
    fail<ValueError>("a storage of {} bytes does not hold whole elements of {}", storage->bytes(),
                     dtype);
  }
  return Tensor::over(storage, dtype, {storage->bytes() / size_of(dtype)}, {1}, 0);
}

Ref<Storage> from_python(PyObject* object, type_identity<Ref<Storage>>) {
  if (!is_storage(object)) fail<TypeError>("expected a storage, but got {}", type_name(object));
  return StorageObject::of(object);
}

Object to_python(Ref<Storage> storage) {
  return StorageObject::make(storage_type, std::move(storage));
}

}  // namespace rushlight::python
