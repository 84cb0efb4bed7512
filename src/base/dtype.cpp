#include "rushlight/base/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

bool is_wide_unsigned(DType dtype) {
  return is_integer(dtype) && !is_signed(dtype) && size_of(dtype) > 1;
}

/// The bit fields of a float narrower than float32 that has a sign.
struct NarrowFormat {
  explicit NarrowFormat(DType dtype)
      : mantissa_bits(info(dtype).mantissa_bits),
        bias(info(dtype).bias),
        specials(info(dtype).specials),
        sign(uint64_t{1} << (8 * size_of(dtype) - 1)),
        nan(specials == Specials::NegativeZero ? sign : sign - 1),
        overflow(specials == Specials::Ieee ? nan >> mantissa_bits << mantissa_bits : nan) {
    check_unpacked(dtype);
  }

  int mantissa_bits;
  int bias;
  Specials specials;
  uint64_t sign;
  uint64_t nan;
  uint64_t overflow;  ///< The first magnitude that is not finite.
};

constexpr uint32_t kPowerOfTwoNan = 0xff;

/// Ties go up, except from the least number. The sign is dropped.
uint64_t encode_power_of_two(float value) {
  constexpr int kMantissaBits = info(DType::Float32).mantissa_bits;
  const auto bits = std::bit_cast<uint32_t>(std::fabs(value));
  const uint32_t half = (1U << (kMantissaBits - 1)) - (bits >> kMantissaBits == 0 ? 1 : 0);
  return std::min((bits + half) >> kMantissaBits, kPowerOfTwoNan);
}

}  // namespace

std::string to_string(DType dtype) { return "torch." + std::string(info(dtype).name); }

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (category(a) < category(b)) std::swap(a, b);
  if (is_float8(a) || is_float8(b) ||
      ((is_wide_unsigned(a) || is_wide_unsigned(b)) && !is_float(a))) {
    fail("promotion between {} and {} is not supported; convert one of them first", a, b);
  }
  if (is_complex(a) && is_float(b)) return promote_types(a, complex_type(b));
  if (category(a) != category(b)) return a;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_float(a) ? DType::Float32 : DType::Int16;  // float16 with bfloat16, uint8 with int8
}

void check_unpacked(DType dtype) {
  if (is_packed(dtype)) {
    fail<NotImplementedError>(
        "nothing computes with {}, which packs several numbers together; convert with "
        "torch.utils.packing.pack and unpack",
        dtype);
  }
}

uint64_t encode_float(double value, DType dtype) {
  if (dtype == DType::Float64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::Float32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::Float8E8M0FNU) return encode_power_of_two(static_cast<float>(value));
  const NarrowFormat narrow(dtype);
  const uint64_t sign = std::signbit(value) ? narrow.sign : 0;
  if (std::isnan(value)) return sign | narrow.nan;
  const uint64_t ceiling = narrow.overflow - (narrow.specials == Specials::TopNan ? 1 : 0);
  if (std::isinf(value)) return sign | ceiling;
  const int exponent = std::max(value == 0 ? -narrow.bias : std::ilogb(value), 1 - narrow.bias);
  // Counts the implicit bit, so a mantissa that rounds up carries into the exponent.
  const auto steps = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::fabs(value), narrow.mantissa_bits - exponent)));
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent + narrow.bias - 1) << narrow.mantissa_bits) + steps;
  if (magnitude == 0 && narrow.specials == Specials::NegativeZero) return 0;
  return sign | std::min(magnitude, ceiling);
}

double decode_float(uint64_t bits, DType dtype) {
  if (dtype == DType::Float64) return std::bit_cast<double>(bits);
  if (dtype == DType::Float32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::Float8E8M0FNU) {
    return bits == kPowerOfTwoNan ? std::nan("")
                                  : std::ldexp(1.0, static_cast<int>(bits) - info(dtype).bias);
  }
  const NarrowFormat narrow(dtype);
  if (bits == narrow.nan) return std::nan("");
  const double sign = (bits & narrow.sign) != 0 ? -1.0 : 1.0;
  const uint64_t magnitude = bits & (narrow.sign - 1);
  if (magnitude >= narrow.overflow) {
    const bool infinite = magnitude == narrow.overflow && magnitude != narrow.nan;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : std::nan(""), sign);
  }
  const int exponent = std::max(static_cast<int>(magnitude >> narrow.mantissa_bits), 1);
  const uint64_t steps = magnitude - (static_cast<uint64_t>(exponent - 1) << narrow.mantissa_bits);
  return sign *
         std::ldexp(static_cast<double>(steps), exponent - narrow.bias - narrow.mantissa_bits);
}

double largest_float(DType dtype) {
  if (dtype == DType::Float64) return std::numeric_limits<double>::max();
  if (dtype == DType::Float32) return std::numeric_limits<float>::max();
  if (dtype == DType::Float8E8M0FNU) return decode_float(kPowerOfTwoNan - 1, dtype);
  return decode_float(NarrowFormat(dtype).overflow - 1, dtype);
}

}  // namespace rushlight
