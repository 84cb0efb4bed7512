#include "rushlight/ir/evaluate.h"

#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "rushlight/ir/queries.h"

namespace rushlight::ir {
namespace {

// A format says how to read bits as a C++ `Number` to compute with, and how to write one back.

template <class Integer>
struct IntegerFormat {
  using Number = Integer;
  static Number read(Bits bits) { return static_cast<Number>(bits); }
  template <class Any>
  static Bits write(Any number) {
    return static_cast<std::make_unsigned_t<Number>>(number);
  }
};

struct BoolFormat {
  using Number = bool;
  static Number read(Bits bits) { return bits != 0; }
  static Bits write(Number number) { return static_cast<Bits>(number); }
};

template <class Float, class Word>
struct FloatFormat {
  using Number = Float;
  static Number read(Bits bits) { return std::bit_cast<Number>(static_cast<Word>(bits)); }
  static Bits write(Number number) { return std::bit_cast<Word>(number); }
};

template <DType Narrow>
struct NarrowFormat {
  using Number = float;
  static Number read(Bits bits) { return static_cast<float>(decode_float(bits, Narrow)); }
  static Bits write(Number number) { return encode_float(number, Narrow); }
};

template <class Visit>
Evaluator with_format(DType dtype, Visit visit) {
  using enum DType;
  switch (dtype) {
    case Bool: return visit(BoolFormat{});
    case UInt8: return visit(IntegerFormat<uint8_t>{});
    case Int8: return visit(IntegerFormat<int8_t>{});
    case Int16: return visit(IntegerFormat<int16_t>{});
    case Int32: return visit(IntegerFormat<int32_t>{});
    case Int64: return visit(IntegerFormat<int64_t>{});
    case UInt16: return visit(IntegerFormat<uint16_t>{});
    case UInt32: return visit(IntegerFormat<uint32_t>{});
    case UInt64: return visit(IntegerFormat<uint64_t>{});
    case Float16: return visit(NarrowFormat<Float16>{});
    case BFloat16: return visit(NarrowFormat<BFloat16>{});
    case Float32: return visit(FloatFormat<float, uint32_t>{});
    case Float64: return visit(FloatFormat<double, uint64_t>{});
    case Float8E4M3FN: return visit(NarrowFormat<Float8E4M3FN>{});
    case Float8E5M2: return visit(NarrowFormat<Float8E5M2>{});
    case Float8E4M3FNUZ: return visit(NarrowFormat<Float8E4M3FNUZ>{});
    case Float8E5M2FNUZ: return visit(NarrowFormat<Float8E5M2FNUZ>{});
    case Float8E8M0FNU: return visit(NarrowFormat<Float8E8M0FNU>{});
    case Float8E3M4: return visit(NarrowFormat<Float8E3M4>{});
    case Float8E4M3: return visit(NarrowFormat<Float8E4M3>{});
    case Float8E4M3B11FNUZ: return visit(NarrowFormat<Float8E4M3B11FNUZ>{});
    default: return nullptr;
  }
}

/// Turns a stateless function of one, two or three numbers into a function of bits.
template <class In, class Out = In, class Operation>
Evaluator lift(Operation /*operation*/) {
  using Number = typename In::Number;
  return [](Bits a, [[maybe_unused]] Bits b, [[maybe_unused]] Bits c) {
    if constexpr (std::is_invocable_v<Operation, Number>) {
      return Out::write(Operation{}(In::read(a)));
    } else if constexpr (std::is_invocable_v<Operation, Number, Number>) {
      return Out::write(Operation{}(In::read(a), In::read(b)));
    } else {
      return Out::write(Operation{}(In::read(a), In::read(b), In::read(c)));
    }
  };
}

template <class Format>
Evaluator ordering_evaluator(Opcode opcode) {
  using T = typename Format::Number;
  using enum Opcode;
  // NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself.
  switch (opcode) {
    case Min: return lift<Format>([](T a, T b) { return a < b || a != a ? a : b; });
    case Max: return lift<Format>([](T a, T b) { return a > b || a != a ? a : b; });
    case MinNum: return lift<Format>([](T a, T b) { return a < b || b != b ? a : b; });
    case MaxNum: return lift<Format>([](T a, T b) { return a > b || b != b ? a : b; });
    case Eq: return lift<Format, BoolFormat>(std::equal_to<T>{});
    case Ne: return lift<Format, BoolFormat>(std::not_equal_to<T>{});
    case Lt: return lift<Format, BoolFormat>(std::less<T>{});
    case Le: return lift<Format, BoolFormat>(std::less_equal<T>{});
    case Gt: return lift<Format, BoolFormat>(std::greater<T>{});
    case Ge: return lift<Format, BoolFormat>(std::greater_equal<T>{});
    default: return nullptr;
  }
  // NOLINTEND(misc-redundant-expression)
}

Bits first(Bits a, Bits /*b*/, Bits /*c*/) { return a; }

Evaluator bitwise_evaluator(Opcode opcode) {
  switch (opcode) {
    case Opcode::And: return [](Bits a, Bits b, Bits) { return a & b; };
    case Opcode::Or: return [](Bits a, Bits b, Bits) { return a | b; };
    case Opcode::Xor: return [](Bits a, Bits b, Bits) { return a ^ b; };
    default: return nullptr;
  }
}

Evaluator bool_evaluator(Opcode opcode) {
  switch (opcode) {
    case Opcode::Not: return [](Bits a, Bits, Bits) { return a ^ 1U; };
    case Opcode::Abs: return first;
    case Opcode::Mul: return bitwise_evaluator(Opcode::And);
    default: return bitwise_evaluator(opcode);
  }
}

/// Arithmetic is done in 64 unsigned bits, where wrapping is defined.
template <class T>
Evaluator integer_evaluator(Opcode opcode) {
  using Format = IntegerFormat<T>;
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  constexpr Bits kWidth = 8 * sizeof(T);
  using enum Opcode;
  switch (opcode) {
    case Neg: return [](Bits a, Bits, Bits) { return Format::write(-a); };
    case Abs:
      return [](Bits a, Bits, Bits) {
        return Format::read(a) > 0 || std::is_unsigned_v<T> ? a : Format::write(-a);
      };
    case Not: return [](Bits a, Bits, Bits) { return Format::write(~a); };
    case Add: return [](Bits a, Bits b, Bits) { return Format::write(a + b); };
    case Sub: return [](Bits a, Bits b, Bits) { return Format::write(a - b); };
    case Mul: return [](Bits a, Bits b, Bits) { return Format::write(a * b); };
    case MulHi: return lift<Format>([](T a, T b) { return (Wide{a} * b) >> kWidth; });
    case Div: return lift<Format>([](T a, T b) { return b == 0 ? 0 : Wide{a} / b; });
    case Rem: return lift<Format>([](T a, T b) { return b == 0 ? 0 : Wide{a} % b; });
    case Shl: return [](Bits a, Bits b, Bits) { return b < kWidth ? Format::write(a << b) : 0; };
    case Shr:
      return [](Bits a, Bits b, Bits) {
        return Format::write(Wide{Format::read(a)} >> (b < kWidth ? b : kWidth));
      };
    default: return bitwise_evaluator(opcode);
  }
}

template <class Format>
Evaluator float_evaluator(Opcode opcode) {
  using T = typename Format::Number;
  using enum Opcode;
  switch (opcode) {
    case Neg: return lift<Format>(std::negate<T>{});
    case Abs: return lift<Format>([](T a) { return std::fabs(a); });
    case Sqrt: return lift<Format>([](T a) { return std::sqrt(a); });
    case Floor: return lift<Format>([](T a) { return std::floor(a); });
    case Ceil: return lift<Format>([](T a) { return std::ceil(a); });
    case Trunc: return lift<Format>([](T a) { return std::trunc(a); });
    case Round: return lift<Format>([](T a) { return std::nearbyint(a); });
    case Add: return lift<Format>(std::plus<T>{});
    case Sub: return lift<Format>(std::minus<T>{});
    case Mul: return lift<Format>(std::multiplies<T>{});
    case Div: return lift<Format>(std::divides<T>{});
    case Rem: return lift<Format>([](T a, T b) { return std::fmod(a, b); });
    case Fma: return lift<Format>([](T a, T b, T c) { return std::fma(a, b, c); });
    default: return nullptr;
  }
}

[[gnu::noinline]] double apply(MathFunction function, double x, double y) {
  using enum MathFunction;
  int sign = 0;
  switch (function) {
    case Exp: return std::exp(x);
    case Exp2: return std::exp2(x);
    case Expm1: return std::expm1(x);
    case Log: return std::log(x);
    case Log2: return std::log2(x);
    case Log10: return std::log10(x);
    case Log1p: return std::log1p(x);
    case Rsqrt: return 1 / std::sqrt(x);
    case Cbrt: return std::cbrt(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Tanh: return std::tanh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Erf: return std::erf(x);
    case Erfc: return std::erfc(x);
    case Lgamma: return lgamma_r(x, &sign);  // Plain lgamma writes to a global.
    case Pow: return std::pow(x, y);
    case Atan2: return std::atan2(x, y);
    case Hypot: return std::hypot(x, y);
  }
  report_bug("unknown math function");
}

/// Computes in double, so that f32 results are rounded correctly in all but rare cases.
template <class Format, int Function>
Bits call_math(Bits a, Bits b, Bits /*c*/) {
  const double result = apply(MathFunction{Function}, Format::read(a), Format::read(b));
  return Format::write(static_cast<typename Format::Number>(result));
}

template <class Format, int... Functions>
Evaluator math_evaluator(int64_t function, std::integer_sequence<int, Functions...> /*all*/) {
  static constexpr Evaluator kTable[] = {call_math<Format, Functions>...};
  return function >= 0 && function < kMathFunctionCount ? kTable[function] : nullptr;
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class From>
Evaluator convert_evaluator(DType result) {
  return with_format(result, []<class To>(To) -> Evaluator {
    return
        [](Bits a, Bits, Bits) { return To::write(convert<typename To::Number>(From::read(a))); };
  });
}

template <class Count>
Evaluator offset_evaluator(DType pointee) {
  return with_format(unsigned_type(size_of(pointee)), []<class Element>(Element) -> Evaluator {
    return [](Bits pointer, Bits count, Bits) {
      const int64_t elements = static_cast<Count>(count);
      return pointer + static_cast<Bits>(elements) * sizeof(typename Element::Number);
    };
  });
}

template <class Format>
Evaluator typed_evaluator(Opcode opcode, DType result, int64_t attribute) {
  using Number = typename Format::Number;
  if (opcode == Opcode::Convert) return convert_evaluator<Format>(result);
  if (const Evaluator ordering = ordering_evaluator<Format>(opcode)) return ordering;
  if constexpr (std::is_same_v<Number, bool>) {
    return bool_evaluator(opcode);
  } else if constexpr (std::is_integral_v<Number>) {
    return integer_evaluator<Number>(opcode);
  } else {
    if (opcode != Opcode::Math) return float_evaluator<Format>(opcode);
    return math_evaluator<Format>(attribute, std::make_integer_sequence<int, kMathFunctionCount>{});
  }
}

}  // namespace

Evaluator evaluator(Opcode opcode, DType operand, DType result, int64_t attribute) {
  switch (opcode) {
    case Opcode::Select:
      return [](Bits condition, Bits a, Bits b) { return condition != 0 ? a : b; };
    case Opcode::Bitcast:
    case Opcode::MultipleOf: return first;
    case Opcode::Offset:
      if (operand == DType::Int32) return offset_evaluator<int32_t>(result);
      return operand == DType::Int64 ? offset_evaluator<int64_t>(result) : nullptr;
    default:
      return with_format(operand, [&]<class Format>(Format) {
        return typed_evaluator<Format>(opcode, result, attribute);
      });
  }
}

Evaluator evaluator(const Function& function, const Instruction& instruction) {
  return evaluator(instruction.opcode, function.type(instruction.operands.back()).element,
                   function.type(instruction.result()).element,
                   instruction.attributes.empty() ? 0 : instruction.attributes[0]);
}

Evaluator atomic_evaluator(AtomicKind kind, DType dtype) {
  if (const auto opcode = combining_opcode(kind)) return evaluator(*opcode, dtype, dtype);
  if (kind == AtomicKind::Exchange) return [](Bits, Bits value, Bits) { return value; };
  return [](Bits old, Bits value, Bits expected) { return old == expected ? value : old; };
}

}  // namespace rushlight::ir
