#include "rushlight/python/kernel_call.h"

#include <bit>

#include "rushlight/base/scoped_value.h"
#include "rushlight/python/buffers.h"
#include "rushlight/python/dlpack.h"

namespace rushlight::python {
namespace {

constexpr int64_t kAlignment = 16;

/// The low byte of the first word of each part of a key.
enum Tag : uint8_t {
  kNone,
  kBool,
  kInteger,
  kFloat,
  kSequence,
  kObject,
  kNumber,
  kPointer,
  kItems
};

uint64_t word(Tag tag, uint64_t detail = 0) { return detail << 8 | tag; }

constexpr const char* kInArguments = " in a kernel's arguments";

PyObject* type_of(PyObject* value) { return reinterpret_cast<PyObject*>(Py_TYPE(value)); }

uint64_t low_bytes(uint64_t bits, DType type) {
  return bits & ~uint64_t{0} >> (64 - 8 * size_of(type));
}

/// Whether `type` has the bits for `number`, signed or not.
bool has_room(DType type, int64_t number) {
  const int64_t width = 8 * size_of(type);
  return width == 64 || (number >= -(int64_t{1} << (width - 1)) && number < int64_t{1} << width);
}

template <class... Values>
void describe(PyObject* descriptions, const char* kind, const Values&... values) {
  checked(PyList_Append(descriptions, tuple_of(std::string_view(kind), values...).get()));
}

}  // namespace

void VariantKey::add_constant(PyObject* value) {
  int overflow = 0;
  if (PyLong_CheckExact(value)) {
    const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow == 0) return words.append({word(kInteger), static_cast<uint64_t>(number)});
  }
  if (value == Py_None) return words.push_back(word(kNone));
  if (PyBool_Check(value)) return words.push_back(word(kBool, value == Py_True ? 1 : 0));
  if (PyFloat_CheckExact(value)) {
    return words.append({word(kFloat), std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(value))});
  }
  if (is_tuple_or_list(value)) {
    const Nesting nesting(kInArguments);
    const Items items(value);
    words.push_back(word(kSequence, items.size()));
    objects.push_back(Object::borrow(type_of(value)));
    for (PyObject* item : items) add_constant(item);
    return;
  }
  // A constexpr equals whatever its value does, so that 1 and 1.0 would pass for each other.
  if (type_name(value) == "constexpr") {
    const Nesting nesting(kInArguments);
    return add_constant(Object::borrow(value).attribute("value").get());
  }
  const Py_hash_t hash = PyObject_Hash(value);
  if (hash == -1) throw_python_error();
  words.append({word(kObject, hash), reinterpret_cast<uintptr_t>(type_of(value))});
  objects.push_back(Object::borrow(value));
}

uint64_t VariantKey::hash() const {
  uint64_t mixed = 0;
  for (const uint64_t each : words) mixed = std::rotl(mixed, 11) + each * 0x9e3779b97f4a7c15;
  return mixed;
}

bool VariantKey::equals(const VariantKey& other) const {
  if (words != other.words) return false;
  for (size_t i = 0; i < objects.size(); ++i) {
    if (checked(PyObject_RichCompareBool(objects[i].get(), other.objects[i].get(), Py_EQ)) == 0) {
      return false;
    }
  }
  return true;
}

void KernelCall::add(const KernelParameter& parameter, PyObject* value) {
  if (parameter.is_constant) return add_constant(value);
  if (is_tensor(value)) return add_tensor(parameter, tensor_of(value));
  if (PyLong_Check(value)) return add_integer(parameter, value);
  if (PyFloat_Check(value)) {
    const DType type = parameter.type.value_or(DType::Float32);
    if (!is_float(type)) {
      fail<TypeError>("{} is annotated as {}, but got a float", place(parameter), info(type).name);
    }
    return add_number(type, encode_float(PyFloat_AS_DOUBLE(value), type));
  }
  if (value == Py_None || PyUnicode_Check(value)) return add_constant(value);
  if (PyTuple_Check(value)) return add_items(parameter, "group", type_of(value), value);
  add_other(parameter, value);
}

void KernelCall::add_constant(PyObject* value) {
  key.add_constant(value);
  if (descriptions_ != nullptr) describe(descriptions_, "constant", Object::borrow(value));
}

