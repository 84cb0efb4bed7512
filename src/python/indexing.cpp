// `tensor[index]` and `tensor[index] = value`.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/python/construction.h"
#include "rushlight/python/protocols.h"
#include "rushlight/python/torch_function.h"
#include "rushlight/tensor/batch.h"

namespace rushlight::python {
namespace {

/// One entry of an index.
struct Entry {
  enum class Kind : uint8_t { Integer, Slice, NewAxis, Ellipsis, Flag, Tensor };

  /// How many dimensions of the indexed tensor it uses up.
  int64_t consumed() const {
    if (kind == Kind::Tensor) return is_mask ? tensor.dim() : 1;
    return kind == Kind::Integer || kind == Kind::Slice ? 1 : 0;
  }

  Kind kind;
  Py_ssize_t start = 0;  ///< Also the value of an Integer or a Flag.
  Py_ssize_t stop = 0;
  Py_ssize_t step = 1;
  Tensor tensor;
  bool is_mask = false;
};

using Entries = SmallVector<Entry, 6>;

Entry tensor_entry(Tensor tensor) {
  const bool is_mask = tensor.dtype() == DType::Bool || tensor.dtype() == DType::UInt8;
  if (category(tensor.dtype()) > Category::Integer) {
    fail<IndexError>("tensors used as indices must be long, int, byte or bool tensors, not {}",
                     tensor.dtype());
  }
  if (tensor.dim() == 0 && (is_mask || !is_batched(tensor))) {
    return {is_mask ? Entry::Kind::Flag : Entry::Kind::Integer, tensor.item().to_int()};
  }
  return {.kind = Entry::Kind::Tensor, .tensor = std::move(tensor), .is_mask = is_mask};
}

Entry read_entry(PyObject* item) {
  using enum Entry::Kind;
  if (PySlice_Check(item)) {
    Entry entry{Slice};
    checked(PySlice_Unpack(item, &entry.start, &entry.stop, &entry.step));
    if (entry.step <= 0) fail<ValueError>("step must be greater than zero, but got {}", entry.step);
    return entry;
  }
  if (item == Py_None) return {NewAxis};
  if (item == Py_Ellipsis) return {Ellipsis};
  if (is_tensor(item)) return tensor_entry(tensor_of(item));
  if (const std::optional<Scalar> number = as_number(item);
      number && number->category() < Category::Float) {
    return {number->category() == Category::Bool ? Flag : Integer, number->to_int()};
  }
  if (PySequence_Check(item) != 0 && !PyUnicode_Check(item)) {
    // Any sequence that is not a mask holds positions, even if it is empty.
    const rushlight::Tensor list = as_tensor(item, std::nullopt, kCPU);
    return tensor_entry(is_float(list.dtype()) ? ops::to_dtype(list, DType::Int64) : list);
  }
  if (PyIndex_Check(item) != 0) return {Integer, cast<int64_t>(item)};
  fail<IndexError>(
      "only integers, slices (`:`), ellipsis (`...`), None and integer or bool tensors "
      "are valid indices (got {})",
      type_name(item));
}

/// A short list that holds anything but numbers stands for a tuple.
bool stands_for_tuple(PyObject* index) {
  constexpr Py_ssize_t kLongestTuple = 31;
  if (PyTuple_Check(index)) return true;
  if (!PyList_Check(index) || PyList_GET_SIZE(index) > kLongestTuple) return false;
  for (PyObject* item : Items(index)) {
    if (item == Py_None || item == Py_Ellipsis || PySlice_Check(item) ||
        PySequence_Check(item) != 0) {
      return true;
    }
  }
  return false;
}

/// An index with its basic part applied.
struct Indexed {
  Indexed(const Tensor& self, PyObject* index) : view(self) {
    Entries entries;
    if (stands_for_tuple(index)) {
      for (PyObject* item : Items(index)) entries.push_back(read_entry(item));
    } else {
      entries.push_back(read_entry(index));
    }
    int64_t unnamed = self.dim();
    for (const Entry& entry : entries) unnamed -= entry.consumed();
    if (unnamed < 0) {
      fail<IndexError>("too many indices for tensor of dimension {}{}", self.dim(),
                       self.dim() == 0 ? "; use tensor.item() to get its value" : "");
    }
    for (const Entry& entry : entries) apply(entry, unnamed);
  }

