#pragma once

// The language that kernels are written in. Operands broadcast as in NumPy and promote as in
// PyTorch, and a C++ number takes the type of the tile that it meets.

#include <concepts>
#include <limits>
#include <string_view>
#include <utility>

#include "rushlight/base/dtype.h"
#include "rushlight/base/function_ref.h"
#include "rushlight/base/shape.h"
#include "rushlight/ir/function.h"

namespace rushlight::ir {

inline constexpr DType i1 = DType::Bool;
inline constexpr DType i32 = DType::Int32;
inline constexpr DType i64 = DType::Int64;
inline constexpr DType u32 = DType::UInt32;
inline constexpr DType u64 = DType::UInt64;
inline constexpr DType f32 = DType::Float32;
inline constexpr DType f64 = DType::Float64;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// A value in the kernel being built.
class Tile {
 public:
  Tile() = default;
  explicit Tile(Value value) : value_(value) {}

  Value value() const { return value_; }
  bool defined() const { return static_cast<bool>(value_); }
  Type type() const;
  DType dtype() const;
  Shape shape() const;

  /// Converts the elements; does nothing if they have that type already.
  Tile to(DType dtype) const;
  /// Reinterprets the elements, or for pointers what they point to.
  Tile bitcast(DType dtype) const;
  Tile broadcast(IntList shape) const;
  Tile reshape(IntList shape) const;
  Tile permute(IntList order) const;
  /// Inserts a dimension of size 1: `rows.unsqueeze(1)` is a column.
  Tile unsqueeze(int64_t axis) const;
  Tile transposed() const { return permute({1, 0}); }

 private:
  Value value_;
};

using Tiles = SmallVector<Tile, 4>;

/// A tile or a C++ number, with the place in the source where it was written.
class Operand {
 public:
  Operand(const Tile& tile, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : tile_(tile), location_{file, line} {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : real_(static_cast<double>(number)), location_{file, line} {
    if constexpr (std::is_floating_point_v<Number>) {
      category_ = Category::Float;
    } else {
      category_ = std::is_same_v<Number, bool> ? Category::Bool : Category::Integer;
      integer_ = static_cast<int64_t>(number);
    }
  }

  bool is_number() const { return !tile_.defined(); }
  Category category() const { return is_number() ? category_ : rushlight::category(tile_.dtype()); }
  Location location() const { return location_; }
  /// The tile; a number becomes a scalar i1, i32 (i64 if it needs that) or f32.
  Tile tile() const;
  Tile to(DType dtype) const;

 private:
  Tile tile_;
  Category category_ = Category::Float;
  int64_t integer_ = 0;
  double real_ = 0;
  Location location_;
};

/// Appends any instruction that has one result and no region.
Tile emit(Opcode opcode, const Type& result, List<Tile> operands, IntList attributes = {});
/// Appends an elementwise instruction, after promoting and broadcasting its operands.
Tile elementwise(Opcode opcode, List<Operand> operands, IntList attributes = {});

// Sources.
Tile parameter(DType dtype);
Tile pointer_parameter(DType pointee);
Tile program_id(int axis);
Tile num_programs(int axis);
Tile arange(int64_t count);
Tile full(IntList shape, const Operand& value, DType dtype);
inline Tile zeros(IntList shape, DType dtype) { return full(shape, 0, dtype); }
/// The value that no other is below, or above: an infinity for floats.
Tile lowest(IntList shape, DType dtype);
Tile highest(IntList shape, DType dtype);

// Elementwise. Adding an integer to a pointer moves it by that many elements. `/` and `%` on
// integers are those of C.
Tile operator+(const Operand& a, const Operand& b);
inline Tile operator-(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Sub, {a, b});
}
inline Tile operator*(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Mul, {a, b});
}
inline Tile operator/(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Div, {a, b});
}
inline Tile operator%(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Rem, {a, b});
}
inline Tile operator&(const Operand& a, const Operand& b) {
  return elementwise(Opcode::And, {a, b});
}
inline Tile operator|(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Or, {a, b});
}
inline Tile operator^(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Xor, {a, b});
}
inline Tile operator<<(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Shl, {a, b});
}
inline Tile operator>>(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Shr, {a, b});
}
inline Tile operator==(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Eq, {a, b});
}
inline Tile operator!=(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Ne, {a, b});
}
inline Tile operator<(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Lt, {a, b});
}
inline Tile operator<=(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Le, {a, b});
}
inline Tile operator>(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Gt, {a, b});
}
inline Tile operator>=(const Operand& a, const Operand& b) {
  return elementwise(Opcode::Ge, {a, b});
}
inline Tile operator-(const Operand& x) { return elementwise(Opcode::Neg, {x}); }
inline Tile operator~(const Operand& x) { return elementwise(Opcode::Not, {x}); }
inline Tile abs(const Operand& x) { return elementwise(Opcode::Abs, {x}); }
inline Tile sqrt(const Operand& x) { return elementwise(Opcode::Sqrt, {x}); }
inline Tile floor(const Operand& x) { return elementwise(Opcode::Floor, {x}); }
inline Tile ceil(const Operand& x) { return elementwise(Opcode::Ceil, {x}); }
inline Tile trunc(const Operand& x) { return elementwise(Opcode::Trunc, {x}); }
inline Tile round(const Operand& x) { return elementwise(Opcode::Round, {x}); }
inline Tile minimum(const Operand& a, const Operand& b) { return elementwise(Opcode::Min, {a, b}); }
inline Tile maximum(const Operand& a, const Operand& b) { return elementwise(Opcode::Max, {a, b}); }
inline Tile min_num(const Operand& a, const Operand& b) {
  return elementwise(Opcode::MinNum, {a, b});
}
inline Tile max_num(const Operand& a, const Operand& b) {
  return elementwise(Opcode::MaxNum, {a, b});
}
inline Tile mul_hi(const Operand& a, const Operand& b) {
  return elementwise(Opcode::MulHi, {a, b});
}
inline Tile fma(const Operand& a, const Operand& b, const Operand& c) {
  return elementwise(Opcode::Fma, {a, b, c});
}
inline Tile square(const Operand& x) { return x * x; }
inline Tile is_nan(const Operand& x) { return elementwise(Opcode::Ne, {x, x}); }
inline Tile ceil_div(const Tile& a, const Operand& b) { return (a + b - 1) / b; }
Tile where(const Operand& condition, const Operand& if_true, const Operand& if_false);
Tile multiple_of(const Tile& x, int64_t factor);