void KernelCall::add_tensor(const KernelParameter& parameter, const Tensor& tensor) {
  if (is_complex(tensor.dtype())) [[unlikely]] {
    fail<TypeError>("{} is {}, but kernels have no complex types. Pass torch.view_as_real of it.",
                    place(parameter), tensor.dtype());
  }
  if (first_tensor_ == nullptr) {
    device_ = tensor.device();
    if (tensor.numel() > 0) first_tensor_ = parameter.name.get();
  } else if (tensor.device() != device_ && tensor.numel() > 0) [[unlikely]] {
    fail<ValueError>("{} is on {}, but '{}' is on {}. A kernel's tensors must be on one device.",
                     place(parameter), tensor.device(), cast<std::string_view>(first_tensor_),
                     *device_);
  }
  const bool aligned = arguments.add(tensor) % kAlignment == 0 && parameter.by_alignment;
  const DType element = ops::element_in_kernel(tensor.dtype());
  key.words.push_back(word(kPointer, static_cast<uint64_t>(element) << 1 | (aligned ? 1 : 0)));
  if (descriptions_ != nullptr) {
    describe(descriptions_, "pointer", info(element).ir_name, aligned ? kAlignment : 1);
  }
}

void KernelCall::add_integer(const KernelParameter& parameter, PyObject* value) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  auto bits = static_cast<uint64_t>(number);
  DType type = number == static_cast<int32_t>(number) ? DType::Int32 : DType::Int64;
  if (PyBool_Check(value)) type = DType::Bool;
  if (parameter.type && is_float(*parameter.type)) {
    return add_number(*parameter.type, encode_float(cast<double>(value), *parameter.type));
  }
  if (overflow != 0) [[unlikely]] {
    type = DType::UInt64;
    bits = PyLong_AsUnsignedLongLong(value);
    if (PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      fail<OverflowError>("{} does not fit 64 bits", place(parameter));
    }
  }
  type = parameter.type.value_or(type);
  if (type == DType::Bool) return add_number(type, bits != 0 ? 1 : 0);
  if (overflow != 0 ? size_of(type) < 8 : !has_room(type, number)) [[unlikely]] {
    fail<OverflowError>("{} does not fit its annotation, {}", place(parameter), info(type).name);
  }
  add_number(type, low_bytes(bits, type), parameter.by_alignment && bits % kAlignment == 0,
             parameter.by_value && bits == 1);
}

void KernelCall::add_number(DType type, uint64_t bits, bool multiple, bool one) {
  arguments.add(bits);
  key.words.push_back(
      word(kNumber, static_cast<uint64_t>(type) << 2 | (multiple ? 2 : 0) | (one ? 1 : 0)));
  if (descriptions_ != nullptr) {
    describe(descriptions_, "scalar", info(type).ir_name, multiple ? kAlignment : 1, one);
  }
}

void KernelCall::add_items(const KernelParameter& parameter, const char* kind, PyObject* label,
                           PyObject* items) {
  const Nesting nesting(kInArguments);
  const Items each(items);
  key.words.push_back(word(kItems, each.size()));
  key.add_constant(label);
  Object inner;
  if (descriptions_ != nullptr) {
    inner = new_list();
    describe(descriptions_, kind, Object::borrow(label), inner);
  }
  const ScopedValue scope(descriptions_, inner.get());
  for (PyObject* item : each) add(parameter, item);
}

void KernelCall::add_other(const KernelParameter& parameter, PyObject* value) {
  if (const Borrowed borrowed = borrow_tensor(value); borrowed.tensor.defined()) {
    if (borrowed.stream != nullptr && borrowed.tensor.numel() > 0) stream = borrowed.stream;
    return add_tensor(parameter, borrowed.tensor);
  }
  if (type_name(value) == "numpy.ndarray") return add_tensor(parameter, from_numpy(value));
  const Nesting nesting(kInArguments);
  const Items answer(Object::borrow(adapt_)(Object::borrow(value), parameter.name).get());
  if (answer.size() != 2) fail<TypeError>("an adapter must return a pair");
  if (answer[0] == Py_None) return add(parameter, answer[1]);
  KernelParameter parts = parameter;
  parts.by_value = false;
  parts.type = DType::Int64;
  add_items(parts, "adapted", answer[0], answer[1]);
}

std::string KernelCall::place(const KernelParameter& parameter) const {
  return format("{}: argument '{}'", cast<std::string_view>(kernel_name_),
                cast<std::string_view>(parameter.name.get()));
}

}  // namespace rushlight::python
