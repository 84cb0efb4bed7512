// Greatest common divisors and least common multiples.

#include "rushlight/ops/pointwise/unary.h"

namespace rushlight::ops {
namespace {

Tile any_of(Tile flags) {
  while (!flags.type().is_scalar()) flags = ir::reduce(flags, 0, ir::Opcode::Or);
  return flags;
}

/// Euclid's algorithm, run until the whole tile is done.
Tile common_divisor(const Tile& x, const Tile& y) {
  const Shape shape = broadcast_shapes(x.shape(), y.shape());
  ir::Var a = x.broadcast(shape);
  ir::Var b = y.broadcast(shape);
  ir::repeat_while([&] { return any_of(b != 0); },
                   [&] {
                     const Tile rest = a % b;
                     a = ir::where(b == 0, a, b);
                     b = rest;
                   });
  return abs.apply({a});
}

const Pointwise kGcd{
    "gcd(Tensor self, Tensor other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return common_divisor(a, b); }, .accepts = kIntegers}};

const Pointwise kLcm{
    "lcm(Tensor self, Tensor other) -> Tensor",
    {.forward = [](Tile a, Tile b) { return abs.apply({a / common_divisor(a, b) * b}); },
     .accepts = kIntegers}};

}  // namespace
}  // namespace rushlight::ops
