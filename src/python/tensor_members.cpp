// The properties and methods of Tensor that are not ops and are not about autograd.

#include "rushlight/autograd/forward.h"
#include "rushlight/autograd/history.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/python/arguments.h"
#include "rushlight/python/attributes.h"
#include "rushlight/python/construction.h"
#include "rushlight/python/storage_object.h"
#include "rushlight/python/torch_dispatch.h"
#include "rushlight/tensor/addresses.h"
#include "rushlight/tensor/conjugation.h"
#include "rushlight/tensor/promotion.h"
#include "rushlight/tensor/version.h"

namespace rushlight::python {
namespace {

using Self = const Tensor&;
using MaybeInt = std::optional<int64_t>;

Tensor reversed_dims(Self self) {
  Shape order;
  for (int64_t dim = self.dim() - 1; dim >= 0; --dim) order.push_back(dim);
  return ops::permute(self, order);
}

Tensor transposed_matrices(Self self) {
  if (self.dim() == 1) fail("mT needs at least 2 dimensions, but got shape {}", self.sizes());
  return self.dim() == 0 ? ops::alias(self) : ops::transpose(self, -2, -1);
}

void set_data(Self self, Self source) {
  if (self.requires_grad() && category(source.dtype()) < Category::Float) {
    fail("data set to a tensor that requires gradients must be floating point, but is {}",
         source.dtype());
  }
  self.rebind(source.storage(), source.dtype(), source.sizes(), source.strides(), source.offset());
  mark_conjugate(self, is_marked_conjugate(source));
}

void set_source(Self self, PyObject* source, MaybeInt offset, const std::optional<Shape>& size,
                const std::optional<Shape>& stride) {
  if (self.requires_grad() && is_grad_enabled()) {
    fail("set_ cannot change the memory of a tensor that requires grad");
  }
  if (!size && (stride || offset.value_or(0) != 0)) {
    fail<TypeError>("set_: a storage_offset or a stride needs a size too");
  }
  Tensor model = source == Py_None   ? Tensor::empty({0}, self.dtype(), self.device())
                 : is_tensor(source) ? tensor_of(source)
                                     : Tensor();
  if (!model.defined()) {
    const Object untyped = is_storage(source)
                               ? Object::borrow(source)
                               : Object::borrow(source).attribute("_untyped_storage");
    const auto storage = cast<Ref<Storage>>(untyped.get());
    model = Tensor::over(storage, self.dtype(), {storage->bytes() / size_of(self.dtype())}, {1}, 0);
  }
  if (model.dtype() != self.dtype())
    fail("set_: expected {}, but got {}", self.dtype(), model.dtype());
  common_device("set_", {self, model});
  if (size) {
    self.rebind(model.storage(), self.dtype(), *size,
                stride ? *stride : strides_for(*size, MemoryFormat::Contiguous),
                model.offset() + offset.value_or(0));
    if (is_tensor(source)) mark_conjugate(self, is_marked_conjugate(model));
  } else {
    set_data(self, model);
  }
  count_change(self);
}

/// Takes its sizes loose or as one sequence.
PyObject* resize(PyObject* self, PyObject* sizes, PyObject* keywords) {
  return guarded([&] {
    const auto keyword = [&](const char* name) {
      return keywords != nullptr ? PyDict_GetItemString(keywords, name) : nullptr;
    };
    PyObject* named_size = PyTuple_GET_SIZE(sizes) == 0 ? keyword("size") : nullptr;
    PyObject* named_format = keyword("memory_format");
    if (keywords != nullptr &&
        PyDict_Size(keywords) != int{named_size != nullptr} + int{named_format != nullptr}) {
      fail<TypeError>("resize_() takes only a size and memory_format");
    }
    if (named_size != nullptr) sizes = named_size;
    const auto format = cast<std::optional<MemoryFormat>>(named_format ? named_format : Py_None);
    const Items given(sizes);
    const Shape shape =
        cast<Shape>(given.size() == 1 && is_tuple_or_list(given[0]) ? given[0] : sizes);
    if (tensor_of(self).requires_grad() && shape.list() != tensor_of(self).sizes()) {
      fail("cannot resize variables that require grad");
    }
    const Tensor& tensor = tensor_of(self);
    const Shape strides = strides_for(shape, format.value_or(MemoryFormat::Contiguous));
    tensor.resize(shape);
    if (format && !tensor.is_contiguous(*format)) {
      tensor.rebind(tensor.storage(), tensor.dtype(), shape, strides, tensor.offset());
      count_change(tensor);
    }
    return Object::borrow(self);
  });
}

void add_tensor_properties() {
  add_properties(
      tensor_type,
      {
          property("shape", [](Self self) { return to_size(self.sizes()); }),
          property("dtype", [](Self self) { return self.dtype(); }),
          property("device", [](Self self) { return self.device(); }),
          property("layout", [](Self) { return strided_layout(); }),
          property("ndim", [](Self self) { return self.dim(); }),
          property("itemsize", [](Self self) { return size_of(self.dtype()); }),
          property("nbytes", [](Self self) { return self.numel() * size_of(self.dtype()); }),
          property("is_cpu", [](Self self) { return self.device().is_cpu(); }),
          property("is_cuda", [](Self self) { return self.device().is_cuda(); }),
          property("is_meta", [](Self self) { return self.device().is_meta(); }),
          property("T", [](Self self) { return reversed_dims(self); }),
          property("mT", [](Self self) { return transposed_matrices(self); }),
          property(
              "data", [](Self self) { return autograd::drop_tangents(self.untracked()); },
              [](Self self, Self source) { set_data(self, source); }),
          property("_version", [](Self self) { return self.version(); }),
          property("_base", [](Self self) { return self.base(); }),
          property("_cdata", [](Self self) { return reinterpret_cast<intptr_t>(self.impl()); }),
      });
}

void add_tensor_methods() {
  add_methods(
      tensor_type,
      {
          method("size", "dim",
                 [](Self self, MaybeInt dim) {
                   return dim ? to_python(self.size(*dim)) : to_size(self.sizes());
                 }),
          method("stride", "dim",
                 [](Self self, MaybeInt dim) {
                   return dim ? to_python(self.stride(*dim)) : to_python(self.strides());
                 }),
          method("dim", "", [](Self self) { return self.dim(); }),
          method("ndimension", "", [](Self self) { return self.dim(); }),
          method("numel", "", [](Self self) { return self.numel(); }),
          method("nelement", "", [](Self self) { return self.numel(); }),
          method("element_size", "", [](Self self) { return size_of(self.dtype()); }),
          method("storage_offset", "", [](Self self) { return self.offset(); }),
          method("get_device", "", [](Self self) { return self.device().index; }),
          method("is_floating_point", "", [](Self self) { return is_float(self.dtype()); }),
          method("is_complex", "", [](Self self) { return is_complex(self.dtype()); }),
          method("is_conj", "",
                 [](Self self) { return is_complex(self.dtype()) && is_marked_conjugate(self); }),
          method("is_neg", "",
                 [](Self self) { return !is_complex(self.dtype()) && is_marked_conjugate(self); }),
          method("is_signed", "", [](Self self) { return is_signed(self.dtype()); }),
          method("is_contiguous", "memory_format",
                 [](Self self, std::optional<MemoryFormat> format) {
                   return self.is_contiguous(format.value_or(MemoryFormat::Contiguous));
                 }),
          method("data_ptr", "",
                 [](Self self) {
                   return reinterpret_cast<intptr_t>(
                       address_of(is_marked_conjugate(self) ? unmarked(self) : self));
                 }),
          method("untyped_storage", "", [](Self self) { return self.storage(); }),
          method("item", "", [](Self self) { return item_of(self); }),
          method("tolist", "", [](Self self) { return to_list(self); }),
          method(
              "as_subclass", "cls",
              [](Self self, PyObject* type) { return wrap_as(type, alias_outside_modes(self)); }),
          method("set_", "source storage_offset size stride",
                 [](Self self, PyObject* source, MaybeInt offset, const std::optional<Shape>& size,
                    const std::optional<Shape>& stride) {
                   set_source(self, source, offset, size, stride);
                   return self;
                 }),
          {"resize_", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(resize)),
           METH_VARARGS | METH_KEYWORDS},
      });
}

/// A tensor or a number, for promotion.
Box promotion_operand(PyObject* object) {
  if (is_tensor(object)) return tensor_of(object);
  if (const std::optional<Scalar> number = as_number(object)) return *number;
  fail<TypeError>("result_type: expected a Tensor or a number, but got {}", type_name(object));
}

void install(PyObject* module) {
  add_tensor_properties();
  add_tensor_methods();
  add_functions(
      module,
      {
          function("_make_subclass", "cls data require_grad",
                   [](PyObject* type, Self data, bool requires_grad) {
                     Tensor tensor = autograd::drop_tangents(data.detached());
                     autograd::set_requires_grad(tensor, requires_grad);
                     return wrap_as(type, std::move(tensor));
                   }),
          function("numel", "input", [](Self self) { return self.numel(); }),
          function("is_floating_point", "input", [](Self self) { return is_float(self.dtype()); }),
          function("is_complex", "input", [](Self self) { return is_complex(self.dtype()); }),
          function("promote_types", "type1 type2",
                   [](DType a, DType b) { return promote_types(a, b); }),
          function("can_cast", "from_ to", [](DType from, DType to) { return can_cast(from, to); }),
          function("result_type", "tensor other",
                   [](PyObject* a, PyObject* b) {
                     return result_type({promotion_operand(a), promotion_operand(b)});
                   }),
      });
  const Object make_subclass = Object::borrow(module).attribute("_make_subclass");
  add_object(reinterpret_cast<PyObject*>(tensor_type), "_make_subclass", make_subclass);
}

const Part kTensorMembers{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
