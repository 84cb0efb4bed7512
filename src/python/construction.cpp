#include "rushlight/python/construction.h"

#include <vector>

#include "rushlight/autograd/forward.h"
#include "rushlight/autograd/history.h"
#include "rushlight/ops/complex/complex.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/python/arguments.h"
#include "rushlight/python/buffers.h"
#include "rushlight/python/dlpack.h"
#include "rushlight/python/pinning.h"
#include "rushlight/python/storage_object.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::python {
namespace {

/// The elements in row-major order, in host memory that stays put.
Tensor on_host(const Tensor& tensor) {
  return ops::contiguous(ops::to(ops::resolved(tensor.detached()), kCPU));
}

/// A Scalar holds only the bits of a uint64.
Object element_to_python(Scalar element, DType dtype) {
  if (dtype != DType::UInt64) return to_python(element);
  return Object::own(PyLong_FromUnsignedLongLong(element.to_int()));
}

/// Lets Ctrl-C end a walk over very many Python objects.
class Steps {
 public:
  void count() {
    if (++taken_ % (1 << 16) == 0) checked(PyErr_CheckSignals());
  }

 private:
  uint64_t taken_ = 0;
};

/// What an element of `dtype` holds for an integer that exceeds an int64.
Scalar wide_integer_as(PyObject* integer, DType dtype) {
  if (dtype == DType::Bool) return true;
  if (is_inexact(dtype)) return cast<double>(integer);
  if (dtype != DType::UInt64) fail<OverflowError>("an integer is too large for {}", dtype);
  const uint64_t bits = PyLong_AsUnsignedLongLong(integer);
  if (PyErr_Occurred() != nullptr) throw_python_error();
  return bits;
}

/// Reads nested sequences of numbers, arrays and tensors.
class Nest {
 public:
  explicit Nest(PyObject* data) { read(data, 0); }

  Tensor build(std::optional<DType> requested) const {
    const DType dtype = requested.value_or(inferred_.value_or(default_dtype()));
    Tensor result = Tensor::empty(sizes_, dtype, kCPU);
    invariant(result.numel() == static_cast<int64_t>(values_.size()), "a nest lost elements");
    std::byte* to = result.data();
    for (const Scalar& value : values_) {
      if (is_integer(dtype)) value.check_fits(dtype);
      if (value.is_complex() && !is_complex(dtype) && dtype != DType::Bool) {
        fail<TypeError>("a tensor of {} cannot hold the complex number {}", dtype, value);
      }
      value.write(to, dtype);
      to += size_of(dtype);
    }
    for (const auto& [place, integer] : wide_integers_) {
      wide_integer_as(integer.get(), dtype).write(result.data() + place * size_of(dtype), dtype);
    }
    return result;
  }

 private:
  void read(PyObject* item, size_t depth) {
    steps_.count();
    if (is_tensor(item)) {
      // In a list, a tensor of one element counts as a number, whatever its shape.
      const Tensor& tensor = tensor_of(item);
      read_block(tensor.numel() == 1 ? ops::view(tensor.detached(), {}) : tensor, depth);
    } else if (!PyFloat_CheckExact(item) && !PyLong_CheckExact(item) && is_numpy(item)) {
      // A tensor cannot share an array that runs backwards.
      const Object array = Object::borrow(item);
      const bool is_array = type_name(item) == "numpy.ndarray";
      read_block(from_numpy((is_array ? array.attribute("copy")() : array).get()), depth);
    } else if (PyLong_Check(item) && !PyBool_Check(item)) {
      read_integer(item, depth);
    } else if (const std::optional<Scalar> number = as_number(item)) {
      reach_leaves(depth);
      meet(default_dtype_of(number->category()));
      values_.push_back(*number);
    } else if (PyUnicode_Check(item) && depth > 0) {
      fail<ValueError>("a tensor cannot hold a 'str'");
    } else if (PyUnicode_Check(item)) {
      fail<TypeError>("a tensor cannot be made of a 'str'");
    } else if (PySequence_Check(item) != 0) {
      const Items items(item);
      expect_size(depth, static_cast<int64_t>(items.size()));
      if (items.size() == 0) reach_leaves(depth + 1);
      for (PyObject* inner : items) read(inner, depth + 1);
    } else {
      fail("Could not infer dtype of {}", type_name(item));
    }
  }

  void read_integer(PyObject* integer, size_t depth) {
    reach_leaves(depth);
    meet(DType::Int64);
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (overflow != 0) return add_wide_integer(Object::borrow(integer));
    values_.emplace_back(value);
  }

  void read_block(const Tensor& block, size_t depth) {
    for (const int64_t size : block.sizes()) expect_size(depth++, size);
    reach_leaves(depth);
    meet(block.dtype());
    const Tensor host = on_host(block);
    for (int64_t i = 0; i < host.numel(); ++i) {
      const Scalar value = Scalar::read(host.data() + i * size_of(host.dtype()), host.dtype());
      if (host.dtype() == DType::UInt64 && value.to_int() < 0) {
        add_wide_integer(element_to_python(value, host.dtype()));
      } else {
        values_.push_back(value);
      }
    }
  }

  void add_wide_integer(Object integer) {
    wide_integers_.emplace_back(std::ssize(values_), std::move(integer));
    values_.emplace_back();
  }

  void expect_size(size_t depth, int64_t size) {
    if (depth >= kMaxRank) fail<ValueError>("a tensor may have at most {} dimensions", kMaxRank);
    if (depth == sizes_.size()) {
      if (has_leaves_) fail<TypeError>("expected a number at dim {}, but got a sequence", depth);
      sizes_.push_back(size);
    } else if (sizes_[depth] != size) {
      fail<ValueError>("expected sequence of length {} at dim {} (got {})", sizes_[depth], depth,
                       size);
    }
  }

