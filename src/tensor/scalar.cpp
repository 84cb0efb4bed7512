#include "rushlight/tensor/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

void refuse_complex(DType dtype) {
  if (is_complex(dtype)) fail<NotImplementedError>("{} is not supported", dtype);
}

[[noreturn]] void fail_overflow(const Scalar& value, DType dtype) {
  fail("value {} cannot be converted to type {} without overflow", value, dtype);
}

}  // namespace

Scalar Scalar::read(const void* address, DType dtype) {
  refuse_complex(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(dtype));
  if (rushlight::is_float(dtype)) return decode_float(bits, dtype);
  if (dtype == DType::Bool) return bits != 0;
  const int64_t unused = is_signed(dtype) ? 64 - 8 * size_of(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

int64_t Scalar::truncated() const {
  if (!(real_ >= -0x1p63 && real_ < 0x1p63)) fail_overflow(*this, DType::Int64);
  return static_cast<int64_t>(real_);
}

uint64_t Scalar::bits(DType dtype) const {
  refuse_complex(dtype);
  if (dtype == DType::Bool) return static_cast<uint64_t>(to_bool());
  if (dtype == DType::Float64) return std::bit_cast<uint64_t>(to_double());
  if (rushlight::is_float(dtype)) {
    // Narrow floats round through float32, as they do in kernels.
    const float rounded = is_float() ? static_cast<float>(real_) : static_cast<float>(integer_);
    return dtype == DType::Float32 ? std::bit_cast<uint32_t>(rounded)
                                   : encode_float(rounded, dtype);
  }
  return static_cast<uint64_t>(to_int()) & (~uint64_t{0} >> (64 - 8 * size_of(dtype)));
}

void Scalar::check_fits(DType dtype) const {
  const double value = to_double();
  if (rushlight::is_float(dtype)) {
    if (std::isfinite(value) && std::fabs(value) > largest_float(dtype))
      fail_overflow(*this, dtype);
  } else if (is_integer(dtype) && size_of(dtype) < 8) {
    const double span = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)));
    const double highest = (is_signed(dtype) ? span / 2 : span) - 1;
    // A negative integer may wrap into an unsigned type, so that -1 sets every bit.
    const double lowest = is_signed(dtype) ? -span / 2 : (is_float() ? 0 : -highest);
    if (!(value >= lowest && value <= highest)) fail_overflow(*this, dtype);
  }
}

std::string to_string(const Scalar& scalar) {
  if (scalar.category() == Category::Bool) return scalar.to_bool() ? "True" : "False";
  return scalar.is_float() ? fmt::format("{}", scalar.to_double())
                           : std::to_string(scalar.to_int());
}

}  // namespace rushlight
