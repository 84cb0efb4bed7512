#include "rushlight/ops/pointwise/differentiate.h"

#include <numbers>

#include "rushlight/ir/builder.h"

namespace rushlight::ops {
namespace {

using namespace ir;

[[noreturn]] void fail_no_derivative(std::string_view what) {
  fail<NotImplementedError>("the derivative of {} is not implemented", what);
}

/// The derivative of y = function(operands) with respect to operand `which`.
Tile math_slope(MathFunction function, List<Tile> operands, const Tile& y, size_t which) {
  using enum MathFunction;
  constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
  const Tile& x = operands[0];
  const Tile& z = operands.back();
  switch (function) {
    case Exp: return y;
    case Exp2: return y * std::numbers::ln2;
    case Expm1: return y + 1;
    case Log: return 1 / x;
    case Log2: return std::numbers::log2e / x;
    case Log10: return std::numbers::log10e / x;
    case Log1p: return 1 / (x + 1);
    case Rsqrt: return -0.5 * y * y * y;
    case Cbrt: return 1 / (3 * y * y);
    case Sin: return cos(x);
    case Cos: return -sin(x);
    case Tan: return 1 + y * y;
    case Asin: return rsqrt(1 - x * x);
    case Acos: return -rsqrt(1 - x * x);
    case Atan: return 1 / (1 + x * x);
    case Sinh: return math(Cosh, {x});
    case Cosh: return math(Sinh, {x});
    case Tanh: return 1 - y * y;
    case Asinh: return rsqrt(x * x + 1);
    case Acosh: return rsqrt(x * x - 1);
    case Atanh: return 1 / (1 - x * x);
    case Erf: return kErfSlope * exp(-x * x);
    case Erfc: return -kErfSlope * exp(-x * x);
    case Pow:
      if (which == 0) return where(z == 0, 0, z * pow(x, z - 1));
      return where((x == 0) & (z >= 0), 0, y * log(x));
    case Atan2: return where((x == 0) & (z == 0), 0, (which == 0 ? z : -x) / (x * x + z * z));
    case Hypot: return operands[which] / y;
    case Lgamma: break;
  }
  fail_no_derivative(name(function));
}

/// What the change `t` of operand `which` adds to the result. Undefined means nothing.
Tile contribution(const Instruction& instruction, List<Tile> x, size_t which, const Tile& t) {
  using enum Opcode;
  const Tile y(instruction.result());
  switch (instruction.opcode) {
    case Add: return t;
    case Neg: return -t;
    case Sub: return which == 0 ? t : -t;
    case Mul: return t * x[1 - which];
    case Fma: return which == 2 ? t : t * x[1 - which];
    case Div: return which == 0 ? t / x[1] : -t * (y / x[1]);
    case Rem: return which == 0 ? t : -t * trunc(x[0] / x[1]);
    case Abs: return t * ((x[0] > 0).to(y.dtype()) - (x[0] < 0).to(y.dtype()));
    case Sqrt: return t / (2 * y);
    case Floor:
    case Ceil:
    case Trunc:
    case Round: return {};
    // A tie shares the gradient.
    case Min: return where(x[which] > x[1 - which], 0, where(x[0] == x[1], t / 2, t));
    case Max: return where(x[which] < x[1 - which], 0, where(x[0] == x[1], t / 2, t));
    case MinNum:
    case MaxNum: return which == 0 ? where(x[0] == y, t, 0) : where(x[0] == y, 0, t);
    case Select: return which == 1 ? where(x[0], t, 0) : where(x[0], 0, t);
    case Convert: return t.to(y.dtype());
    case Broadcast:
    case Reshape: return t;  // The builder broadcasts it again where it is used.
    case Math:
      return t * math_slope(static_cast<MathFunction>(instruction.attributes[0]), x, y, which);
    default: fail_no_derivative(name(instruction.opcode));
  }
}

}  // namespace

Tile differentiate(FunctionRef<Tile()> formula, const Tile& input, const Tile& seed) {
  Builder& builder = Builder::current();
  builder.open_region({});
  const Tile result = formula();
  const Region traced = builder.close_region({});

  std::vector<Tile> changes(builder.function().types.size());
  changes[input.value().id] = seed;
  for (const Instruction& instruction : traced.body) {
    builder.append(instruction, {});
    if (instruction.results.empty() || !is_float(Tile(instruction.result()).dtype())) continue;
    Tiles operands;
    for (const Value operand : instruction.operands) operands.push_back(Tile(operand));
    Tile& total = changes[instruction.result().id];
    for (size_t i = 0; i < operands.size(); ++i) {
      const Tile& change = changes[operands[i].value().id];
      const Tile part = change.defined() ? contribution(instruction, operands, i, change) : Tile();
      if (part.defined()) total = total.defined() ? total + part : part;
    }
  }
  const Tile& change = changes[result.value().id];
  return change.defined() ? change : zeros({}, seed.dtype());
}

}  // namespace rushlight::ops
