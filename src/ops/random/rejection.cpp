// Samplers that need a varying number of draws. The generator gives each element one key, which
// seeds a stream of its own, so that the elements need not wait for each other.

#include <numbers>

#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/pointwise/gamma.h"
#include "rushlight/ops/pointwise/iterate.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/random/sample.h"

namespace rushlight::ops {
namespace {

using ir::Var;
using ir::where;
using std::numbers::pi;

/// SplitMix64 of Steele, Lea and Flood, for each element.
class Stream {
 public:
  explicit Stream(const Tile& key) : state_(key) {}

  /// Neither 0 nor 1.
  Tile uniform() {
    state_ += word(0x9e3779b97f4a7c15);
    Tile bits = (state_ ^ (state_ >> 30)) * word(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * word(0x94d049bb133111eb);
    return unit_interval((bits ^ (bits >> 31)) | 1);
  }

  Tile normal() {
    const Tile radius = ir::sqrt(-2 * ir::log(uniform()));
    return radius * ir::cos(2 * pi * uniform());
  }

  struct Proposal {
    Tile value;
    Tile accepted;
  };

  /// The first accepted proposal, for the `wanted` elements.
  Tile first_accepted(const Tile& wanted, FunctionRef<Proposal()> propose) {
    Var sample = ir::zeros(wanted.shape(), ir::f64);
    Var pending = wanted;
    repeat_while_any(pending, [&] {
      const Tile before = state_;
      const Proposal proposal = propose();
      // A finished element's stream stands still, or its later draws would depend on its block.
      state_ = where(pending, state_, before);
      sample = where(pending, proposal.value, sample);
      pending = pending & ~proposal.accepted;
    });
    return sample;
  }

 private:
  static Tile word(uint64_t bits) { return ir::full({}, bits, ir::u64); }

  Var state_;
};

/// Marsaglia and Tsang (2000). A shape below 1 is raised by 1, and the sample scaled back.
Tile gamma_sample(const Tile& key, const Tile& shape) {
  Stream stream(key);
  const Tile boost = where(shape < 1, ir::pow(stream.uniform(), 1 / shape), 1);
  const Tile usual = (shape > 0) & formulas::is_finite(shape);
  const Tile d = where(shape < 1, shape + 1, shape) - 1. / 3;
  const Tile c = 1 / (3 * ir::sqrt(d));
  const Tile sample = stream.first_accepted(usual, [&]() -> Stream::Proposal {
    const Tile z = stream.normal();
    const Tile w = c * z;
    // 1 - v + log(v) for v = (1 + w)^3, without the cancellation of the ones. NaN for v < 0.
    const Tile excess = 3 * ir::log1p(w) - w * (3 + w * (3 + w));
    return {d * (1 + w) * (1 + w) * (1 + w), ir::log(stream.uniform()) < 0.5 * z * z + d * excess};
  });
  return where(usual, sample * boost, where(shape < 0, ir::kNaN, shape));
}

/// Counts with a mean below this are found by walking up from 0, and others by rejection.
constexpr double kLeastMeanForRejection = 10;

/// Inverts the distribution of a count. `ratio(k)` is the mass at k over that at k - 1.
Tile walk_up(Stream& stream, const Tile& wanted, const Tile& mass_at_zero,
             FunctionRef<Tile(const Tile&)> ratio) {
  Var mass = mass_at_zero;
  Var rest = stream.uniform() - mass;
  Var count = ir::zeros(wanted.shape(), ir::f64);
  Var pending = wanted & (rest > 0);
  repeat_while_any(pending, [&] {
    mass *= ratio(count + 1);
    pending = pending & (mass > 0);
    count += pending.to(ir::f64);
    rest -= mass;
    pending = pending & (rest > 0);
  });
  return count;
}

/// The constants of Hörmann's transformed rejection (1993).
struct Hat {
  Tile a;
  Tile b;
  Tile centre;
  /// The hat's area, relative to the mass function.
  Tile area;
};

Tile under_hat(Stream& stream, const Tile& wanted, const Hat& hat,
               FunctionRef<Tile(const Tile&)> log_mass) {
  return stream.first_accepted(wanted, [&]() -> Stream::Proposal {
    const Tile u = stream.uniform() - 0.5;
    const Tile margin = 0.5 - ir::abs(u);
    const Tile count = ir::floor((2 * hat.a / margin + hat.b) * u + hat.centre);
    const Tile height = stream.uniform() * hat.area / (hat.a / (margin * margin) + hat.b);
    return {count, (count >= 0) & (ir::log(height) <= log_mass(count))};
  });
}

/// The logarithm of Poisson's mass, by Stirling's series so that a large mean loses no digits
/// (Loader, 2000).
Tile log_poisson_mass(const Tile& count, const Tile& mean) {
  const Tile gap = count - mean;
  const Tile square = count * count;
  const Tile remainder = (1. / 12 - (1. / 360 - 1 / (1260 * square)) / square) / count;
  const Tile far = gap - count * ir::log1p(gap / mean) - 0.5 * ir::log(2 * pi * count) - remainder;
  const Tile near = count * ir::log(mean) - mean - ir::math(ir::MathFunction::Lgamma, {count + 1});
  return where(count < 30, near, far);
}

/// Beyond this, float64 cannot hold every count, and the distribution is normal to within 1e-7.
constexpr double kHugeMean = 1e15;

Tile poisson_sample(const Tile& key, const Tile& mean) {
  ir::check(mean >= 0, RuntimeError, "poisson: every rate must be at least 0");
  Stream stream(key);
  const Tile small = mean < kLeastMeanForRejection;
  const Tile walked =
      walk_up(stream, small & (mean > 0), ir::exp(-mean), [&](const Tile& k) { return mean / k; });
  const Tile b = 0.931 + 2.53 * ir::sqrt(mean);
  const Hat hat{0.02483 * b - 0.059, b, mean + 0.43, 1.1239 + 1.1328 / (b - 3.4)};
  const Tile accepted = under_hat(stream, ~small & (mean < kHugeMean), hat,
                                  [&](const Tile& k) { return log_poisson_mass(k, mean); });
  const Tile huge = ir::round(mean * (1 + stream.normal() * ir::rsqrt(mean)));
  return where(small, walked, where(mean < kHugeMean, accepted, huge));
}

Tile binomial_sample(const Tile& key, const Tile& trials, const Tile& chance) {
  Stream stream(key);
  const Tile n = ir::maximum(ir::floor(trials), 0);
  const Tile p = ir::maximum(ir::minimum(chance, 1 - chance), 0);
  const Tile mean = n * p;
  const Tile small = mean < kLeastMeanForRejection;
  const Tile walked = walk_up(stream, small, ir::exp(n * ir::log1p(-p)),
                              [&](const Tile& k) { return (n + 1 - k) / k * (p / (1 - p)); });

  // Two Poisson counts, given their sum, are binomial.
  const auto log_weight = [&](const Tile& k) {
    return log_poisson_mass(k, mean) + log_poisson_mass(n - k, n - mean);
  };
  const Tile at_mode = log_weight(ir::floor(mean + p));
  const Tile spread = ir::sqrt(mean * (1 - p));
  const Tile b = 1.15 + 2.53 * spread;
  const Hat hat{0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * spread};
  const Tile accepted = under_hat(
      stream, ~small & (mean < kHugeMean) & formulas::is_finite(at_mode), hat,
      [&](const Tile& k) { return where(k <= n, log_weight(k) - at_mode, -ir::kInfinity); });
  const Tile huge = ir::round(mean + spread * stream.normal());
  const Tile rarer = where(small, walked, where(mean < kHugeMean, accepted, huge));
  return where(chance > 0.5, n - rarer, rarer);
}

/// Best and Fisher (1979), with a wrapped Cauchy proposal written by its half angle, which keeps
/// its digits at any concentration.
Tile von_mises_sample(const Tile& key, const Tile& concentration) {
  Stream stream(key);
  // The best proposal has 1 / (r - cos) as its density, with r - 1 = gap / concentration.
  const Tile root = ir::math(ir::MathFunction::Hypot, {concentration, 0.5});
  const Tile gap = 0.5 + 0.25 / (root + concentration);
  const Tile width = ir::sqrt(gap / 2 / (gap / 2 + concentration));
  const Tile usual = (concentration >= 0) & formulas::is_finite(concentration);
  const Tile angle = stream.first_accepted(usual, [&]() -> Stream::Proposal {
    const Tile slope = width * ir::math(ir::MathFunction::Tan, {pi * (stream.uniform() - 0.5)});
    const Tile c = gap + concentration * (2 * slope * slope / (1 + slope * slope));
    return {2 * ir::math(ir::MathFunction::Atan, {slope}), stream.uniform() <= c * ir::exp(1 - c)};
  });
  return where(concentration >= 0, angle, ir::kNaN);
}

constexpr Distribution kKeys{"keys",
                             [](List<Tile> draws, List<Tile>, DType) { return Tiles{draws[0]}; }};

Tensor draw(std::string_view op, const Formula& sampler, TensorList parameters,
            Generator* generator) {
  Shape sizes;
  for (const Tensor& parameter : parameters) {
    check_float_samples(op, parameter.dtype());
    sizes = broadcast_shapes(sizes, parameter.sizes());
  }
  Tensors inputs{Tensor::empty(sizes, ir::u64, common_device(op, parameters))};
  sample_into(inputs[0], {kKeys, true, {}}, generator);
  for (const Tensor& parameter : parameters) inputs.push_back(parameter);
  return map_iteratively(op, sampler, inputs, parameters[0].dtype());
}

const Formula kGamma = [](Tile key, Tile shape) { return gamma_sample(key, shape); };
const Formula kPoisson = [](Tile key, Tile mean) { return poisson_sample(key, mean); };
const Formula kBinomial = [](Tile key, Tile n, Tile p) { return binomial_sample(key, n, p); };
const Formula kVonMises = [](Tile key, Tile kappa) { return von_mises_sample(key, kappa); };

/// Never 0, so that its logarithm is finite.
Tensor positive_gamma(const Tensor& shape, Generator* generator) {
  const DType dtype = shape.dtype();
  const double least = dtype == ir::f64 ? 0x1p-1022 : dtype == DType::Float16 ? 0x1p-14 : 0x1p-126;
  return clamp_min(draw("_standard_gamma", kGamma, {shape}, generator), least);
}

}  // namespace

const Op<Tensor(const Tensor&, Generator*)> standard_gamma{
    "_standard_gamma(Tensor self, Generator? generator=None) -> Tensor",
    {.kernel = positive_gamma,
     .derivative =
         [](Recorder& r, const Tensor& self, Generator*) {
           r.gradient(self, [shape = r.save(self), x = r.save(r.result())](const Tensor& grad) {
             return grad * standard_gamma_grad(*shape, *x);
           });
         },
     .forms = kFunction}};

const Op<Tensor(const Tensor&, Generator*)> poisson{
    "poisson(Tensor self, Generator? generator=None) -> Tensor",
    {.kernel = [](const Tensor& self,
                  Generator* generator) { return draw("poisson", kPoisson, {self}, generator); },
     .derivative =
         [](Recorder& r, const Tensor& self, Generator*) {
           r.gradient(self, [](const Tensor& grad) { return zeros_like(grad); });
         },
     .forms = kFunction}};

const Op<Tensor(const Tensor&, const Tensor&, Generator*)> binomial{
    "binomial(Tensor count, Tensor prob, Generator? generator=None) -> Tensor",
    {.kernel =
         [](const Tensor& count, const Tensor& prob, Generator* generator) {
           return draw("binomial", kBinomial, {count, prob}, generator);
         },
     .forms = kFunction}};

/// Angles about 0.
const Op<Tensor(const Tensor&, Generator*)> standard_von_mises{
    "_standard_von_mises(Tensor self, Generator? generator=None) -> Tensor",
    {.kernel =
         [](const Tensor& self, Generator* generator) {
           return draw("_standard_von_mises", kVonMises, {self}, generator);
         },
     .constant = true,
     .forms = kHidden}};

}  // namespace rushlight::ops
