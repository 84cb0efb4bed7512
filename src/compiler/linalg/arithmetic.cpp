#include "rushlight/compiler/linalg/arithmetic.h"

#include <cmath>

#include "rushlight/ir/queries.h"

namespace rushlight::compiler::linalg {
namespace {

using enum ir::Opcode;
using ir::width_in_bits;

Value saturate(Writer& out, const Value& x, DType to) {
  const int digits = static_cast<int>(width_in_bits(to)) - (is_signed(to) ? 1 : 0);
  const uint64_t highest = ~uint64_t{0} >> (64 - digits);
  const double limit = std::ldexp(1.0, digits);
  const Value top = out.constant(encode_float(limit, x.element), x.element);
  const Value bottom = out.constant(encode_float(is_signed(to) ? -limit : 0, x.element), x.element);
  Value result = out.cast(is_signed(to) ? "fptosi" : "fptoui", x, to);
  const auto replace = [&](std::string_view predicate, const Value& bound, uint64_t bits) {
    const Value beyond = out.compare(predicate, x, bound);
    result = out.select(beyond, out.constant(bits, to), result);
  };
  replace("oge", top, highest);
  replace("ole", bottom, is_signed(to) ? highest + 1 : 0);
  replace("uno", x, 0);
  return result;
}

Value divide(Writer& out, ir::Opcode opcode, const Value& a, const Value& b) {
  const bool has_sign = is_signed(a.element);
  const std::string operation = format("arith.{}{}i", name(opcode), has_sign ? 's' : 'u');
  if (b.constant > 0) return out.apply(operation, {a, b});
  // 0 would trap, and so would -1 under the lowest integer. Either quotient is the product.
  const Value zero = out.number(0, a.element);
  Value traps = out.compare("eq", b, zero);
  if (has_sign) {
    traps = out.apply("arith.ori", {traps, out.compare("eq", b, out.number(-1, a.element))});
  }
  const Value result = out.apply(operation, {a, out.select(traps, out.number(1, a.element), b)});
  return opcode == Rem ? result : out.select(traps, out.apply("arith.muli", {a, b}), result);
}

Value shift(Writer& out, std::string_view operation, const Value& a, const Value& count) {
  if (count.constant >= 0 && count.constant < width_in_bits(a.element)) {
    return out.apply(operation, {a, count});
  }
  const Value most = out.number(width_in_bits(a.element) - 1, a.element);
  const Value result = out.apply(operation, {a, out.apply("arith.minui", {count, most})});
  if (operation == "arith.shrsi") return result;
  const Value fits = out.compare("ule", count, most);
  return out.select(fits, result, out.number(0, a.element));
}

Value comparison(Writer& out, ir::Opcode opcode, const Value& a, const Value& b) {
  std::string_view prefix;
  if (is_float(a.element)) {
    prefix = opcode == Ne ? "u" : "o";
  } else if (opcode != Eq && opcode != Ne) {
    prefix = is_signed(a.element) ? "s" : "u";
  }
  return out.compare(format("{}{}", prefix, name(opcode)), a, b);
}

std::string float_operation(const ir::Instruction& op) {
  switch (op.opcode) {
    case Abs: return "math.absf";
    case Round: return "math.roundeven";
    case Sqrt:
    case Floor:
    case Ceil:
    case Trunc:
    case Fma: return format("math.{}", name(op.opcode));
    case Min: return "arith.minimumf";
    case Max: return "arith.maximumf";
    case MinNum: return "arith.minnumf";
    case MaxNum: return "arith.maxnumf";
    case Math: {
      const auto function = static_cast<ir::MathFunction>(op.attributes[0]);
      return format("math.{}{}", name(function), function == ir::MathFunction::Pow ? "f" : "");
    }
    default: return format("arith.{}f", name(op.opcode));
  }
}

Value compute_integers(Writer& out, ir::Opcode opcode, const Values& operands) {
  const Value& a = operands[0];
  const Value& b = operands.back();
  const char sign = is_signed(a.element) ? 's' : 'u';
  switch (opcode) {
    case Neg: return out.apply("arith.subi", {out.number(0, a.element), a});
    case Abs: return sign == 's' ? out.apply("math.absi", {a}) : a;
    case Not: return out.apply("arith.xori", {a, out.number(-1, a.element)});
    case MulHi: {
      const Values halves{out.new_value(a.element), out.new_value(a.element)};
      out.line("{} = arith.mul{}i_extended {}, {} : {}", names(halves), sign, a, b, a.type());
      return halves[1];
    }
    case Div:
    case Rem: return divide(out, opcode, a, b);
    case Min:
    case MinNum: return out.apply(format("arith.min{}i", sign), operands);
    case Max:
    case MaxNum: return out.apply(format("arith.max{}i", sign), operands);
    case Shl: return shift(out, "arith.shli", a, b);
    case Shr: return shift(out, format("arith.shr{}i", sign), a, b);
    default: return out.apply(format("arith.{}i", name(opcode)), operands);
  }
}

}  // namespace

Value convert(Writer& out, const Value& x, DType to) {
  const DType from = x.element;
  if (from == to) return x;
  if (to == DType::Bool) return comparison(out, Ne, x, out.number(0, from));
  const bool widens = width_in_bits(to) > width_in_bits(from);
  if (is_float(from)) {
    return is_float(to) ? out.cast(widens ? "extf" : "truncf", x, to) : saturate(out, x, to);
  }
  if (is_float(to)) return out.cast(is_signed(from) ? "sitofp" : "uitofp", x, to);
  if (!widens) return out.cast("trunci", x, to);
  return out.cast(is_signed(from) ? "extsi" : "extui", x, to);
}

Value compute(Writer& out, const ir::Instruction& op, const Values& operands, DType result) {
  const Value& a = operands[0];
  if (is_comparison(op.opcode)) return comparison(out, op.opcode, a, operands[1]);
  switch (op.opcode) {
    case Select: return out.select(a, operands[1], operands[2]);
    case Convert: return convert(out, a, result);
    case Bitcast: return out.cast("bitcast", a, result);
    case Offset: {
      const Value count = convert(out, operands[1], DType::Int64);
      return a.constant == 0 ? count : out.apply("arith.addi", {a, count});
    }
    default:
      return is_float(a.element) ? out.apply(float_operation(op), operands)
                                 : compute_integers(out, op.opcode, operands);
  }
}

}  // namespace rushlight::compiler::linalg
