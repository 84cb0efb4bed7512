#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/random/random.h"
#include "rushlight/ops/reduction/extreme.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kBlock = 128;

const Pointwise kCheckWeights{
    Unlisted(),
    "multinomial(Tensor smallest, Tensor largest) -> Tensor",
    {.forward = [](Tile smallest, Tile largest) {
      ir::check((smallest >= 0) & (largest < ir::kInfinity), RuntimeError,
                "multinomial: probability tensor contains either `inf`, `nan` or element < 0");
      ir::check(largest > 0, RuntimeError, "multinomial: a row has no probability above 0");
      return largest;
    }}};

/// Each category finishes a race after an exponential time divided by its weight. A zero weight
/// comes last even where the quotient underflows or is 0 / 0.
const Pointwise kSpeed{
    Unlisted(),
    "multinomial(Tensor weight, Tensor time) -> Tensor",
    {.forward = [](Tile weight, Tile time) { return ir::where(weight > 0, weight / time, -1); }}};

Tensor without_replacement(const Tensor& weights, int64_t count, Generator* generator) {
  const Tensor times = empty_like(weights);
  exponential.in_place(times, 1, generator);
  const Tensor speeds = kSpeed(weights, times);
  return count == 1 ? argmax(speeds, -1, true) : topk(speeds, count)[1];
}

/// For each draw, the first category of its row whose running total passes it. `draws` and `out`
/// are flat, with `per_row` elements for each row of `totals`.
void find_categories(Array totals, Array draws, Array out, Tile per_row) {
  const Tile first = ir::program_id(0).to(ir::i64) * kBlock;
  const Tile row = ir::minimum(first + ir::arange(kBlock), out.size(0) - 1) / per_row;
  const auto total_at = [&](const Tile& at) { return ir::load(totals.pointers({row, at})); };
  ir::Var left = totals.size(1);
  ir::Var found = ir::zeros({kBlock}, ir::i64);
  const Tile whole = total_at(left - 1);
  const Tile target = draws.load({first}, {kBlock}) * whole;
  ir::repeat_while([&] { return left > 1; },
                   [&] {
                     const Tile half = left / 2;
                     const Tile total = total_at(found + half - 1);
                     found += ir::where((total <= target) & (total < whole), half, 0);
                     left -= half;
                   });
  out.store({first}, found);
}

const Kernel kFindCategories{"multinomial", find_categories};

Tensor with_replacement(const Tensor& weights, int64_t count, Generator* generator) {
  // A parallel sum may step by a rounding error at a zero weight. The running maximum does not.
  const Tensor totals = cummax(where(gt(weights, 0), cumsum(weights, -1, ir::f64), 0), -1)[0];
  Shape sizes = weights.sizes();
  sizes.back() = count;
  const Tensor draws = Tensor::empty(sizes, ir::f64, weights.device());
  uniform.in_place(draws, 0, 1, generator);
  Tensor out = Tensor::empty(sizes, ir::i64, weights.device());
  kFindCategories.launch({ceil_div(out.numel(), kBlock)}, reshape(totals, {-1, weights.size(-1)}),
                         flatten(draws), flatten(out), count);
  return out;
}

Tensor draw_categories(const Tensor& self, int64_t count, bool replacement, Generator* generator) {
  if (self.dim() != 1 && self.dim() != 2) {
    fail("multinomial: the weights must have 1 or 2 dimensions, but have shape {}", self.sizes());
  }
  if (!is_float(self.dtype())) fail("multinomial takes floats, but got {}", self.dtype());
  if (count <= 0) fail("multinomial: num_samples must be above 0, but got {}", count);
  if (self.size(-1) == 0 || (!replacement && count > self.size(-1))) {
    fail("multinomial: cannot draw {} of {} categories with replacement={}", count, self.size(-1),
         replacement);
  }
  kCheckWeights(amin(self, {-1}), amax(self, {-1}));
  return replacement && count > 1 ? with_replacement(self, count, generator)
                                  : without_replacement(self, count, generator);
}

const Op<Tensor(const Tensor&, int64_t, bool, Generator*)> kMultinomial{
    "multinomial(Tensor self, int num_samples, bool replacement=False, *, "
    "Generator? generator=None) -> Tensor",
    {.kernel = draw_categories}};

}  // namespace
}  // namespace rushlight::ops