  void reach_leaves(size_t depth) {
    if (depth != sizes_.size())
      fail<TypeError>("expected a sequence at dim {}, but got a number", depth);
    // Lists that share their rows may stand for far more than memory holds, which this finds at
    // once.
    if (!std::exchange(has_leaves_, true)) values_.reserve(checked_product(sizes_));
  }

  void meet(DType dtype) { inferred_ = inferred_ ? promote_types(*inferred_, dtype) : dtype; }

  Steps steps_;
  Shape sizes_;
  bool has_leaves_ = false;
  std::optional<DType> inferred_;
  std::vector<Scalar> values_;
  /// Those that no Scalar holds, each with its place among `values_`.
  std::vector<std::pair<int64_t, Object>> wide_integers_;
};

/// `data` as a tensor that shares its memory, if it has any.
Tensor shared_tensor(PyObject* data, std::optional<Device> device) {
  if (is_tensor(data)) return tensor_of(data);
  if (is_tuple_or_list(data) || PyLong_CheckExact(data) || PyFloat_CheckExact(data)) return {};
  if (is_numpy(data)) return from_numpy(data);
  if (PyCapsule_CheckExact(data)) return from_dlpack(data);
  if (PyObject_HasAttrString(data, "__cuda_array_interface__") == 0) return {};
  // DLPack also says which GPU the array is on.
  return PyObject_HasAttrString(data, "__dlpack__") != 0 ? from_dlpack(data)
                                                         : from_cuda_array(data, device);
}

/// A tensor stays on its device unless the program has chosen a default one.
Device target_device(const Tensor& shared, std::optional<Device> device) {
  if (!device && shared.defined() && thread_state().default_device.is_cpu()) return shared.device();
  return ops::device_of({.device = device});
}

Tensor new_tensor(PyObject* data, std::optional<DType> dtype, std::optional<Device> device) {
  const Tensor shared = shared_tensor(data, device);
  if (!shared.defined()) return as_tensor(data, dtype, device);
  return ops::to(autograd::drop_tangents(shared.detached()), target_device(shared, device), dtype,
                 false, true);
}

Tensor as_array(PyObject* data, std::optional<DType> dtype, std::optional<Device> device,
                std::optional<bool> copy) {
  Tensor shared = shared_tensor(data, device);
  if (is_storage(data)) {
    shared = tensor_over(cast<Ref<Storage>>(data), dtype.value_or(default_dtype()));
  } else if (!shared.defined() && PyObject_CheckBuffer(data) != 0) {
    shared = from_buffer(data, dtype.value_or(default_dtype()));
  }
  if (!shared.defined()) {
    if (copy == false)
      fail<ValueError>("asarray: a {} cannot be used without a copy", type_name(data));
    return as_tensor(data, dtype, device);
  }
  // Memory that exists stays where it is: loaders call this under `with torch.device("meta")`.
  Tensor result = ops::to(shared, device, dtype, false, copy.value_or(false));
  if (copy == false && !result.is(shared)) {
    fail<ValueError>("asarray: {} on {} cannot become {} on {} without a copy", shared.dtype(),
                     shared.device(), result.dtype(), result.device());
  }
  return result;
}

Object nested_list(const std::byte*& next, IntList sizes, DType dtype, Steps& steps) {
  steps.count();
  if (sizes.empty()) {
    return element_to_python(Scalar::read(std::exchange(next, next + size_of(dtype)), dtype),
                             dtype);
  }
  Object list = Object::own(PyList_New(sizes[0]));
  for (int64_t i = 0; i < sizes[0]; ++i) {
    PyList_SET_ITEM(list.get(), i, nested_list(next, sizes.drop_front(), dtype, steps).release());
  }
  return list;
}

const Part kConstruction{
    Part::kMembers, [](PyObject* module) {
      using MaybeDType = std::optional<DType>;
      using MaybeDevice = std::optional<Device>;
      add_functions(module,
                    {
                        function("tensor", "data dtype device requires_grad pin_memory",
                                 [](PyObject* data, MaybeDType dtype, MaybeDevice device,
                                    bool requires_grad, bool pinned) {
                                   Tensor result = new_tensor(data, dtype, device);
                                   if (pinned) pin_new_tensor(result);
                                   autograd::set_requires_grad(result, requires_grad);
                                   return result;
                                 }),
                        function("as_tensor", "data dtype device",
                                 [](PyObject* data, MaybeDType dtype, MaybeDevice device) {
                                   return as_tensor(data, dtype, device);
                                 }),
                        function("asarray", "obj dtype device copy requires_grad",
                                 [](PyObject* data, MaybeDType dtype, MaybeDevice device,
                                    std::optional<bool> copy, std::optional<bool> requires_grad) {
                                   Tensor result = as_array(data, dtype, device, copy);
                                   if (requires_grad && *requires_grad != result.requires_grad()) {
                                     result = result.detached();
                                     autograd::set_requires_grad(result, *requires_grad);
                                   }
                                   return result;
                                 }),
                    });
    }};

}  // namespace

Tensor as_tensor(PyObject* data, std::optional<DType> dtype, std::optional<Device> device) {
  const Tensor shared = shared_tensor(data, device);
  return ops::to(shared.defined() ? shared : Nest(data).build(dtype), target_device(shared, device),
                 dtype);
}

Object item_of(const Tensor& tensor) { return element_to_python(tensor.item(), tensor.dtype()); }

Object to_list(const Tensor& tensor) {
  const Tensor host = on_host(tensor);
  const Pin pin(host.storage());  // Making objects may run finalizers.
  const std::byte* next = host.data();
  Steps steps;
  return nested_list(next, host.sizes(), host.dtype(), steps);
}

}  // namespace rushlight::python
