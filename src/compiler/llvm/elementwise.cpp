#include "rushlight/compiler/llvm/elementwise.h"

#include <cmath>

#include "rushlight/ir/queries.h"

namespace rushlight::compiler::llvm {
namespace {

using ir::Opcode;
using ir::width_in_bits;

[[noreturn]] void refuse(Opcode opcode, DType dtype) {
  report_bug(format("{} on {} reached LLVM lowering", ir::name(opcode), dtype));
}

/// Written as x86's minps and maxps behave: a NaN on either side gives `b`.
Value float_extreme(Writer& writer, Opcode opcode, const Value& a, const Value& b) {
  const bool least = opcode == Opcode::Min || opcode == Opcode::MinNum;
  const Value plain = writer.select(writer.compare(least ? "fcmp olt" : "fcmp ogt", a, b), a, b);
  const Value& tested = opcode == Opcode::Min || opcode == Opcode::Max ? a : b;
  return writer.select(writer.compare("fcmp uno", tested, tested), a, plain);
}

Value float_arithmetic(Writer& writer, Opcode opcode, DType dtype, List<Value> operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  switch (opcode) {
    case Opcode::Neg: return writer.emit(a.type, "fneg {}", a);
    case Opcode::Abs: return writer.intrinsic("fabs", operands);
    case Opcode::Sqrt: return writer.intrinsic("sqrt", operands);
    case Opcode::Floor: return writer.intrinsic("floor", operands);
    case Opcode::Ceil: return writer.intrinsic("ceil", operands);
    case Opcode::Trunc: return writer.intrinsic("trunc", operands);
    case Opcode::Round: return writer.intrinsic("roundeven", operands);
    case Opcode::Add: return writer.binary("fadd", a, b);
    case Opcode::Sub: return writer.binary("fsub", a, b);
    case Opcode::Mul: return writer.binary("fmul", a, b);
    case Opcode::Div: return writer.binary("fdiv", a, b);
    case Opcode::Rem: return writer.binary("frem", a, b);
    case Opcode::Min:
    case Opcode::Max:
    case Opcode::MinNum:
    case Opcode::MaxNum: return float_extreme(writer, opcode, a, b);
    case Opcode::Eq: return writer.compare("fcmp oeq", a, b);
    case Opcode::Ne: return writer.compare("fcmp une", a, b);
    case Opcode::Lt: return writer.compare("fcmp olt", a, b);
    case Opcode::Le: return writer.compare("fcmp ole", a, b);
    case Opcode::Gt: return writer.compare("fcmp ogt", a, b);
    case Opcode::Ge: return writer.compare("fcmp oge", a, b);
    case Opcode::Fma: return writer.intrinsic("fma", operands);
    default: refuse(opcode, dtype);
  }
}

Value multiply_high(Writer& writer, DType dtype, const Value& a, const Value& b) {
  const Type wide = integer_type(2 * width_in_bits(dtype), a.type.lanes);
  const char* extend = is_signed(dtype) ? "sext" : "zext";
  const Value wide_a = writer.cast(extend, a, wide);
  const Value product = writer.binary("mul", wide_a, writer.cast(extend, b, wide));
  return writer.cast("trunc", writer.binary("lshr", product, integer(wide, width_in_bits(dtype))),
                     a.type);
}

/// The divisors that trap, 0 and -1, are replaced by 1, which already gives the right remainder.
Value divide(Writer& writer, Opcode opcode, DType dtype, const Value& a, const Value& b) {
  const Value one = integer(a.type, 1);
  const Value by_zero = writer.compare("icmp eq", b, zero(a.type));
  Value divisor = writer.select(by_zero, one, b);
  Value dividend = a;
  if (is_signed(dtype)) {
    const Value negates = writer.compare("icmp eq", b, integer(a.type, -1));
    divisor = writer.select(negates, one, divisor);
    dividend = writer.select(negates, writer.binary("sub", zero(a.type), a), a);
  }
  if (opcode == Opcode::Rem) return writer.binary(is_signed(dtype) ? "srem" : "urem", a, divisor);
  return writer.select(by_zero, zero(a.type),
                       writer.binary(is_signed(dtype) ? "sdiv" : "udiv", dividend, divisor));
}

Value shift(Writer& writer, Opcode opcode, DType dtype, const Value& a, const Value& count) {
  const Value most = integer(a.type, width_in_bits(dtype) - 1);
  if (opcode == Opcode::Shr && is_signed(dtype)) {
    return writer.binary("ashr", a, writer.intrinsic("umin", {count, most}));
  }
  const Value shifted = writer.binary(opcode == Opcode::Shl ? "shl" : "lshr", a, count);
  return writer.select(writer.compare("icmp ule", count, most), shifted, zero(a.type));
}

Value integer_arithmetic(Writer& writer, Opcode opcode, DType dtype, List<Value> operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  const bool sign = is_signed(dtype);
  switch (opcode) {
    case Opcode::Neg: return writer.binary("sub", zero(a.type), a);
    case Opcode::Abs: return sign ? writer.intrinsic("abs", {a, integer({"i1"}, 0)}) : a;
    case Opcode::Not: return writer.binary("xor", a, integer(a.type, -1));
    case Opcode::Add: return writer.binary("add", a, b);
    case Opcode::Sub: return writer.binary("sub", a, b);
    case Opcode::Mul: return writer.binary("mul", a, b);
    case Opcode::MulHi: return multiply_high(writer, dtype, a, b);
    case Opcode::Div:
    case Opcode::Rem: return divide(writer, opcode, dtype, a, b);
    case Opcode::Min:
    case Opcode::MinNum: return writer.intrinsic(sign ? "smin" : "umin", operands);
    case Opcode::Max:
    case Opcode::MaxNum: return writer.intrinsic(sign ? "smax" : "umax", operands);
    case Opcode::And: return writer.binary("and", a, b);
    case Opcode::Or: return writer.binary("or", a, b);
    case Opcode::Xor: return writer.binary("xor", a, b);
    case Opcode::Shl:
    case Opcode::Shr: return shift(writer, opcode, dtype, a, b);
    case Opcode::Eq: return writer.compare("icmp eq", a, b);
    case Opcode::Ne: return writer.compare("icmp ne", a, b);
    case Opcode::Lt: return writer.compare(sign ? "icmp slt" : "icmp ult", a, b);
    case Opcode::Le: return writer.compare(sign ? "icmp sle" : "icmp ule", a, b);
    case Opcode::Gt: return writer.compare(sign ? "icmp sgt" : "icmp ugt", a, b);
    case Opcode::Ge: return writer.compare(sign ? "icmp sge" : "icmp uge", a, b);
    default: refuse(opcode, dtype);
  }
}

/// Selects stand in for llvm.fptosi.sat, which x86 would do one lane at a time.
Value float_to_integer(Writer& writer, const Value& value, DType from, DType to) {
  const Type type = register_type(to, value.type.lanes);
  const bool sign = is_signed(to);
  const int magnitude_bits = static_cast<int>(width_in_bits(to)) - (sign ? 1 : 0);
  const double limit = std::ldexp(1.0, magnitude_bits);
  const auto largest = static_cast<int64_t>(~uint64_t{0} >> (64 - magnitude_bits));
  const auto is = [&](std::string_view predicate, double bound) {
    return writer.compare(predicate, value, constant(from, encode_float(bound, from), type.lanes));
  };
  Value result = writer.cast(sign ? "fptosi" : "fptoui", value, type);
  result = writer.select(is("fcmp oge", limit), integer(type, largest), result);
  if (!sign) return writer.select(is("fcmp ule", 0), zero(type), result);
  result = writer.select(is("fcmp ole", -limit), integer(type, ~largest), result);
  return writer.select(is("fcmp uno", 0), zero(type), result);
}

Value convert_narrow(Writer& writer, const Value& value, DType from, DType to) {
  // LLVM 19's AArch64 code generator can crash on a vector of one half.
  if (value.type.lanes == 1) {
    return writer.splat(convert_narrow(writer, writer.extract(value, int32(0)), from, to), 1);
  }
  const Type result = register_type(to, value.type.lanes);
  if (from == DType::BFloat16 && to == DType::Float32) {
    const Value wide = writer.cast("zext", value, result.with_element("i32"));
    return writer.cast("bitcast", writer.binary("shl", wide, integer(wide.type, 16)), result);
  }
  if (from == DType::Float16 && to == DType::Float32) {
    return writer.cast("fpext", writer.cast("bitcast", value, result.with_element("half")), result);
  }
  if (from != DType::Float32 || size_of(to) != 2) refuse(Opcode::Convert, from);
  const Type native = result.with_element(to == DType::Float16 ? "half" : "bfloat");
  return writer.cast("bitcast", writer.cast("fptrunc", value, native), result);
}

Value reinterpret(Writer& writer, const Value& value, const ir::Type& from, const ir::Type& to) {
  if (from.pointer && to.pointer) return value;
  if (to.pointer) {
    const Value address = writer.cast("bitcast", value, value.type.with_element("i64"));
    return writer.cast("inttoptr", address, value.type.with_element("ptr"));
  }
  const Value bits =
      from.pointer ? writer.cast("ptrtoint", value, value.type.with_element("i64")) : value;
  return writer.cast("bitcast", bits, register_type(to.element, value.type.lanes));
}

}  // namespace

Value arithmetic(Writer& writer, Opcode opcode, DType dtype, List<Value> operands) {
  if (is_narrow_float(dtype)) refuse(opcode, dtype);
  return is_float(dtype) ? float_arithmetic(writer, opcode, dtype, operands)
                         : integer_arithmetic(writer, opcode, dtype, operands);
}

Value convert(Writer& writer, const Value& value, DType from, DType to) {
  if (from == to) return value;
  if (is_narrow_float(from) || is_narrow_float(to)) return convert_narrow(writer, value, from, to);
  if (to == DType::Bool) return arithmetic(writer, Opcode::Ne, from, {value, zero(value.type)});
  const Type type = register_type(to, value.type.lanes);
  const bool narrows = width_in_bits(to) < width_in_bits(from);
  if (is_float(from)) {
    return is_float(to) ? writer.cast(narrows ? "fptrunc" : "fpext", value, type)
                        : float_to_integer(writer, value, from, to);
  }
  if (is_float(to)) return writer.cast(is_signed(from) ? "sitofp" : "uitofp", value, type);
  if (narrows) return writer.cast("trunc", value, type);
  return writer.cast(is_signed(from) ? "sext" : "zext", value, type);
}

Value elementwise(Writer& writer, const ir::Function& function, const ir::Instruction& instruction,
                  List<Value> operands) {
  const ir::Type& from = function.type(instruction.operands[0]);
  const ir::Type& to = function.type(instruction.result());
  switch (instruction.opcode) {
    case Opcode::Select: return writer.select(operands[0], operands[1], operands[2]);
    case Opcode::Convert: return convert(writer, operands[0], from.element, to.element);
    case Opcode::Bitcast: return reinterpret(writer, operands[0], from, to);
    case Opcode::Offset: return writer.offset(memory_type(from.element), operands[0], operands[1]);
    case Opcode::MultipleOf: return operands[0];
    default: return arithmetic(writer, instruction.opcode, from.element, operands);
  }
}

}  // namespace rushlight::compiler::llvm
