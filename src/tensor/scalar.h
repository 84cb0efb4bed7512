#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "rushlight/base/dtype.h"

namespace rushlight {

/// A Python number: a bool, an integer or a float.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Scalar(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      category_ = Category::Float;
      real_ = number;
    } else {
      category_ = std::is_same_v<Number, bool> ? Category::Bool : Category::Integer;
      integer_ = static_cast<int64_t>(number);
    }
  }

  /// The element of type `dtype` at `address`, in host memory of any alignment.
  static Scalar read(const void* address, DType dtype);

  Category category() const { return category_; }
  bool is_float() const { return category_ == Category::Float; }
  double to_double() const { return is_float() ? real_ : static_cast<double>(integer_); }
  /// Rounds towards zero. Raises if the result does not fit.
  int64_t to_int() const { return is_float() ? truncated() : integer_; }
  bool to_bool() const { return is_float() ? real_ != 0 : integer_ != 0; }

  /// The bits of this number as a `dtype`, in the low bytes. Integers wrap.
  uint64_t bits(DType dtype) const;
  /// Raises if `dtype` cannot hold this number, even rounded.
  void check_fits(DType dtype) const;

 private:
  int64_t truncated() const;

  union {
    int64_t integer_ = 0;
    double real_;
  };
  Category category_ = Category::Integer;
};

std::string to_string(const Scalar& scalar);

}  // namespace rushlight