  void apply(const Entry& entry, int64_t& unnamed) {
    switch (entry.kind) {
      case Entry::Kind::Integer: view = ops::select(view, dim, entry.start); break;
      case Entry::Kind::Slice:
        if (entry.start != 0 || entry.stop < view.size(dim) || entry.step != 1) {
          view = ops::slice(view, dim, entry.start, entry.stop, entry.step);
        }
        ++dim;
        break;
      case Entry::Kind::NewAxis: view = ops::unsqueeze(view, dim++); break;
      case Entry::Kind::Ellipsis: dim += std::exchange(unnamed, 0); break;
      case Entry::Kind::Flag:
        view = ops::unsqueeze(view, dim);
        add_index(ops::zeros({entry.start != 0 ? 1 : 0}, {DType::Int64, view.device()}), 1);
        break;
      case Entry::Kind::Tensor: add_index(entry.tensor, entry.consumed()); break;
    }
  }

  void add_index(Tensor index, int64_t consumed) {
    for (; indexed_dims < dim; ++indexed_dims) indices.push_back({});
    indices.push_back(std::move(index));
    dim += consumed;
    indexed_dims = dim;
  }

  Tensor view;
  /// What is left to apply, with an undefined tensor for a whole dimension.
  Tensors indices;
  int64_t dim = 0;
  int64_t indexed_dims = 0;
};

/// `value` without leading dimensions of size 1 beyond `rank`, so that it broadcasts.
Tensor without_leading_ones(Tensor value, int64_t rank) {
  while (value.dim() > rank && value.sizes()[0] == 1) value = ops::select(value, 0, 0);
  return value;
}

/// Unlike `fill_`, an assignment lets a number overflow a narrow float, as in `mask[i] = -1e9`.
std::optional<Scalar> number_for(DType dtype, PyObject* value) {
  const std::optional<Scalar> number = is_tensor(value) ? std::nullopt : as_number(value);
  if (!number || number->is_complex() || !is_narrow_float(dtype)) return number;
  return decode_float(encode_float(number->to_double(), dtype), dtype);
}

void assign(const Tensor& self, PyObject* index, PyObject* value) {
  const std::optional<Scalar> number = number_for(self.dtype(), value);
  if (!number && !is_tensor(value)) {
    fail<TypeError>("can't assign a {} to a tensor of {}", type_name(value), self.dtype());
  }
  const Indexed target(self, index);
  if (!target.indices.empty()) {
    static const Operator& index_put = find_operator("index_put");
    const Tensor values = number ? ops::full({}, *number, {self.dtype(), kCPU})
                                 : without_leading_ones(tensor_of(value), 0);
    index_put.call_in_place({target.view, target.indices.list(), values});
  } else if (number) {
    ops::fill.in_place(target.view, *number);
  } else {
    ops::copy.in_place(target.view, without_leading_ones(tensor_of(value), target.view.dim()));
  }
}

Object intercept_as(const char* name, const Given& given) {
  const Object type = Object::borrow(reinterpret_cast<PyObject*>(tensor_type));
  return intercept(type.attribute(name).get(), given);
}

}  // namespace

PyObject* get_item(PyObject* self, PyObject* index) {
  return guarded([&] {
    PyObject* const given[] = {self, index};
    if (is_intercepted({given, 2})) return intercept_as("__getitem__", {given, 2});
    Indexed indexed(tensor_of(self), index);
    if (!indexed.indices.empty()) {
      static const Operator& gather = find_operator("index");
      return to_python(gather.call({indexed.view, indexed.indices.list()}).as<Tensor>());
    }
    return to_python(indexed.view.is(tensor_of(self)) ? ops::alias(indexed.view)
                                                      : std::move(indexed.view));
  });
}

int set_item(PyObject* self, PyObject* index, PyObject* value) {
  return guarded_status([&] {
    if (value == nullptr) fail<TypeError>("Tensor does not support deleting items");
    PyObject* const given[] = {self, index, value};
    if (is_intercepted({given, 3})) {
      intercept_as("__setitem__", {given, 3});
    } else {
      assign(tensor_of(self), index, value);
    }
  });
}

}  // namespace rushlight::python
