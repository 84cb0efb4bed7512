// Top-k and top-p without a sort. Both keep an element if those before it, in a stable descending
// order, weigh at most a budget: each weighs 1 for top-k, and its probability for top-p.
//
// Probabilities order as their bits do. Each round finds four more bits of the cut, the least value
// that is kept: of the candidates, which begin with the known bits, it weighs those at or above
// each of 15 pivots. Blocks without a candidate are not read again. On a GPU programs share a row,
// and the next launch adds up their parts in a fixed order, so results repeat exactly.

#include <algorithm>
#include <deque>

#include "rushlight/ops/determinism.h"
#include "rushlight/serving/arguments.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kDigitBits = 4;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kMostParts = 64;
constexpr int64_t kBlock = 512;
constexpr int64_t kShortestPart = 4 * kBlock;

/// The places of the kernels' arrays and numbers in their lists.
enum Input : uint8_t {
  kProbs,
  kLimits,    ///< [rows], or absent in favour of kLimit.
  kWeights,   ///< [rows, 2, parts, digits]: of the last two rounds.
  kPrefixes,  ///< [rows, 2]: the bits that were known before those rounds.
  kBudgets,   ///< [rows, 2]: what the candidates of those rounds could weigh.
  kPeaks,     ///< [rows, blocks]: the largest candidate of each, when it was last read.
  kMasses,    ///< [rows, parts]: the sum of what is above the cut.
  kCounts,    ///< [rows, 2, parts]: how many are above the cut, and how many at it.
};
enum Number : uint8_t { kLimit, kShare };

/// One program's part of a row.
class Part {
 public:
  Part(List<Array> arrays, List<Tile> numbers) : arrays_(arrays), numbers_(numbers) {
    // Each block is summed and branched on, which one warp does without barriers.
    kernel_options().warps = 1;
  }

  void weigh(const Tile& round) const {
    Var prefix = ir::zeros({}, key_type());
    Var allowed = budget();
    ir::when(round > 0, [&] { std::tie(prefix, allowed) = advance(round); });
    const Tile ceiling = prefix | (placed(kDigits, round) - 1);
    Tiles pivots;
    for (int64_t digit = 1; digit < kDigits; ++digit)
      pivots.push_back(prefix | placed(digit, round));
    std::deque<Var> sums(pivots.size(), ir::zeros({}, allowed.dtype()));
    for (const Tile first : steps()) {
      const Tile noted_peak = own(kPeaks).pointers({first / kBlock});
      ir::when(ir::load(noted_peak, round > 0, ceiling) >= pivots[0], [&] {
        const Tile x = load(first);
        const Tile candidates = ir::where(key(x) <= ceiling, key(x), 0);
        const Tile peak = ir::max(candidates);
        ir::store(noted_peak, peak);
        for (size_t i = 0; i < sums.size(); ++i) {
          // A sum need only be known to pass the budget.
          ir::when((peak >= pivots[i]) & (sums[i] <= allowed), [&] {
            const Tile above = candidates >= pivots[i];
            sums[i] += ir::sum(by_mass() ? ir::where(above, x, 0) : above.to(i32));
          });
        }
      });
    }
    const Array out = own(kWeights)[round & 1][part_];
    for (int64_t digit = 1; digit < kDigits; ++digit)
      ir::store(out.pointers({digit}), sums[digit - 1]);
  }

  void tally(const Tile& rounds) const {
    const Tile cut = advance(rounds).first;
    Var mass = ir::zeros({}, real());
    Var above = ir::zeros({}, i32);
    Var ties = ir::zeros({}, i32);
    Var least = ir::zeros({}, real());
    for (const Tile first : steps()) {
      const Tile x = load(first);
      mass += ir::sum(ir::where(key(x) > cut, x, 0));
      above += ir::sum((key(x) > cut).to(i32));
      ties += ir::sum((key(x) == cut).to(i32));
      least = ir::min_num(least, ir::reduce(x, 0, ir::Opcode::MinNum));
    }
    ir::store(own(kMasses).pointers({part_}), mass);
    ir::store(own(kCounts).pointers({0, part_}), above);
    ir::store(own(kCounts).pointers({1, part_}), ties);
    ir::check(least == 0, RuntimeError, "renormalize: row {} has a negative probability", {row_});
  }

