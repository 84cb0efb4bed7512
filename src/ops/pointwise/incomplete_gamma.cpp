// The regularised incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x).

#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/pointwise/gamma.h"
#include "rushlight/ops/pointwise/iterate.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

using ir::Var;
using ir::where;

constexpr double kTolerance = 1e-15;
/// The expansions take about sqrt(a) steps. Above this shape, the cube root of a gamma variable is
/// normal to within 1e-8 (Wilson and Hilferty), which is as near as they come.
constexpr double kLargeShape = 1e6;
constexpr int kMostSteps = 20000;

/// The smaller of P and Q, roughly, over x^a exp(-x) / gamma(a).
struct Expansion {
  Tile value;
  /// The derivative of its logarithm with respect to a.
  Tile slope;
};

/// For P where x < a + 1.
Expansion power_series(const Tile& a, const Tile& x, const Tile& wanted) {
  Var term = 1 / a;
  Var harmonic = term;
  Var total = term;
  Var slope = -term * term;
  Var step = ir::zeros({}, ir::f64);
  Var pending = wanted;
  repeat_while_any(pending, [&] {
    step += 1;
    const Tile inverse = 1 / (a + step);
    term = where(pending, term * x * inverse, 0);
    harmonic += inverse;
    total += term;
    slope -= term * harmonic;
    pending = (term > 0.01 * kTolerance * total) & (step < kMostSteps);
  });
  return {total, slope / total};
}

/// For Q where x >= a + 1: Legendre's fraction by Lentz's method, with each part's slope beside it.
Expansion continued_fraction(const Tile& a, const Tile& x, const Tile& wanted) {
  Var c = x + 1 - a;
  Var c_slope = ir::full(a.shape(), -1, ir::f64);
  Var d = ir::zeros(a.shape(), ir::f64);
  Var d_slope = d;
  Var fraction = c;
  Var slope = c_slope / c;
  Var step = ir::zeros({}, ir::f64);
  Var pending = wanted;
  repeat_while_any(pending, [&] {
    step += 1;
    const Tile above = step * (a - step);
    const Tile below = x + (2 * step + 1) - a;
    const Tile divisor_slope = step * d + above * d_slope - 1;
    d = 1 / (below + above * d);
    d_slope = -divisor_slope * d * d;
    c_slope = (step - above * c_slope / c) / c - 1;
    c = below + above / c;
    const Tile change = where(pending, c_slope / c - divisor_slope * d, 0);
    const Tile factor = where(pending, c * d, 1);
    fraction *= factor;
    slope += change;
    pending = (ir::abs(factor - 1) + ir::abs(change) > kTolerance) & (step < kMostSteps);
  });
  return {1 / fraction, -slope};
}

Tile is_left(const Tile& a, const Tile& x) { return x < a + 1; }

Expansion expand_tail(const Tile& a, const Tile& x) {
  const Tile usual = (a > 0) & (a <= kLargeShape) & (x > 0) & formulas::is_finite(x);
  const Tile left = is_left(a, x);
  const Expansion lower = power_series(a, x, usual & left);
  const Expansion upper = continued_fraction(a, x, usual & ~left);
  return {where(left, lower.value, upper.value), where(left, lower.slope, upper.slope)};
}

Tile cube_root(const Tile& x) { return ir::math(ir::MathFunction::Cbrt, {x}); }
Tile log_gamma(const Tile& x) { return ir::math(ir::MathFunction::Lgamma, {x}); }

Tile incomplete_gamma(const Tile& a, const Tile& x, bool upper) {
  const Tile tail = expand_tail(a, x).value * ir::exp(a * ir::log(x) - x - log_gamma(a));
  const Tile is_wanted_tail = upper ? ~is_left(a, x) : is_left(a, x);
  const Tile normal = 3 * ir::sqrt(a / 2) * (cube_root(x / a) - 1 + 1 / (9 * a));
  const Tile estimate = 0.5 * ir::math(ir::MathFunction::Erfc, {upper ? normal : -normal});
  Tile result = where(a > kLargeShape, estimate, where(is_wanted_tail, tail, 1 - tail));

  const Tile none = (x == 0) | (a == ir::kInfinity);
  const Tile all = (a == 0) | (x == ir::kInfinity);
  result = where(none | all, (upper ? none : all).to(ir::f64), result);
  return where((a >= 0) & (x >= 0) & ~(none & all), result, ir::kNaN);
}

/// -(dP/da) / (dP/dx), which is implicit reparameterisation (Figurnov, Mohamed and Mnih, 2018).
Tile quantile_slope(const Tile& a, const Tile& x) {
  const Expansion tail = expand_tail(a, x);
  const Tile slope = x * tail.value * (ir::log(x) - digamma.apply({a}) + tail.slope);
  const Tile root = cube_root(x / a);
  const Tile estimate = root * root * (1.5 - 0.5 * root + 1 / (6 * a));
  return where(x == 0, 0, where(a > kLargeShape, estimate, where(is_left(a, x), -slope, slope)));
}

const Formula kLower = [](Tile a, Tile x) { return incomplete_gamma(a, x, false); };
const Formula kUpper = [](Tile a, Tile x) { return incomplete_gamma(a, x, true); };
const Formula kQuantileSlope = [](Tile a, Tile x) { return quantile_slope(a, x); };

Tensor evaluate(std::string_view op, const Formula& formula, const Tensor& a, const Tensor& x) {
  const DType dtype = result_type({Box(a), Box(x)});
  if (!is_float(dtype)) fail<NotImplementedError>("{} is not implemented for {}", op, dtype);
  return map_iteratively(op, formula, {a, x}, dtype);
}

/// Differentiable in both arguments, for second derivatives.
Tensor density(const Tensor& a, const Tensor& x) { return exp(xlogy(a - 1, x) - x - lgamma(a)); }

template <bool kIsUpper>
Op<Tensor(const Tensor&, const Tensor&)>::Definition incomplete_gamma_function() {
  return {.kernel =
              [](const Tensor& a, const Tensor& x) {
                return kIsUpper ? evaluate("igammac", kUpper, a, x)
                                : evaluate("igamma", kLower, a, x);
              },
          .derivative =
              [](Recorder& r, const Tensor& shape, const Tensor& point) {
                constexpr int kSign = kIsUpper ? -1 : 1;
                const Saved a = r.save(shape);
                const Saved x = r.save(point);
                r.gradient(point,
                           [a, x](const Tensor& grad) { return grad * density(*a, *x) * kSign; });
              },
          .forms = kAllForms};
}

}  // namespace

const Op<Tensor(const Tensor&, const Tensor&)> igamma{"igamma(Tensor self, Tensor other) -> Tensor",
                                                      incomplete_gamma_function<false>()};

const Op<Tensor(const Tensor&, const Tensor&)> igammac{
    "igammac(Tensor self, Tensor other) -> Tensor", incomplete_gamma_function<true>()};

const Op<Tensor(const Tensor&, const Tensor&)> standard_gamma_grad{
    "_standard_gamma_grad(Tensor self, Tensor output) -> Tensor",
    {.kernel =
         [](const Tensor& a, const Tensor& x) {
           return evaluate("_standard_gamma_grad", kQuantileSlope, a, x);
         },
     .forms = kFunction}};

}  // namespace rushlight::ops
