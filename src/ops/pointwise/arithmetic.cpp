#include "rushlight/ops/pointwise/arithmetic.h"

#include <algorithm>

#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

using Choice = PointwiseChoice::Choice;

Tile plus(const Tile& a, const Tile& b) { return a.dtype() == ir::i1 ? a | b : a + b; }

/// Whether `alpha` scales the second operand. Raises if it does not suit their dtype.
bool is_scaled(std::string_view op, const Box* arguments) {
  const Scalar alpha = arguments[2].scalar();
  if (alpha.category() == Category::Integer && alpha.to_int() == 1) return false;
  const DType dtype = result_type({arguments[0], arguments[1]});
  if (alpha.category() == Category::Bool
          ? dtype != DType::Bool
          : alpha.category() > std::max(category(dtype), Category::Integer)) {
    fail("{}: alpha={} does not suit tensors of {}", op, alpha, dtype);
  }
  return true;
}

void check_divisor(const Tile& divisor) {
  if (!is_float(divisor.dtype())) ir::check(divisor != 0, RuntimeError, "ZeroDivisionError");
}

/// Python's `//`.
Tile floored_quotient(Tile a, Tile b) {
  check_divisor(b);
  const Tile rest = a % b;
  const Tile overshoots = ((rest != 0) & ((rest < 0) != (b < 0))).to(a.dtype());
  if (!is_float(a.dtype())) return a / b - overshoots;
  // Taking the remainder off first keeps a quotient just below a whole number from rounding up.
  const Tile quotient = ir::round((a - rest) / b - overshoots);
  return ir::where(b == 0, a / b, ir::where(quotient == 0, 0 * (a / b), quotient));
}

const Pointwise kAdd{
    Unlisted(),
    "add(Operand self, Operand other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return plus(a, b); }, .accepts = kAnyOrComplex}};

const Pointwise kAddScaled{Unlisted(),
                           "add(Operand self, Operand other, Scalar alpha) -> Tensor",
                           {.forward =
                                [](Tile a, Tile b, Tile alpha) {
                                  return is_float(a.dtype()) ? ir::fma(alpha, b, a)
                                                             : plus(a, alpha * b);
                                },
                            .accepts = kAnyOrComplex}};

const Pointwise kSub{Unlisted(),
                     "sub(Operand self, Operand other) -> Tensor",
                     {.forward = [](Tile a, Tile b) { return a - b; }, .accepts = kAnyOrComplex}};

const Pointwise kSubScaled{
    Unlisted(),
    "sub(Operand self, Operand other, Scalar alpha) -> Tensor",
    {.forward = [](Tile a, Tile b, Tile alpha) { return kAddScaled.apply({a, b, -alpha}); },
     .accepts = kAnyOrComplex}};

const Pointwise kTrueDivide{Unlisted(),
                            "div(Operand self, Operand other) -> Tensor",
                            {.forward = [](Tile a, Tile b) { return a / b; },
                             .promote = Promote::ToFloat,
                             .accepts = kAnyOrComplex,
                             .unrounded = 2}};

const Pointwise kTruncDivide{Unlisted(),
                             "trunc_divide(Operand self, Operand other) -> Tensor",
                             {.forward =
                                  [](Tile a, Tile b) {
                                    check_divisor(b);
                                    return is_float(a.dtype()) ? ir::trunc(a / b) : a / b;
                                  },
                              .accepts = kNumbers}};

Choice choose_subtraction(const Box* arguments) {
  for (const Box& operand : {arguments[0], arguments[1]}) {
    if (result_type({operand}) == DType::Bool) {
      fail<NotImplementedError>("sub: bools cannot be subtracted; use `^` or `~` instead");
    }
  }
  if (is_scaled("sub", arguments)) return {kSubScaled, List<Box>(arguments, 3)};
  return {kSub, List<Box>(arguments, 2)};
}

}  // namespace

const PointwiseChoice add{"add(Operand self, Operand other, *, Scalar alpha=1) -> Tensor",
                          [](const Box* arguments) -> Choice {
                            if (is_scaled("add", arguments))
                              return {kAddScaled, List<Box>(arguments, 3)};
                            return {kAdd, List<Box>(arguments, 2)};
                          }};

const PointwiseChoice sub{"sub(Operand self, Operand other, *, Scalar alpha=1) -> Tensor",
                          choose_subtraction};

const PointwiseChoice rsub{"rsub(Tensor self, Operand other, Scalar alpha=1) -> Tensor",
                           [](const Box* arguments) {
                             const Box swapped[] = {arguments[1], arguments[0], arguments[2]};
                             return choose_subtraction(swapped);
                           },
                           kFunction};

const Pointwise mul{
    "mul(Operand self, Operand other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return a * b; }, .accepts = kAnyOrComplex, .unrounded = 2}};

const Pointwise floor_divide{
    "floor_divide(Operand self, Operand other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return floored_quotient(a, b); },
     .backward = {[](Tile grad, Tile, Tile, Tile) { return ir::zeros({}, grad.dtype()); },
                  [](Tile grad, Tile, Tile, Tile) { return ir::zeros({}, grad.dtype()); }},
     .accepts = kNumbers}};

const PointwiseChoice div{
    "div(Operand self, Operand other, *, str? rounding_mode=None) -> Tensor",
    [](const Box* arguments) -> Choice {
      const List<Box> operands(arguments, 2);
      if (arguments[2].is_none()) return {kTrueDivide, operands};
      const std::string_view mode = arguments[2].text();
      if (mode != "floor" && mode != "trunc") {
        fail("div: rounding_mode must be None, 'trunc' or 'floor', but got '{}'", mode);
      }
      return {mode == "floor" ? floor_divide : kTruncDivide, operands};
    }};

const Pointwise remainder{"remainder(Operand self, Operand other) -> Tensor",
                          {.forward =
                               [](Tile a, Tile b) {
                                 check_divisor(b);
                                 const Tile rest = a % b;
                                 return ir::where((rest != 0) & ((rest < 0) != (b < 0)), rest + b,
                                                  rest);
                               },
                           .accepts = kNumbers}};

const Pointwise fmod{"fmod(Tensor self, Operand other) -> Tensor",
                     {.forward =
                          [](Tile a, Tile b) {
                            check_divisor(b);
                            return a % b;
                          },
                      .accepts = kNumbers}};

const Pointwise neg{"neg(Tensor self) -> Tensor",
                    {.forward = [](Tile x) { return -x; }, .accepts = kNumbersOrComplex}};

const Pointwise where{
    "where(Tensor condition, Operand self, Operand other) -> Tensor",
    {.forward = [](Tile condition, Tile a, Tile b) { return ir::where(condition, a, b); },
     .accepts = kAnyOrComplex,
     .masks = 1,
     .forms = kUsual,
     .takes_byte_masks = true}};

const Alias kAliases[] = {{"subtract", "sub"},
                          {"multiply", "mul"},
                          {"divide", "div"},
                          {"true_divide", "div"},
                          {"negative", "neg"}};

}  // namespace rushlight::ops
