#pragma once

// Matches the arguments of a Python call to an op's schema.

#include "rushlight/python/given.h"
#include "rushlight/python/tensor_object.h"
#include "rushlight/tensor/operator.h"

namespace rushlight::python {

/// One way of calling one op.
struct Signature {
  Signature(const Operator& op, bool is_method, bool in_place);

  const Operator* op;
  bool in_place;
  bool takes_out;
  /// The parameter that each positional argument goes to. A method's receiver goes to `self`.
  SmallVector<uint8_t, 8> positions;
  /// The position from which loose integers make up a list, as in `view(2, 3)`; or -1.
  int loose_list = -1;
  uint8_t int_lists = 0;
  uint8_t tensor_lists = 0;
};

/// A call that matched, and whatever its boxes borrow.
class Arguments {
 public:
  enum class Mode : uint8_t {
    Strict,
    Lenient,    ///< A tensor of one element may stand for a number.
    Explained,  ///< The same, but a mismatch raises TypeError.
  };

  bool match(const Signature& signature, const Given& given, Mode mode);

  Boxes boxes;
  PyObject* out = nullptr;
  bool requires_grad = false;
  bool pin_memory = false;

 private:
  bool place_keywords(const Signature& signature, const Given& given, PyObject** placed);
  bool read_option(std::string_view keyword, PyObject* value);
  bool convert(const Parameter& parameter, PyObject* value);
  bool convert_ints(List<PyObject*> values);
  bool convert_tensors(const Parameter& parameter, PyObject* sequence);
  std::optional<Scalar> number(PyObject* value, Category highest) const;
  template <class... Values>
  bool mismatch(std::string_view pattern, const Values&... values) const;

  Mode mode_ = Mode::Strict;
  std::string_view name_;
  TensorOptions options_;
  // Sized once, so that boxes can point into them.
  SmallVector<Shape, 4> int_lists_;
  SmallVector<Tensors, 2> tensor_lists_;
};

/// The value of a Python or NumPy number. Raises for an integer that does not fit an int64.
std::optional<Scalar> as_number(PyObject* object);
/// Whether `object` is a Python or NumPy integer or bool.
bool is_integer_number(PyObject* object);

/// Null for an object that is no generator.
Generator* as_generator(PyObject* object);
Object wrap_generator(Generator& generator);

}  // namespace rushlight::python
