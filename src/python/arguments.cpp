#include "rushlight/python/arguments.h"

#include <algorithm>

#include "rushlight/python/attributes.h"
#include "rushlight/python/construction.h"

namespace rushlight::python {
namespace {

constexpr size_t kMaxParameters = 24;

/// Other keywords that name the same parameter.
bool is_synonym(std::string_view keyword, std::string_view name) {
  if (name == "self") return keyword == "input" || keyword == "x" || keyword == "a";
  return (name == "dim" && keyword == "axis") || (name == "keepdim" && keyword == "keepdims");
}

std::string_view expected_type(const Parameter& parameter) {
  constexpr std::string_view kNames[] = {
      "Tensor",       "Tensor or Number",    "Number",           "int", "float",
      "bool",         "tuple of ints",       "tuple of Tensors", "str", "torch.dtype",
      "torch.device", "torch.memory_format", "torch.Generator"};
  return kNames[static_cast<int>(parameter.type)];
}

}  // namespace

std::optional<Scalar> as_number(PyObject* object) {
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return cast<int64_t>(object);
  const std::string_view type = type_name(object);
  if (PyComplex_Check(object) || type.starts_with("numpy.complex")) {
    const Py_complex number = PyComplex_AsCComplex(object);
    return Scalar::complex(number.real, number.imag);
  }
  if (!type.starts_with("numpy.")) return std::nullopt;
  if (type.starts_with("numpy.bool")) return checked(PyObject_IsTrue(object)) != 0;
  if (type.starts_with("numpy.float")) return cast<double>(object);
  if (type != "numpy.ndarray" && PyIndex_Check(object) != 0) return cast<int64_t>(object);
  return std::nullopt;
}

bool is_integer_number(PyObject* object) {
  const std::optional<Scalar> number = as_number(object);
  return number && number->category() <= Category::Integer;
}

Signature::Signature(const Operator& op, bool is_method, bool in_place)
    : op(&op), in_place(in_place), takes_out(!is_method && !in_place && !op.schema().is_view) {
  const std::vector<Parameter>& parameters = op.schema().parameters;
  invariant(parameters.size() <= kMaxParameters, op.schema().text);
  for (size_t i = 0; i < parameters.size() && !parameters[i].keyword_only; ++i) {
    const bool is_receiver = is_method && parameters[i].name == "self";
    positions.insert_at(is_receiver ? 0 : positions.size(), static_cast<uint8_t>(i));
  }
  for (const Parameter& parameter : parameters) {
    if (parameter.type == ParameterType::IntList) ++int_lists;
    if (parameter.type == ParameterType::TensorList) ++tensor_lists;
  }
  const size_t first = is_method ? 1 : 0;
  if (positions.size() == first + 1 &&
      parameters[positions[first]].type == ParameterType::IntList) {
    loose_list = static_cast<int>(first);
  }
}

template <class... Values>
bool Arguments::mismatch(std::string_view pattern, const Values&... values) const {
  if (mode_ == Mode::Explained) fail<TypeError>("{}(){}", name_, format(pattern, values...));
  return false;
}

std::optional<Scalar> Arguments::number(PyObject* value, Category highest) const {
  std::optional<Scalar> result;
  if (!is_tensor(value)) {
    result = as_number(value);
  } else if (const Tensor& tensor = tensor_of(value);
             mode_ != Mode::Strict && tensor.numel() == 1) {
    // Taking the number of a tensor that requires grad would silently cut the graph.
    const bool plain =
        highest == Category::Integer || (tensor.dim() == 0 && !tensor.requires_grad());
    if (plain && category(tensor.dtype()) <= highest) {
      // A Scalar would take a large uint64 for a negative number.
      result = tensor.dtype() == DType::UInt64 ? as_number(item_of(tensor).get()) : tensor.item();
    }
  }
  if (!result || result->category() > highest) return std::nullopt;
  if (highest == Category::Integer && result->category() == Category::Bool) return std::nullopt;
  return result;
}

bool Arguments::convert_ints(List<PyObject*> values) {
  int_lists_.push_back({});
  Shape& list = int_lists_.back();
  for (PyObject* value : values) {
    if (PyLong_CheckExact(value)) {
      list.push_back(cast<int64_t>(value));
    } else if (const std::optional<Scalar> item = number(value, Category::Integer)) {
      list.push_back(item->to_int());
    } else {
      return false;
    }
  }
  boxes.push_back(list.list());
  return true;
}

bool Arguments::convert_tensors(const Parameter& parameter, PyObject* sequence) {
  tensor_lists_.push_back({});
  Tensors& list = tensor_lists_.back();
  for (PyObject* item : Items(sequence)) {
    const bool absent = item == Py_None && parameter.optional_items;
    if (!absent && !is_tensor(item)) {
      return mismatch(": element {} of '{}' must be Tensor, not {}", list.size(), parameter.name,
                      type_name(item));
    }
    list.push_back(absent ? Tensor() : tensor_of(item));
  }
  boxes.push_back(list.list());
  return true;
}

bool Arguments::convert(const Parameter& parameter, PyObject* value) {
  const auto accept = [&](const Box& box) {
    boxes.push_back(box);
    return true;
  };
  const auto accept_number = [&](Category highest) {
    const std::optional<Scalar> found = number(value, highest);
    return found && accept(*found);
  };
  if (value == Py_None) return parameter.optional && accept({});
  switch (parameter.type) {
    case ParameterType::Tensor: return is_tensor(value) && accept(tensor_of(value));
    case ParameterType::Operand:
      return is_tensor(value) ? accept(tensor_of(value)) : accept_number(Category::Complex);
    case ParameterType::Scalar: return accept_number(Category::Complex);
    case ParameterType::Float: return accept_number(Category::Float);
    case ParameterType::Int: return accept_number(Category::Integer);
    case ParameterType::Bool: return !is_tensor(value) && accept_number(Category::Bool);
    case ParameterType::IntList:
      if (is_tuple_or_list(value)) {
        const Items items(value);
        return convert_ints({items.begin(), items.size()});
      }
      return parameter.repeat > 0 &&
             convert_ints(SmallVector<PyObject*, 4>(parameter.repeat, value));
    case ParameterType::TensorList:
      return is_tuple_or_list(value) && convert_tensors(parameter, value);
    case ParameterType::Text:
      return PyUnicode_Check(value) && accept(cast<std::string_view>(value));
    case ParameterType::DType: return is_dtype_like(value) && accept(cast<DType>(value));
    case ParameterType::Device: return is_device_like(value) && accept(cast<Device>(value));
    case ParameterType::MemoryFormat:
      return is_memory_format(value) && accept(cast<MemoryFormat>(value));
    case ParameterType::Generator:
      return as_generator(value) != nullptr && accept(as_generator(value));
    case ParameterType::Options: break;
  }
  return false;
}

bool Arguments::read_option(std::string_view keyword, PyObject* value) {
  if (keyword == "dtype") {
    options_.dtype = cast<std::optional<DType>>(value);
  } else if (keyword == "device") {
    options_.device = cast<std::optional<Device>>(value);
  } else if (keyword == "requires_grad") {
    requires_grad = cast<bool>(value);
  } else if (keyword == "memory_format") {
    options_.memory_format = cast<std::optional<MemoryFormat>>(value);
  } else if (keyword == "layout") {
    check_layout(value);
  } else if (keyword == "pin_memory") {
    pin_memory = cast<bool>(value);
  } else {
    return false;
  }
  return true;
}

bool Arguments::place_keywords(const Signature& signature, const Given& given, PyObject** placed) {
  const std::vector<Parameter>& parameters = signature.op->schema().parameters;
  for (size_t k = 0; k < given.keyword_count(); ++k) {
    const auto keyword = cast<std::string_view>(given.keyword(k));
    PyObject* value = given.values[given.positional + k];
    const bool has_options = parameters.back().type == ParameterType::Options;
    const size_t named = parameters.size() - (has_options ? 1 : 0);
    size_t i = 0;
    while (i < named && parameters[i].name != keyword) ++i;
    if (i == named) {
      for (i = 0; i < named && !is_synonym(keyword, parameters[i].name);) ++i;
    }
    if (i < named) {
      if (placed[i] != nullptr) return mismatch(" got multiple values for argument '{}'", keyword);
      placed[i] = value;
    } else if (keyword == "out" && signature.takes_out) {
      out = value == Py_None ? nullptr : value;
    } else if (!has_options || !read_option(keyword, value)) {
      return mismatch(" got an unexpected keyword argument '{}'", keyword);
    }
  }
  return true;
}

bool Arguments::match(const Signature& signature, const Given& given, Mode mode) {
  const std::vector<Parameter>& parameters = signature.op->schema().parameters;
  mode_ = mode;
  name_ = signature.op->name();

  const auto loose_from = static_cast<size_t>(signature.loose_list);
  const bool loose = loose_from < given.positional && given.values[loose_from] != Py_None &&
                     !is_tuple_or_list(given.values[loose_from]);
  const size_t positional = loose ? loose_from + 1 : given.positional;
  if (positional > signature.positions.size()) {
    return mismatch(" takes {} positional arguments but {} were given", signature.positions.size(),
                    positional);
  }
  PyObject* placed[kMaxParameters];
  std::fill_n(placed, parameters.size(), nullptr);
  for (size_t i = 0; i < positional; ++i) placed[signature.positions[i]] = given.values[i];
  if (given.keywords != nullptr && !place_keywords(signature, given, placed)) return false;

  int_lists_.reserve(signature.int_lists);
  tensor_lists_.reserve(signature.tensor_lists);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.type == ParameterType::Options) {
      boxes.push_back(options_);
    } else if (placed[i] == nullptr) {
      if (!parameter.has_default) return mismatch(" is missing the argument '{}'", parameter.name);
      boxes.push_back(parameter.default_value);
    } else if (loose && i == signature.positions[loose_from]
                   ? !convert_ints({given.values + loose_from, given.positional - loose_from})
                   : !convert(parameter, placed[i])) {
      return mismatch(": argument '{}' must be {}, not {}",
                      parameter.name == "self" ? "input" : parameter.name, expected_type(parameter),
                      type_name(placed[i]));
    }
  }
  if (signature.in_place && !boxes[0].is_tensor()) return mismatch(" needs a Tensor to write to");
  return true;
}

}  // namespace rushlight::python
