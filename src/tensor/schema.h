#pragma once

#include <string_view>
#include <vector>

#include "rushlight/tensor/box.h"

namespace rushlight {

/// The type of a parameter, with its spelling in a schema and the C++ type that an op receives.
enum class ParameterType : uint8_t {
  Tensor,        ///< `Tensor`: const Tensor&, undefined for None.
  Operand,       ///< `Operand`, a tensor or a number: const Box&.
  Scalar,        ///< `Scalar`: Scalar.
  Int,           ///< `int`: int64_t.
  Float,         ///< `float`: double.
  Bool,          ///< `bool`: bool.
  IntList,       ///< `int[]`, or `int[N]`, which also takes one integer for N of it: IntList.
  TensorList,    ///< `Tensor[]`, or `Tensor?[]`, which may hold None: TensorList.
  Text,          ///< `str`: std::string_view.
  DType,         ///< `ScalarType`: DType.
  Device,        ///< `Device`: Device.
  MemoryFormat,  ///< `MemoryFormat`: MemoryFormat.
  Generator,     ///< `Generator`: Generator*, null for None.
  /// `TensorOptions`: TensorOptions. It stands last, for the keywords that all factories take:
  /// dtype, device, layout, pin_memory, memory_format and requires_grad.
  Options,
};

/// With a `?` the C++ type is a std::optional, except where ParameterType says otherwise. A plain
/// IntList is empty for None.
struct Parameter {
  std::string_view name;
  ParameterType type = ParameterType::Tensor;
  bool optional = false;
  bool optional_items = false;
  bool keyword_only = false;
  bool has_default = false;
  uint8_t repeat = 0;  ///< The N of `int[N]`.
  Box default_value;
  std::vector<int64_t> default_items;  ///< What a default list points into.
};

/// An op's signature in PyTorch's notation, such as
/// "max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)".
/// A result written `Tensor(a)` is a view of the first argument.
struct Schema {
  enum class Returns : uint8_t { Tensor, Tuple, List, Number };

  /// `text` must live as long as the schema.
  explicit Schema(std::string_view text);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  std::string_view text;
  std::string_view name;
  std::string_view overload;
  std::vector<Parameter> parameters;
  Returns returns = Returns::Tensor;
  /// The names of a tuple's fields, if it has any.
  std::vector<std::string_view> fields;
  bool is_view = false;
};

}  // namespace rushlight
