#include "rushlight/python/attributes.h"

#include <bit>

namespace rushlight::python {
namespace {

constexpr std::string_view kFormatNames[] = {"contiguous_format", "preserve_format",
                                             "channels_last", "channels_last_3d"};
constexpr std::string_view kLayoutNames[] = {"strided",    "sparse_coo", "sparse_csr", "sparse_csc",
                                             "sparse_bsr", "sparse_bsc", "jagged"};

/// One of a fixed set of objects, such as `torch.float32`.
struct Enumerator {
  std::string_view name;
  int value;
};

using EnumeratorObject = Instance<Enumerator>;
using DeviceObject = Instance<Device>;

PyTypeObject* dtype_type;
PyTypeObject* format_type;
PyTypeObject* layout_type;
PyTypeObject* device_type;
PyTypeObject* size_type;
PyObject* dtypes[kDTypeCount];
PyObject* formats[std::size(kFormatNames)];
PyObject* strided;

/// Python's own number types stand for the widest dtypes.
std::optional<DType> as_dtype(PyObject* object) {
  if (Py_IS_TYPE(object, dtype_type)) return static_cast<DType>(EnumeratorObject::of(object).value);
  const auto* type = reinterpret_cast<PyTypeObject*>(object);
  if (type == &PyComplex_Type) return DType::Complex128;
  if (type == &PyFloat_Type) return DType::Float64;
  if (type == &PyLong_Type) return DType::Int64;
  if (type == &PyBool_Type) return DType::Bool;
  return std::nullopt;
}

/// The types say that they are from `torch`, which may be another library, so pickles go through
/// this module instead.
Object reduce_through(const char* function, const Object& argument) {
  return tuple_of(import("rushlight._C").attribute(function), tuple_of(argument));
}

PyTypeObject* add_enumeration(PyObject* module, const char* name) {
  PyType_Slot slots[] = {
      slot(Py_tp_dealloc, EnumeratorObject::destroy),
      slot(
          Py_tp_repr,
          +[](PyObject* self) {
            return guarded(
                [&] { return to_python(format("torch.{}", EnumeratorObject::of(self).name)); });
          }),
      {}};
  PyTypeObject* type = add_type(
      module, {name, sizeof(EnumeratorObject), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
  add_methods(type, {method("__reduce__", "", [](PyObject* self) {
                return reduce_through("_constant", to_python(EnumeratorObject::of(self).name));
              })});
  return type;
}

Object add_enumerator(PyObject* module, PyTypeObject* type, std::string_view name, int value) {
  Object object = EnumeratorObject::make(type, {name, value});
  add_object(module, std::string(name).c_str(), object);
  return object;
}

void add_dtypes(PyObject* module) {
  dtype_type = add_enumeration(module, "torch.dtype");
  add_properties(dtype_type,
                 {
                     property("is_floating_point", [](DType self) { return is_float(self); }),
                     property("is_complex", [](DType self) { return is_complex(self); }),
                     property("is_signed", [](DType self) { return is_signed(self); }),
                     property("itemsize", [](DType self) { return size_of(self); }),
                 });
  const Object table = Object::own(PyDict_New());
  for (int i = 0; i < kDTypeCount; ++i) {
    dtypes[i] = add_enumerator(module, dtype_type, kDTypes[i].name, i).release();
    checked(PyDict_SetItem(table.get(), to_python(kDTypes[i].name).get(), dtypes[i]));
  }
  add_object(module, "dtypes", table);
  add_functions(module, {function("float_format", "", [](DType dtype) {
                  if (!is_float(dtype)) fail<TypeError>("{} is not a float", dtype);
                  return tuple_of(info(dtype).mantissa_bits, info(dtype).bias,
                                  largest_float(dtype));
                })});
}

void add_formats_and_layouts(PyObject* module) {
  format_type = add_enumeration(module, "torch.memory_format");
  for (int i = 0; i < std::ssize(kFormatNames); ++i) {
    formats[i] = add_enumerator(module, format_type, kFormatNames[i], i).release();
  }
  layout_type = add_enumeration(module, "torch.layout");
  for (const std::string_view name : kLayoutNames) add_enumerator(module, layout_type, name, 0);
  strided = Object::borrow(module).attribute("strided").release();
}

PyObject* device_repr(PyObject* self) {
  return guarded([&] {
    const Device device = DeviceObject::of(self);
    return to_python(device.index < 0
                         ? format("device(type='{}')", device.type)
                         : format("device(type='{}', index={})", device.type, device.index));
  });
}

PyObject* compare_devices(PyObject* self, PyObject* other, int comparison) {
  if (!Py_IS_TYPE(other, device_type) || (comparison != Py_EQ && comparison != Py_NE)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  return to_python((DeviceObject::of(self) == DeviceObject::of(other)) == (comparison == Py_EQ))
      .release();
}

void add_device(PyObject* module) {
  PyType_Slot slots[] = {
      constructor("device", "type index",
                  [](PyObject*, Device device, std::optional<int64_t> index) {
                    if (index && device.index >= 0)
                      fail("device: '{}' already has an index", device);
                    return index ? make_device(device.type, *index) : device;
                  }),
      slot(Py_tp_dealloc, DeviceObject::destroy),
      slot(Py_tp_repr, device_repr),
      slot(
          Py_tp_str,
          +[](PyObject* self) {
            return guarded([&] { return to_python(to_string(DeviceObject::of(self))); });
          }),
      slot(
          Py_tp_hash,
          +[](PyObject* self) -> Py_hash_t {
            return std::bit_cast<uint16_t>(DeviceObject::of(self));
          }),
      slot(Py_tp_richcompare, compare_devices),
      {}};
  device_type = add_type(module, {"torch.device", sizeof(DeviceObject), 0, 0, slots});
  add_properties(
      device_type,
      {
          property("type", [](Device self) { return to_string(self.type); }),
          property("index",
                   [](Device self) { return self.index < 0 ? none() : to_python(self.index); }),
      });
  add_methods(device_type, {method("__reduce__", "", [](Device self) {
                return reduce_through("_device", to_python(to_string(self)));
              })});
}

/// Makes a Size of a tuple that an operation on one gave, if it holds only integers.
PyObject* keep_size(PyObject* result) {
  return guarded([&] {
    Object owned = Object::own(result);
    if (!PyTuple_Check(result)) return owned;
    for (PyObject* item : Items(result)) {
      if (!PyLong_Check(item)) return owned;
    }
    return to_size(cast<Shape>(result));
  });
}

PyObject* concatenate_sizes(PyObject* a, PyObject* b) {
  if (!PyTuple_Check(a) || !PyTuple_Check(b)) Py_RETURN_NOTIMPLEMENTED;
  return keep_size(PyTuple_Type.tp_as_sequence->sq_concat(a, b));
}

void add_size(PyObject* module) {
  PyType_Slot slots[] = {
      constructor("Size", "",
                  [](PyObject*, const std::optional<Shape>& sizes) {
                    return to_size(sizes.value_or(Shape()));
                  }),
      slot(
          Py_tp_dealloc,
          +[](PyObject* self) {
            PyTuple_Type.tp_dealloc(self);
            Py_DECREF(size_type);
          }),
      slot(
          Py_tp_repr,
          +[](PyObject* self) {
            return guarded([&] { return to_python(format("torch.Size({})", cast<Shape>(self))); });
          }),
      slot(
          Py_mp_subscript,
          +[](PyObject* self, PyObject* index) {
            PyObject* result = PyTuple_Type.tp_as_mapping->mp_subscript(self, index);
            return PySlice_Check(index) ? keep_size(result) : result;
          }),
      slot(Py_nb_add, concatenate_sizes),
      slot(
          Py_sq_repeat,
          +[](PyObject* self, Py_ssize_t count) {
            return keep_size(PyTuple_Type.tp_as_sequence->sq_repeat(self, count));
          }),
      {}};
  size_type = add_type(module, {"torch.Size", 0, 0, 0, slots}, &PyTuple_Type);
  add_methods(
      size_type,
      {
          method("numel", "", [](const Shape& self) { return product(self); }),
          method("__reduce__", "",
                 [](const Shape& self) { return reduce_through("_size", to_python(self)); }),
      });
}

const Part kAttributes{
    Part::kTypes, [](PyObject* module) {
      add_dtypes(module);
      add_formats_and_layouts(module);
      add_device(module);
      add_size(module);
      add_functions(
          module,
          {
              function("_constant", "",
                       [](PyObject* name) {
                         return Object::own(PyObject_GetAttr(import("rushlight._C").get(), name));
                       }),
              function("_device", "", [](Device device) { return device; }),
              function("_size", "", [](const Shape& sizes) { return to_size(sizes); }),
          });
    }};

}  // namespace

bool is_dtype_like(PyObject* object) { return as_dtype(object).has_value(); }
bool is_memory_format(PyObject* object) { return Py_IS_TYPE(object, format_type); }
bool is_size(PyObject* object) { return Py_IS_TYPE(object, size_type); }
bool is_device_like(PyObject* object) {
  return Py_IS_TYPE(object, device_type) || PyUnicode_Check(object) || PyLong_CheckExact(object);
}

Object strided_layout() { return Object::borrow(strided); }

void check_layout(PyObject* layout) {
  if (layout == Py_None || layout == strided) return;
  if (!Py_IS_TYPE(layout, layout_type))
    fail<TypeError>("expected a layout, but got {}", type_name(layout));
  fail<NotImplementedError>("the layout torch.{} is not supported",
                            EnumeratorObject::of(layout).name);
}

DType from_python(PyObject* object, type_identity<DType>) {
  if (const std::optional<DType> dtype = as_dtype(object)) return *dtype;
  fail<TypeError>("expected a torch.dtype, but got {}", type_name(object));
}

Device from_python(PyObject* object, type_identity<Device>) {
  if (Py_IS_TYPE(object, device_type)) return DeviceObject::of(object);
  if (!is_device_like(object)) fail<TypeError>("expected a device, but got {}", type_name(object));
  return PyUnicode_Check(object) ? parse_device(cast<std::string_view>(object))
                                 : make_device(DeviceType::CUDA, cast<int64_t>(object));
}

MemoryFormat from_python(PyObject* object, type_identity<MemoryFormat>) {
  if (!is_memory_format(object)) {
    fail<TypeError>("expected a torch.memory_format, but got {}", type_name(object));
  }
  return static_cast<MemoryFormat>(EnumeratorObject::of(object).value);
}

Object to_python(DType dtype) { return Object::borrow(dtypes[static_cast<int>(dtype)]); }
Object to_python(MemoryFormat format) { return Object::borrow(formats[static_cast<int>(format)]); }
Object to_python(Device device) { return DeviceObject::make(device_type, device); }

Object to_size(IntList sizes) {
  // An ordinary tuple is made and then given the type, which keeps this right whatever else a
  // version of Python stores in one. The empty tuple is shared, so that one cannot be.
  if (sizes.empty()) {
    static PyObject* const empty = PyTuple_Type.tp_new(size_type, to_python(sizes).get(), nullptr);
    return Object::own(Py_XNewRef(empty));
  }
  Object tuple = to_python(sizes);
  Py_INCREF(size_type);
  Py_SET_TYPE(tuple.get(), size_type);
  return tuple;
}

}  // namespace rushlight::python