  void write(const Array& out, const Tile& rounds) const {
    const Tile cut = ir::load(own(kPrefixes).pointers({rounds & 1}));
    const Tile value = cut.bitcast(real());
    const Tile mass = ir::sum(own(kMasses).load({0}, {kMostParts}));
    const Tile ties = own(kCounts)[1].load({0}, {kMostParts});
    const Tile room =
        by_mass() ? ir::floor((budget().to(ir::f64) - mass) / value)
                  : (budget() - ir::sum(own(kCounts)[0].load({0}, {kMostParts}))).to(ir::f64);
    const Tile kept = ir::min_num(ir::max_num(room, 0) + 1, ir::sum(ties).to(ir::f64)).to(i32);
    const Tile total = mass + kept.to(real()) * value;
    const auto store = [&](const Tile& first, const Tile& x, const Tile& keeps_tie) {
      const Tile keeps = (key(x) > cut) | ((key(x) == cut) & keeps_tie);
      out[row_].store({first}, ir::where(keeps, x / ir::where(total == 0, 1, total), 0));
    };

    // Of the elements at the cut the first are kept, so at most one part has to count them off.
    Var quota = kept - ir::sum(ir::where(ir::arange(kMostParts) < part_, ties, 0));
    ir::when((quota > 0) & (quota < ir::load(own(kCounts).pointers({1, part_}))) & (cut != 0),
             [&] {
               for (const Tile first : steps()) {
                 const Tile x = load(first);
                 const Tile tied = (key(x) == cut).to(i32);
                 store(first, x, ir::cumsum(tied) <= quota);
                 quota -= ir::sum(tied);
               }
             },
             [&] {
               for (const Tile first : steps()) store(first, load(first), quota > 0);
             });
  }

 private:
  Array own(Input input) const { return arrays_[input][row_]; }
  DType real() const { return arrays_[kMasses].dtype(); }
  DType key_type() const { return arrays_[kPrefixes].dtype(); }
  bool by_mass() const { return is_float(arrays_[kWeights].dtype()); }

  ir::Loop steps() const {
    const Tile start = ir::multiple_of(part_ * numbers_[kShare], kBlock);
    return ir::steps(start, ir::minimum(start + numbers_[kShare], own(kProbs).size(0)), kBlock);
  }
  Tile load(const Tile& first) const { return own(kProbs).load({first}, {kBlock}).to(real()); }
  Tile key(const Tile& x) const { return ir::abs(x).bitcast(key_type()); }

  Tile budget() const {
    Tile limit = numbers_[kLimit];
    if (is_given(arrays_[kLimits])) limit = ir::load(own(kLimits).base).to(limit.dtype());
    if (by_mass()) return ir::where(limit < 1, ir::maximum(limit, 0), ir::kInfinity);
    return (ir::minimum(ir::maximum(limit, 1), own(kProbs).size(0)) - 1).to(i32);
  }

  /// `digit`, moved to the bits that `round` finds.
  Tile placed(const ir::Operand& digit, const Tile& round) const {
    return digit.to(key_type()) << (8 * size_of(real()) - kDigitBits * (round + 1)).to(key_type());
  }

  /// The bits of the cut that are known after `rounds` rounds, and the budget less the weight of
  /// all that is above the candidates. Both are kept for the next round.
  std::pair<Tile, Tile> advance(const Tile& rounds) const {
    const Tile last = rounds - 1;
    const Tile weights = ir::sum(own(kWeights)[last & 1].load({0, 1}, {kMostParts, kDigits}), 0);
    const Tile known = ir::load(own(kPrefixes).pointers({last & 1}), last > 0);
    const Tile allowed = ir::load(own(kBudgets).pointers({last & 1}), last > 0, budget());
    const Tile prefix = known | placed(ir::sum((weights > allowed).to(i32)), last);
    const Tile left = allowed - ir::max(ir::where(weights > allowed, 0, weights));
    ir::store(own(kPrefixes).pointers({rounds & 1}), prefix, part_ == 0);
    ir::store(own(kBudgets).pointers({rounds & 1}), left, part_ == 0);
    return {prefix, left};
  }

  List<Array> arrays_;
  List<Tile> numbers_;
  Tile row_ = ir::program_id(0);
  Tile part_ = ir::program_id(1);
};

void weigh_part(List<Array> arrays, List<Tile> numbers, const Tile& round) {
  Part(arrays, numbers).weigh(round);
}

void tally_part(List<Array> arrays, List<Tile> numbers, const Tile& rounds) {
  Part(arrays, numbers).tally(rounds);
}