inline Tile math(MathFunction function, List<Operand> operands) {
  return elementwise(Opcode::Math, operands, {static_cast<int64_t>(function)});
}
inline Tile exp(const Operand& x) { return math(MathFunction::Exp, {x}); }
inline Tile exp2(const Operand& x) { return math(MathFunction::Exp2, {x}); }
inline Tile expm1(const Operand& x) { return math(MathFunction::Expm1, {x}); }
inline Tile log(const Operand& x) { return math(MathFunction::Log, {x}); }
inline Tile log1p(const Operand& x) { return math(MathFunction::Log1p, {x}); }
inline Tile rsqrt(const Operand& x) { return math(MathFunction::Rsqrt, {x}); }
inline Tile sin(const Operand& x) { return math(MathFunction::Sin, {x}); }
inline Tile cos(const Operand& x) { return math(MathFunction::Cos, {x}); }
inline Tile tanh(const Operand& x) { return math(MathFunction::Tanh, {x}); }
inline Tile erf(const Operand& x) { return math(MathFunction::Erf, {x}); }
inline Tile pow(const Operand& x, const Operand& y) { return math(MathFunction::Pow, {x, y}); }

// Rearranging and combining. An axis may count from the end.
Tile join(const Tile& a, const Tile& b);
std::pair<Tile, Tile> split(const Tile& x);
Tile gather(const Tile& source, const Tile& indices, int64_t axis);
Tile dot(const Tile& a, const Tile& b, const Tile& accumulator,
         DotPrecision precision = DotPrecision::Exact);

using Combine = FunctionRef<Tiles(List<Tile> left, List<Tile> right)>;
Tiles reduce(List<Tile> tiles, int64_t axis, Combine combine);
Tiles scan(List<Tile> tiles, int64_t axis, Combine combine, bool reverse = false);
inline Tile cumsum(const Tile& x, int64_t axis = 0, bool reverse = false) {
  const auto add = [](List<Tile> left, List<Tile> right) { return Tiles{left[0] + right[0]}; };
  return scan({x}, axis, add, reverse)[0];
}
/// Reduces with one elementwise instruction.
Tile reduce(const Tile& x, int64_t axis, Opcode opcode);
inline Tile sum(const Tile& x, int64_t axis = -1) { return reduce(x, axis, Opcode::Add); }
inline Tile max(const Tile& x, int64_t axis = -1) { return reduce(x, axis, Opcode::Max); }
inline Tile min(const Tile& x, int64_t axis = -1) { return reduce(x, axis, Opcode::Min); }

// Memory. Values are converted to the type that the pointers point to. See also array.h.
Tile load(const Tile& pointers, const Operand& mask = true, const Operand& other = 0);
void store(const Tile& pointers, const Operand& values, const Operand& mask = true);
Tile atomic(AtomicKind kind, const Tile& pointers, const Operand& values,
            const Operand& mask = true);
Tile compare_exchange(const Tile& pointers, const Operand& expected, const Operand& values,
                      const Operand& mask = true);
void barrier();
/// Where `condition` is false the launch raises, with `values` in place of each "{}". The program
/// goes on, so it must mask whatever the condition guards.
void check(const Tile& condition, ErrorKind kind, std::string_view message,
           List<Operand> values = {});

}  // namespace rushlight::ir
