// Weighted paths around a layer: experts that are the identity, and attention over earlier layers.

#include <algorithm>

#include "rushlight/serving/arguments.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kMostChoices = 1024;
constexpr int64_t kColumnBlock = 4096;

void identity_experts_row(const Array& input, const Array& experts, const Array& weights,
                          const Array& out, const Tile& real_experts, const Tile& filler,
                          int64_t choices) {
  const Tile token = ir::program_id(0);
  const Tile place = ir::arange(choices);
  const Tile present = place < experts.size(1);
  const Tile chosen = experts[token].pointers({place});
  const Tile shares = weights[token].pointers({place});
  const Tile identity = present & (ir::load(chosen, present).to(i64) >= real_experts);
  const DType real = compute_type(input.dtype());
  const Tile total = ir::sum(ir::load(shares, identity).to(real));
  const Tile all = ir::sum(identity.to(i32)) == experts.size(1);
  ir::barrier();
  ir::store(chosen, ir::where(all & (place == 0), 0, filler), identity);
  ir::store(shares, 0, identity);
  for (const Tile first : ir::steps(input.size(1), kColumnBlock))
    out[token].store({first}, input[token].load({first}, {kColumnBlock}).to(real) * total);
}

const Kernel kIdentityExpertsRow{"identity_experts", identity_experts_row};

Tensor run_identity_experts(const Tensor& input, const Tensor& experts, const Tensor& weights,
                            int64_t real_experts, int64_t filler) {
  const Checks checks("identity_experts", {input, experts, weights});
  checks.floats("input", input, {kAnySize, kAnySize});
  checks.indices("experts", experts, {input.size(0), kAnySize});
  checks.floats("weights", weights, experts.sizes());
  checks.require(experts.size(1) <= kMostChoices, "a token may choose {} experts, but chose {}",
                 kMostChoices, experts.size(1));
  Writes writes("identity_experts", {experts, weights});
  Tensor out = Tensor::empty(input.sizes(), input.dtype(), checks.device());
  if (out.numel() == 0 && experts.numel() == 0) return out;
  kIdentityExpertsRow.launch({input.size(0)}, writes.apart(input), loose(experts), loose(weights),
                             out, real_experts, filler,
                             std::max<int64_t>(next_power_of_2(experts.size(1)), 32));
  return out;
}

const Op<decltype(run_identity_experts)> kIdentityExperts{
    "serving_identity_experts(Tensor input, Tensor experts, Tensor weights, int real_experts, *, "
    "int filler=0) -> Tensor",
    {.kernel = run_identity_experts, .forms = kHidden}};

constexpr int64_t kWidestMixed = 32768;

/// A running softmax, so that each row is read once.
void mix_row(const Array& latest, const Array& earlier, const Array& query, const Array& out,
             const Tile& eps, int64_t block) {
  kernel_options().warps = static_cast<int32_t>(std::clamp<int64_t>(block / 512, 4, 32));
  const Tile token = ir::program_id(0);
  const DType real = eps.dtype();
  const auto row = [&](const Array& array) { return array.load({0}, {block}).to(real); };
  const Tile direction = row(query);
  const auto score = [&](const Tile& x) {
    const Tiles sums = ir::reduce({x * direction, x * x}, 0, [](List<Tile> a, List<Tile> b) {
      return Tiles{a[0] + b[0], a[1] + b[1]};
    });
    return sums[0] * ir::rsqrt(sums[1] / query.size(0).to(real) + eps);
  };
  Var mixed = row(latest[token]);
  Var peak = score(mixed);
  Var total = ir::full({}, 1, real);
  for (const Tile i : ir::steps(earlier.size(1))) {
    const Tile x = row(earlier[token][i]);
    const Tile level = score(x);
    const Tile new_peak = ir::maximum(peak, level);
    const Tile fade = ir::exp(peak - new_peak);
    const Tile weight = ir::exp(level - new_peak);
    mixed = mixed * fade + x * weight;
    total = total * fade + weight;
    peak = new_peak;
  }
  out[token].store({0}, mixed * (1 / total));
}

const Kernel kMixRow{"mix_residuals", mix_row};

Tensor run_mix(const Tensor& latest, const Tensor& earlier, const Tensor& query, double eps) {
  const Checks checks("mix_residuals", {latest, earlier, query});
  checks.floats("latest", latest, {kAnySize, kAnySize});
  const int64_t width = latest.size(1);
  checks.floats("earlier", earlier, {latest.size(0), kAnySize, width});
  checks.floats("query", query, {width});
  checks.require(width <= kWidestMixed, "a row may have {} elements, but has {}", kWidestMixed,
                 width);
  Tensor out = Tensor::empty(latest.sizes(), latest.dtype(), checks.device());
  kMixRow.launch({latest.size(0)}, latest, earlier, query, out,
                 Argument(eps, compute_type(latest.dtype())),
                 std::max<int64_t>(next_power_of_2(width), 128));
  return out;
}

const Op<decltype(run_mix)> kMix{
    "serving_mix_residuals(Tensor latest, Tensor earlier, Tensor query, *, float eps=1e-6) -> "
    "Tensor",
    {.kernel = run_mix, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