void write_part(const Array& out, List<Array> arrays, List<Tile> numbers, const Tile& rounds) {
  Part(arrays, numbers).write(out, rounds);
}

/// A program that has a whole row needs no launch between the steps, and finds the row in its
/// cache.
void do_row(const Array& out, List<Array> arrays, List<Tile> numbers, const Tile& rounds) {
  const Part row(arrays, numbers);
  for (const Tile round : ir::steps(rounds)) {
    row.weigh(round);
    ir::barrier();
  }
  row.tally(rounds);
  ir::barrier();
  row.write(out, rounds);
}

const Kernel kWholeRow{"renormalize_row", do_row};
const Kernel kWeigh{"weigh_pivots", weigh_part};
const Kernel kTally{"tally_cut", tally_part};
const Kernel kWrite{"renormalize", write_part};

/// How many leading bits can differ between two values of `dtype`, once they are widened.
int64_t key_bits(DType dtype) { return dtype == DType::Float16 ? 19 : 8 * size_of(dtype); }

Tensor renormalize(std::string_view op, const Tensor& probs, const Box& limit, bool by_mass) {
  const Tensor limits = limit.is_tensor() ? limit.tensor() : Tensor();
  const Checks checks(op, {probs, limits});
  checks.floats("probs", probs, {kAnySize, kAnySize});
  const int64_t rows = probs.size(0);
  const int64_t length = probs.size(1);
  checks.require(length <= 1 << 30, "a row of {} elements is too long", length);
  if (by_mass) {
    checks.floats("p", limits, {rows});
  } else {
    checks.indices("k", limits, {rows});
    if (limit.is_scalar() && (limit.scalar().is_float() || limit.scalar().is_complex()))
      fail<TypeError>("{}: 'k' must be an integer or a tensor", op);
  }
  const Device device = checks.device();
  Tensor out = Tensor::empty(probs.sizes(), probs.dtype(), device);
  if (out.numel() == 0) return out;

  const int64_t sharers = ops::must_be_deterministic ? 1 : rows;
  const int64_t wanted = checks.simt() ? ceil_div(24 * ops::parallelism(device), sharers) : 1;
  const int64_t share =
      std::max(round_up(ceil_div(length, std::min(wanted, kMostParts)), kBlock), kShortestPart);
  const int64_t parts = ceil_div(length, share);
  const DType real = compute_type(probs.dtype());
  const Tensor weights = Tensor::empty({rows, 2, parts, kDigits}, by_mass ? real : i32, device);
  const Tensor prefixes = Tensor::empty({rows, 2}, unsigned_type(size_of(real)), device);
  const Tensor budgets = Tensor::empty({rows, 2}, weights.dtype(), device);
  const Tensor peaks = Tensor::empty({rows, ceil_div(length, kBlock)}, prefixes.dtype(), device);
  const Tensor masses = Tensor::empty({rows, parts}, real, device);
  const Tensor counts = Tensor::empty({rows, 2, parts}, i32, device);
  const std::vector<Strided> arrays{probs,          loose(limits), weights,       loose(prefixes),
                                    loose(budgets), loose(peaks),  loose(masses), loose(counts)};
  const std::vector<Argument> numbers{
      Argument(limit.is_tensor() ? Scalar(0) : limit.scalar(), by_mass ? real : i64), share};

  const int64_t rounds = ceil_div(key_bits(probs.dtype()), kDigitBits);
  if (parts == 1) {
    kWholeRow.launch({rows}, out, arrays, numbers, rounds);
    return out;
  }
  for (int64_t round = 0; round < rounds; ++round)
    kWeigh.launch({rows, parts}, arrays, numbers, round);
  kTally.launch({rows, parts}, arrays, numbers, rounds);
  kWrite.launch({rows, parts}, out, arrays, numbers, rounds);
  return out;
}

Tensor run_top_k(const Tensor& probs, const Box& k) {
  return renormalize("top_k_renorm", probs, k, /*by_mass=*/false);
}

Tensor run_top_p(const Tensor& probs, const Box& p) {
  return renormalize("top_p_renorm", probs, p, /*by_mass=*/true);
}

const Op<decltype(run_top_k)> kTopK{"serving_top_k_renorm(Tensor probs, Operand k) -> Tensor",
                                    {.kernel = run_top_k, .forms = kHidden}};
const Op<decltype(run_top_p)> kTopP{"serving_top_p_renorm(Tensor probs, Operand p) -> Tensor",
                                    {.kernel = run_top_p, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
