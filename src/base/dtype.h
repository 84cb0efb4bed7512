#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rushlight {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Float8E4M3FN,
  Float8E5M2,
  Complex32,
  Complex64,
  Complex128,
  Float8E4M3FNUZ,
  Float8E5M2FNUZ,
  Float8E8M0FNU,
  Float8E3M4,
  Float8E4M3,
  Float8E4M3B11FNUZ,
  Float4E2M1FNX2,
  Float6E2M3FNPacked,
  Float6E3M2FNPacked,
};

/// Ordered as promotion ranks them.
enum class Category : uint8_t { Bool, Integer, Float, Complex };

/// Which bit patterns of a float are not numbers.
enum class Specials : uint8_t {
  Ieee,          ///< The top exponent: infinities and NaNs.
  TopNan,        ///< The top magnitude is NaN, and what is too large saturates.
  NegativeZero,  ///< That pattern is NaN, as is what is too large.
  PowersOfTwo,   ///< No sign and no zero. The top pattern is NaN.
  /// None. The numbers are narrower than a byte and follow one another, low bits first. An element
  /// is a byte of that stream, so nothing computes with it.
  Packed,
};

struct DTypeInfo {
  std::string_view name;     ///< As in `torch.float32`.
  std::string_view ir_name;  ///< As in the text form of the IR.
  uint8_t bytes;
  Category category;
  bool is_signed;
  uint8_t exponent_bits = 0;
  uint8_t mantissa_bits = 0;
  int16_t bias = 0;
  Specials specials = Specials::Ieee;
};

inline constexpr DTypeInfo kDTypes[] = {
    {"bool", "i1", 1, Category::Bool, false},
    {"uint8", "u8", 1, Category::Integer, false},
    {"int8", "i8", 1, Category::Integer, true},
    {"int16", "i16", 2, Category::Integer, true},
    {"int32", "i32", 4, Category::Integer, true},
    {"int64", "i64", 8, Category::Integer, true},
    {"uint16", "u16", 2, Category::Integer, false},
    {"uint32", "u32", 4, Category::Integer, false},
    {"uint64", "u64", 8, Category::Integer, false},
    {"float16", "f16", 2, Category::Float, true, 5, 10, 15},
    {"bfloat16", "bf16", 2, Category::Float, true, 8, 7, 127},
    {"float32", "f32", 4, Category::Float, true, 8, 23, 127},
    {"float64", "f64", 8, Category::Float, true, 11, 52, 1023},
    {"float8_e4m3fn", "f8e4m3fn", 1, Category::Float, true, 4, 3, 7, Specials::TopNan},
    {"float8_e5m2", "f8e5m2", 1, Category::Float, true, 5, 2, 15},
    {"complex32", "c32", 4, Category::Complex, true},
    {"complex64", "c64", 8, Category::Complex, true},
    {"complex128", "c128", 16, Category::Complex, true},
    {"float8_e4m3fnuz", "f8e4m3fnuz", 1, Category::Float, true, 4, 3, 8, Specials::NegativeZero},
    {"float8_e5m2fnuz", "f8e5m2fnuz", 1, Category::Float, true, 5, 2, 16, Specials::NegativeZero},
    {"float8_e8m0fnu", "f8e8m0fnu", 1, Category::Float, false, 8, 0, 127, Specials::PowersOfTwo},
    {"float8_e3m4", "f8e3m4", 1, Category::Float, true, 3, 4, 3},
    {"float8_e4m3", "f8e4m3", 1, Category::Float, true, 4, 3, 7},
    {"float8_e4m3b11fnuz", "f8e4m3b11fnuz", 1, Category::Float, true, 4, 3, 11,
     Specials::NegativeZero},
    {"float4_e2m1fn_x2", "f4e2m1fn", 1, Category::Float, true, 2, 1, 1, Specials::Packed},
    {"float6_e2m3fn_packed", "f6e2m3fn", 1, Category::Float, true, 2, 3, 1, Specials::Packed},
    {"float6_e3m2fn_packed", "f6e3m2fn", 1, Category::Float, true, 3, 2, 3, Specials::Packed},
};
inline constexpr int kDTypeCount = sizeof(kDTypes) / sizeof(kDTypes[0]);

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }
constexpr int64_t size_of(DType dtype) { return info(dtype).bytes; }
constexpr Category category(DType dtype) { return info(dtype).category; }
constexpr bool is_signed(DType dtype) { return info(dtype).is_signed; }
constexpr bool is_float(DType dtype) { return category(dtype) == Category::Float; }
constexpr bool is_complex(DType dtype) { return category(dtype) == Category::Complex; }
/// A float or a complex number: what can have a gradient.
constexpr bool is_inexact(DType dtype) { return category(dtype) >= Category::Float; }
/// The type of each part of a complex number. Any other type is returned as it is.
constexpr DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  if (dtype == DType::Complex32) return DType::Float16;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
/// The smallest complex type that holds a float or complex `dtype`.
constexpr DType complex_type(DType dtype) {
  if (real_type(dtype) == DType::Float16) return DType::Complex32;
  return real_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}
/// False for bool.
constexpr bool is_integer(DType dtype) { return category(dtype) == Category::Integer; }
/// A storage type, whose arithmetic is done in float32.
constexpr bool is_float8(DType dtype) { return is_float(dtype) && size_of(dtype) == 1; }
constexpr bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }
constexpr bool is_packed(DType dtype) { return info(dtype).specials == Specials::Packed; }
/// The type in which arithmetic on `dtype` is done.
constexpr DType compute_type(DType dtype) {
  if (dtype == DType::Complex32) return DType::Complex64;
  return is_narrow_float(dtype) ? DType::Float32 : dtype;
}
/// The unsigned integer type of the given width.
constexpr DType unsigned_type(int64_t bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::UInt8 : DType::UInt16;
  return bytes == 4 ? DType::UInt32 : DType::UInt64;
}
/// Whether a result of type `from` may be written to a tensor of type `to`.
constexpr bool can_cast(DType from, DType to) { return category(from) <= category(to); }

/// "torch.float32"
std::string to_string(DType dtype);

/// PyTorch's promotion table. Raises for the pairs that it refuses.
DType promote_types(DType a, DType b);

/// The bits of the float `dtype` nearest to `value`, ties to even. What is too large becomes
/// infinity, or what the type's Specials say.
uint64_t encode_float(double value, DType dtype);
/// The exact value of the bits of a float `dtype`.
double decode_float(uint64_t bits, DType dtype);

/// Raises for a packed type.
void check_unpacked(DType dtype);

/// The largest finite value of a float `dtype`.
double largest_float(DType dtype);

}  // namespace rushlight
