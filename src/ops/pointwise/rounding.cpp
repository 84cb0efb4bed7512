// Rounding to whole numbers, which leaves integer tensors as they are.

#include <cmath>

#include "rushlight/ops/pointwise/unary.h"

namespace rushlight::ops {
namespace {

Tile rounded(ir::Opcode direction, const Tile& x) {
  return is_float(x.dtype()) ? ir::elementwise(direction, {x}) : x;
}

const Pointwise kRound{
    Unlisted(),
    "round(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return rounded(ir::Opcode::Round, x); }, .accepts = kNumbers}};

// Negative powers of ten are inexact, so rounding to tens divides where rounding to tenths
// multiplies.
const Pointwise kRoundFraction{
    Unlisted(),
    "round(Tensor self, Scalar scale) -> Tensor",
    {.forward = [](Tile x, Tile scale) { return ir::round(x * scale) / scale; },
     .accepts = kFloats}};

const Pointwise kRoundWhole{
    Unlisted(),
    "round(Tensor self, Scalar scale) -> Tensor",
    {.forward = [](Tile x, Tile scale) { return ir::round(x / scale) * scale; },
     .accepts = kFloats}};

PointwiseChoice::Choice choose_rounding(const Box* arguments) {
  const double decimals = arguments[1].as<double>();
  if (decimals == 0) return {kRound, {arguments[0]}};
  return {decimals > 0 ? kRoundFraction : kRoundWhole,
          {arguments[0], std::pow(10.0, std::fabs(decimals))}};
}

}  // namespace

const Pointwise floor{
    "floor(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return rounded(ir::Opcode::Floor, x); }, .accepts = kNumbers}};

const Pointwise ceil{
    "ceil(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return rounded(ir::Opcode::Ceil, x); }, .accepts = kNumbers}};

const Pointwise trunc{
    "trunc(Tensor self) -> Tensor",
    {.forward = [](Tile x) { return rounded(ir::Opcode::Trunc, x); }, .accepts = kNumbers}};

const PointwiseChoice round{"round(Tensor self, *, int decimals=0) -> Tensor", choose_rounding};

const Pointwise frac{"frac(Tensor self) -> Tensor",
                     {.forward = [](Tile x) { return x - ir::trunc(x); }, .accepts = kFloats}};

const Alias kFix{"fix", "trunc"};

}  // namespace rushlight::ops
