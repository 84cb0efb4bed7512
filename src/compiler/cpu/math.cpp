#include "rushlight/compiler/cpu/math.h"

#include <optional>

namespace rushlight::compiler::cpu {
namespace {

using ir::MathFunction;

constexpr std::string_view kPure = "nounwind willreturn memory(none)";

/// The magnitude past which SLEEF gives up on a result that the type can still hold.
std::optional<double> sleef_limit(MathFunction function, DType dtype) {
  const bool single = dtype == DType::Float32;
  switch (function) {
    case MathFunction::Sinh:
    case MathFunction::Cosh: return single ? 88 : 709;
    case MathFunction::Asinh:
    case MathFunction::Acosh: return single ? 1e19 : 1e154;
    case MathFunction::Log1p: return single ? 1e38 : 1e307;
    case MathFunction::Lgamma: return single ? 1e36 : 1e305;
    default: return std::nullopt;
  }
}

std::string sleef_name(const Code& code, MathFunction function, DType dtype, int64_t lanes) {
  const char* accuracy = function == MathFunction::Erfc    ? "u15"
                         : function == MathFunction::Hypot ? "u05"
                                                           : "u10";
  return format("Sleef_{}{}{}_{}{}", ir::name(function), dtype == DType::Float32 ? 'f' : 'd', lanes,
                accuracy, code.target().sleef);
}

Value call_native(Code& code, MathFunction function, DType dtype, const Values& operands) {
  const Value& x = operands[0];
  Value result =
      code.call(x.type, sleef_name(code, function, dtype, x.type.lanes), operands, kPure);
  const std::optional<double> limit = sleef_limit(function, dtype);
  if (!limit) return result;

  // The C library redoes the rare lanes that are past the limit.
  Value past = code.compare("fcmp ogt", code.intrinsic("fabs", {x}),
                            llvm::constant(dtype, encode_float(*limit, dtype), x.type.lanes));
  if (function == MathFunction::Lgamma) {
    // SLEEF loses digits near the zeros that lie among the negative numbers.
    past = code.binary("or", past, code.compare("fcmp olt", x, llvm::zero(x.type)));
  }
  const std::string name = format("{}{}", ir::name(function), dtype == DType::Float32 ? "f" : "");
  const auto redo = [&] {
    const Values exact =
        code.loop({0, x.type.lanes}, 1, {result}, [&](const Index& lane, const Values& vector) {
          const Value scalar =
              code.call(x.type.with_lanes(0), name, {code.extract(x, lane.value())});
          return Values{code.insert(vector[0], scalar, lane.value())};
        });
    return Values{code.select(past, exact[0], result)};
  };
  const Value bits = code.cast("bitcast", past, llvm::integer_type(x.type.lanes));
  const Flag any = code.flag(code.compare("icmp ne", bits, llvm::zero(bits.type)));
  return code.choose(any, redo, [&] { return Values{result}; })[0];
}

/// `count` lanes from `first` on, starting again at the end of the vector.
Value lanes_of(Code& code, const Value& vector, int64_t first, int64_t count) {
  if (vector.type.lanes == 0) return code.splat(vector, count);
  if (vector.type.lanes == count) return vector;
  Shape picks;
  for (int64_t i = 0; i < count; ++i) picks.push_back((first + i) % vector.type.lanes);
  return code.shuffle(vector, llvm::poison(vector.type), picks);
}

}  // namespace

Value call_math(Code& code, MathFunction function, DType dtype, List<Value> operands) {
  const int64_t lanes = operands[0].type.lanes;
  const int64_t native = code.target().vector_bytes / size_of(dtype);
  const auto part = [&](int64_t first) {
    Values vectors;
    for (const Value& operand : operands) {
      const Value vector = lanes_of(code, operand, first, native);
      vectors.push_back(code.emit(vector.type, "freeze {}", vector));
    }
    return call_native(code, function, dtype, vectors);
  };
  const Value low = part(0);
  if (lanes == 0) return code.extract(low, llvm::int32(0));
  if (lanes <= native) return lanes_of(code, low, 0, lanes);
  Shape all;
  for (int64_t i = 0; i < lanes; ++i) all.push_back(i);
  return code.shuffle(low, part(native), all);
}

}  // namespace rushlight::compiler::cpu
