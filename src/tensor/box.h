#pragma once

#include <optional>
#include <string_view>

#include "rushlight/tensor/tensor.h"

namespace rushlight {

class Generator;

/// One argument of an op, of any type. It borrows tensors, lists and text from the caller.
class Box {
 public:
  enum class Kind : uint8_t {
    None,
    Tensor,
    Scalar,
    IntList,
    TensorList,
    Text,
    DType,
    Device,
    MemoryFormat,
    Options,
    Generator,
  };

  Box() : tensor_(&kUndefined) {}
  Box(std::nullopt_t) : Box() {}
  Box(const Tensor& tensor)
      : tensor_(&tensor), kind_(tensor.defined() ? Kind::Tensor : Kind::None) {}
  Box(Scalar scalar) : scalar_(scalar), kind_(Kind::Scalar) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Box(Number number) : Box(Scalar(number)) {}
  Box(IntList list) : ints_(list), kind_(Kind::IntList) {}
  Box(TensorList list) : tensors_(list), kind_(Kind::TensorList) {}
  Box(std::string_view text) : text_(text), kind_(Kind::Text) {}
  Box(DType dtype) : dtype_(dtype), kind_(Kind::DType) {}
  Box(Device device) : device_(device), kind_(Kind::Device) {}
  Box(MemoryFormat format) : format_(format), kind_(Kind::MemoryFormat) {}
  Box(TensorOptions options) : options_(options), kind_(Kind::Options) {}
  Box(Generator* generator) : generator_(generator), kind_(Kind::Generator) {}
  template <class T>
  Box(const std::optional<T>& maybe) : Box(maybe ? Box(*maybe) : Box()) {}

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }
  bool is_scalar() const { return kind_ == Kind::Scalar; }

  // The schema vouches for the kind, so these do not check it.
  /// Undefined for None.
  const Tensor& tensor() const { return *tensor_; }
  const Scalar& scalar() const { return scalar_; }
  IntList ints() const { return ints_; }
  std::string_view text() const { return text_; }
  /// The tensors in a box of any kind.
  TensorList tensors() const {
    if (kind_ == Kind::TensorList) return tensors_;
    return is_tensor() ? TensorList(tensor_, 1) : TensorList();
  }

  /// The contents as the parameter type T of a typed op.
  template <class T>
  decltype(auto) as() const {
    using Plain = std::remove_cvref_t<T>;
    if constexpr (std::is_same_v<Plain, Box>) {
      return *this;
    } else if constexpr (std::is_same_v<Plain, Tensor>) {
      return tensor();
    } else {
      return get(std::type_identity<Plain>());
    }
  }

 private:
  template <class T>
  using Tag = std::type_identity<T>;

  Scalar get(Tag<Scalar>) const { return scalar_; }
  int64_t get(Tag<int64_t>) const { return scalar_.to_int(); }
  double get(Tag<double>) const { return scalar_.to_double(); }
  bool get(Tag<bool>) const { return scalar_.to_bool(); }
  IntList get(Tag<IntList>) const { return is_none() ? IntList() : ints_; }
  TensorList get(Tag<TensorList>) const { return tensors(); }
  std::string_view get(Tag<std::string_view>) const { return text_; }
  DType get(Tag<DType>) const { return dtype_; }
  Device get(Tag<Device>) const { return device_; }
  MemoryFormat get(Tag<MemoryFormat>) const { return format_; }
  TensorOptions get(Tag<TensorOptions>) const { return is_none() ? TensorOptions() : options_; }
  Generator* get(Tag<Generator*>) const { return is_none() ? nullptr : generator_; }
  template <class T>
  std::optional<T> get(Tag<std::optional<T>>) const {
    return is_none() ? std::nullopt : std::optional<T>(get(Tag<T>()));
  }

  static const Tensor kUndefined;

  union {
    const Tensor* tensor_;
    Scalar scalar_;
    IntList ints_;
    TensorList tensors_;
    std::string_view text_;
    DType dtype_;
    Device device_;
    MemoryFormat format_;
    TensorOptions options_;
    Generator* generator_;
  };
  Kind kind_ = Kind::None;
};

using Boxes = SmallVector<Box, 12>;

/// What an op returns: any number of tensors, or one number.
struct Results {
  Results() = default;
  Results(Tensor tensor) { tensors.push_back(std::move(tensor)); }
  Results(Tensors list) : tensors(std::move(list)) {}
  Results(Scalar number) : scalar(number) {}

  /// As the result type of a typed op: Tensor, Tensors, Scalar or bool.
  template <class T>
  T as() && {
    if constexpr (std::is_same_v<T, Tensor>) {
      return std::move(tensors[0]);
    } else if constexpr (std::is_same_v<T, Tensors>) {
      return std::move(tensors);
    } else {
      return Box(scalar).as<T>();
    }
  }

  Tensors tensors;
  Scalar scalar;
};

}  // namespace rushlight
