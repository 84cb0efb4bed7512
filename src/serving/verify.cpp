// Walks a tree of draft tokens from its root, for as long as the target model accepts a child.
// When sampling, two more kernels then draw the token that follows the last node.

#include "rushlight/serving/arguments.h"

namespace rushlight::serving {
namespace {

/// The places of the walk's arrays in their list.
enum Input : uint8_t {
  kTokens,
  kPath,
  kCounts,
  kCandidates,
  kFirstChild,
  kNextSibling,
  kPlaces,
  kTarget,
  kDraft,
  kCoins,
  kRejections,
  kEnds,
};

/// The columns of `ends`, which says where a sampled walk stopped. The tokens of the children that
/// were rejected there come last.
enum End : uint8_t { kNode, kPlace, kRejectedCount, kRejected };

class Walk {
 public:
  Walk(List<Array> arrays, List<Tile> thresholds) : arrays_(arrays), thresholds_(thresholds) {}

  void run() {
    const Tile nodes = own(kCandidates).size(0);
    const Array path = own(kPath);
    Var place = place_of(node_);
    Var child = link(kFirstChild, node_);
    Var count = ir::zeros({}, i64);
    // A sound tree leads to each node at most once, which bounds the walk.
    Var visits = ir::full({}, 1, i64);
    ir::store(path.base, place);
    const auto visit = [&] {
      const Tile token = index_at(own(kCandidates), child);
      ir::when(
          is_sampling() ? toss(token) : (token == choice_at(place)) & (token >= 0),
          [&] {
            ir::store(arrays_[kTokens].pointers({place}), token, place >= 0);
            node_ = child;
            place = place_of(child);
            count += 1;
            ir::store(path.pointers({count}), place);
            child = link(kFirstChild, child);
            rejected_ = 0;
            mass_ = 0;
          },
          [&] { child = link(kNextSibling, child); });
      visits += 1;
    };
    const auto goes_on = [&] { return (child >= 0) & (count + 1 < path.size(0)); };
    ir::repeat_while([&] { return goes_on() & (visits < nodes); }, visit);
    ir::check(~goes_on(), IndexError, "verify: the links of sequence {} form a cycle", {sequence_});

    for (const Tile rest : ir::steps(count + 1, path.size(0), 1))
      ir::store(path.pointers({rest}), -1);
    ir::store(own(kCounts).base, count);
    if (is_sampling()) {
      ir::store(own(kEnds).pointers({+kNode}), node_);
      ir::store(own(kEnds).pointers({+kPlace}), place);
      ir::store(own(kEnds).pointers({+kRejectedCount}), rejected_);
    } else {
      ir::store(arrays_[kTokens].pointers({place}), choice_at(place), place >= 0);
    }
  }

 private:
  bool is_sampling() const { return is_given(arrays_[kCoins]); }
  Array own(Input input) const { return arrays_[input][sequence_]; }

  /// Without links the nodes form a chain. A bad link ends the walk.
  Tile link(Input kind, const Tile& node) const {
    const Tile nodes = own(kCandidates).size(0);
    if (!is_given(arrays_[kind]))
      return ir::where((node + 1 < nodes) & (kind == kFirstChild), node + 1, -1);
    const Tile next = index_at(own(kind), node);
    return ir::where(
        checked_index(next, nodes, next != -1, "verify: node {} is not one of the tree's {}"), next,
        -1);
  }

  /// Where a node's token goes, or -1 if that is out of range.
  Tile place_of(const Tile& node) const {
    const Array& candidates = arrays_[kCandidates];
    const Tile place = is_given(arrays_[kPlaces]) ? index_at(own(kPlaces), node)
                                                  : sequence_ * candidates.size(1) + node;
    Tile room = arrays_[kTokens].size(0);
    if (!is_sampling()) room = ir::minimum(room, candidates.size(0) * candidates.size(1));
    return ir::where(checked_index(place, room, true, "verify: place {} is not one of {}"), place,
                     -1);
  }

  Tile choice_at(const Tile& place) const {
    const Array& target = arrays_[kTarget];
    return ir::load(target.pointers({place / target.size(1), place % target.size(1)}), place >= 0,
                    -1)
        .to(i64);
  }

  /// Whether the coin of the current node accepts a child's token. If not, that is noted.
  Tile toss(const Tile& token) {
    const Tile known = checked_index(token, arrays_[kTarget].size(2), token != -1,
                                     "verify: token {} is not one of the vocabulary's {}");
    const auto probability = [&](Input input) {
      return ir::load(own(input).pointers({node_, token}), known).to(mass_.dtype());
    };
    const Tile target = probability(kTarget);
    const Tile coin = ir::load(own(kCoins).pointers({node_})).to(mass_.dtype());
    mass_ += target;
    const Tile passes = is_given(arrays_[kDraft])
                            ? coin * probability(kDraft) < target
                            : (coin <= mass_ / thresholds_[1]) | (target >= thresholds_[0]);
    const Tile fails = known & ~passes;
    ir::store(own(kEnds).pointers({rejected_ + +kRejected}), token, fails);
    if (is_given(arrays_[kRejections]))
      ir::store(own(kRejections).pointers({node_, token}), target, fails);
    rejected_ += fails.to(i64);
    return known & passes;
  }

  List<Array> arrays_;
  List<Tile> thresholds_;
  Tile sequence_ = ir::program_id(0).to(i64);
  Var node_ = ir::zeros({}, i64);
  /// The children of `node_` that were rejected: their number, and the target's probability of all.
  Var rejected_ = ir::zeros({}, i64);
  Var mass_ = ir::zeros({}, thresholds_[0].dtype());
};

void walk_tree(List<Array> arrays, List<Tile> thresholds) {
  kernel_options().warps = 1;
  Walk(arrays, thresholds).run();
}

constexpr int64_t kTokenBlock = 1024;
constexpr int64_t kSumBlock = 256;

/// A block of the distribution that the last token is drawn from, not normalised.
Tile residual(const Array& target, const Array& draft, const Array& ends, const Tile& first) {
  const Tile sequence = ir::program_id(0);
  const Array end = ends[sequence];
  const Tile node = index_at(end, +kNode);
  const Tile rejected = index_at(end, +kRejectedCount);
  Var weights =
      target[sequence][node].load({first}, {kTokenBlock}).to(compute_type(target.dtype()));
  if (is_given(draft)) {
    const Array row = draft[sequence][node];
    weights -= row.limited(0, ir::where(rejected > 0, row.size(0), 0))
                   .load({first}, {kTokenBlock})
                   .to(weights.dtype());
  } else {
    for (const Tile i : ir::steps(rejected)) {
      const Tile within = (index_at(end, i + +kRejected) - first).to(i32);
      weights = ir::where(ir::arange(kTokenBlock) == within, 0, weights);
    }
  }
  return ir::where(weights > 0, weights, 0);
}

void sum_blocks(const Array& sums, const Array& target, const Array& draft, const Array& ends) {
  const Tile block = ir::program_id(1);
  ir::store(sums.pointers({ir::program_id(0), block}),
            ir::sum(residual(target, draft, ends, block.to(i64) * kTokenBlock)));
}

/// Lays `weights` end to end, and gives the last positive one that starts at or before `goal`, and
/// its start. So rounding never picks a weight of zero. Both are -1 if there is none.
std::pair<Tile, Tile> find_span(const Tile& weights, const Tile& goal) {
  const Tile starts = ir::cumsum(weights) - weights;
  const Tile reached = (weights > 0) & (starts <= goal);
  return {ir::max(ir::where(reached, ir::arange(weights.shape()[0]), -1)),
          ir::max(ir::where(reached, starts, -1))};
}

void draw_token(const Array& tokens, const Array& sums, const Array& coins, const Array& target,
                const Array& draft, const Array& ends) {
  const Tile sequence = ir::program_id(0);
  const Array own = sums[sequence];
  const Tile zero = ir::zeros({}, sums.dtype());
  Var total = zero;
  for (const Tile first : ir::steps(own.size(0), kSumBlock))
    total += ir::sum(own.load({first}, {kSumBlock}));

  Var goal = ir::max_num(ir::load(coins.pointers({sequence})).to(sums.dtype()) * total, 0);
  Var block = ir::zeros({}, i64);
  Var goal_in_block = zero;
  for (const Tile first : ir::steps(own.size(0), kSumBlock)) {
    const Tile weights = own.load({first}, {kSumBlock});
    const auto [found, start] = find_span(weights, goal);
    block = ir::where(found >= 0, first + found, block);
    goal_in_block = ir::where(found >= 0, ir::max_num(goal - start, 0), goal_in_block);
    goal -= ir::sum(weights);
  }
  const Tile first = block * kTokenBlock;
  const Tile found = find_span(residual(target, draft, ends, first), goal_in_block).first;
  const Tile place = index_at(ends[sequence], +kPlace);
  ir::store(tokens.pointers({place}), ir::where(found >= 0, first + found, target.size(2) - 1),
            place >= 0);
}

const Kernel kWalk{"walk_tree", walk_tree};
const Kernel kSumBlocks{"sum_residuals", sum_blocks};
const Kernel kDraw{"draw_token", draw_token};

/// What both ops take. All but the first may be undefined.
struct Tree {
  Tensor candidates;
  Tensor first_child;
  Tensor next_sibling;
  Tensor places;
  Tensor tokens;
  Tensor path;
  Tensor counts;
};

/// Checks the tree, and makes the results that were not given.
void prepare(const Checks& checks, Tree& tree) {
  checks.indices("candidates", tree.candidates, {kAnySize, kAnySize});
  const IntList sizes = tree.candidates.sizes();
  checks.require(sizes[1] > 0, "a tree needs a root, but 'candidates' has shape {}", sizes);
  checks.indices("first_child", tree.first_child, sizes);
  checks.indices("next_sibling", tree.next_sibling, sizes);
  checks.require(tree.first_child.defined() == tree.next_sibling.defined(),
                 "give both of 'first_child' and 'next_sibling', or neither");
  checks.indices("places", tree.places, sizes);
  checks.indices("tokens", tree.tokens, {kAnySize});
  checks.indices("path", tree.path, {sizes[0], kAnySize});
  checks.require(!tree.path.defined() || tree.path.size(1) > 0, "'path' needs room for the root");
  checks.indices("counts", tree.counts, {sizes[0]});
  if (!tree.tokens.defined()) {
    tree.tokens = Tensor::empty({product(sizes)}, i64, checks.device());
    ops::fill.in_place(tree.tokens, -1);
  }
  if (!tree.path.defined()) tree.path = Tensor::empty(sizes, i64, checks.device());
  if (!tree.counts.defined()) tree.counts = Tensor::empty({sizes[0]}, i64, checks.device());
}

/// `rest` has the arrays from `kTarget` on.
void walk(const Tree& tree, Writes& writes, TensorList rest, List<Argument> thresholds) {
  std::vector<Strided> arrays;
  arrays.reserve(kEnds + 1);
  for (const Tensor& output : {tree.tokens, tree.path, tree.counts})
    arrays.push_back(loose(output));
  for (const Tensor& input : {tree.candidates, tree.first_child, tree.next_sibling, tree.places})
    arrays.push_back(loose(writes.apart(input)));
  for (const Tensor& tensor : rest) arrays.push_back(loose(tensor));
  arrays.resize(kEnds + 1, Tensor());
  kWalk.launch({tree.candidates.size(0)}, arrays, thresholds);
}

Tensors run_greedy(const Tensor& candidates, const Tensor& target, const Tensor& first_child,
                   const Tensor& next_sibling, const Tensor& places, const Tensor& tokens,
                   const Tensor& path, const Tensor& counts) {
  const Checks checks("verify_greedy", {candidates, target, first_child, next_sibling, places,
                                        tokens, path, counts});
  Tree tree{candidates, first_child, next_sibling, places, tokens, path, counts};
  prepare(checks, tree);
  checks.indices("target", target, candidates.sizes());
  Writes writes("verify_greedy", {tokens, path, counts});
  walk(tree, writes, {writes.apart(target)}, {Argument(0, ir::f32)});
  return {tree.tokens, tree.path, tree.counts};
}

const Op<decltype(run_greedy)> kGreedy{
    "serving_verify_greedy(Tensor candidates, Tensor target, Tensor? first_child=None, "
    "Tensor? next_sibling=None, *, Tensor? places=None, Tensor? tokens=None, Tensor? path=None, "
    "Tensor? counts=None) -> (Tensor, Tensor, Tensor)",
    {.kernel = run_greedy, .forms = kHidden}};

Tensors run_sampled(const Tensor& candidates, const Tensor& target, const Tensor& coins,
                    const Tensor& last_coins, const Tensor& first_child, const Tensor& next_sibling,
                    const Tensor& draft, double single_threshold, double sum_threshold,
                    const Tensor& places, const Tensor& tokens, const Tensor& path,
                    const Tensor& counts, const Tensor& rejections) {
  const Checks checks("verify_sampled",
                      {candidates, target, coins, last_coins, first_child, next_sibling, draft,
                       places, tokens, path, counts, rejections});
  Tree tree{candidates, first_child, next_sibling, places, tokens, path, counts};
  prepare(checks, tree);
  const int64_t batch = candidates.size(0);
  const int64_t nodes = candidates.size(1);
  checks.floats("target", target, {batch, nodes, kAnySize});
  const int64_t blocks = ceil_div(target.size(2), kTokenBlock);
  checks.require(blocks > 0 && blocks <= 65535, "cannot sample from a vocabulary of {} tokens",
                 target.size(2));
  checks.floats("coins", coins, {batch, nodes});
  checks.floats("last_coins", last_coins, {batch});
  checks.floats("draft", draft, {batch, kAnySize, target.size(2)});
  checks.floats("rejections", rejections, target.sizes());
  if (draft.defined()) {
    checks.require(draft.size(1) >= nodes - 1, "'draft' needs {} rows a sequence, but has {}",
                   nodes - 1, draft.size(1));
    checks.require(!first_child.defined() && single_threshold == 1 && sum_threshold == 1,
                   "with 'draft' the nodes form a chain, which has no links and no thresholds");
  }
  for (const double threshold : {single_threshold, sum_threshold}) {
    if (!(threshold >= 0 && threshold <= 1))
      fail<ValueError>("verify_sampled: a threshold must be from 0 to 1, but is {}", threshold);
  }

  Writes writes("verify_sampled", {tokens, path, counts, rejections});
  const Tensor own_target = writes.apart(target);
  const Tensor own_draft = writes.apart(draft);
  const Tensor own_coins = writes.apart(coins);
  const Tensor own_last_coins = writes.apart(last_coins);
  const DType real = compute_type(target.dtype());
  const Tensor ends = Tensor::empty({batch, kRejected + nodes}, i64, checks.device());
  const Tensor sums = Tensor::empty({batch, blocks}, real, checks.device());
  // A sum of 0 over a threshold of 0 must not be NaN.
  constexpr double kLeastThreshold = 1e-9;
  walk(
      tree, writes, {own_target, own_draft, own_coins, rejections, ends},
      {Argument(single_threshold, real), Argument(std::max(sum_threshold, kLeastThreshold), real)});
  kSumBlocks.launch({batch, blocks}, loose(sums), own_target, own_draft, loose(ends));
  kDraw.launch({batch}, loose(tree.tokens), loose(sums), loose(own_last_coins), own_target,
               own_draft, loose(ends));
  return {tree.tokens, tree.path, tree.counts};
}

const Op<decltype(run_sampled)> kSampled{
    "serving_verify_sampled(Tensor candidates, Tensor target, Tensor coins, Tensor last_coins, "
    "Tensor? first_child=None, Tensor? next_sibling=None, *, Tensor? draft=None, "
    "float single_threshold=1, float sum_threshold=1, Tensor? places=None, Tensor? tokens=None, "
    "Tensor? path=None, Tensor? counts=None, Tensor? rejections=None) -> (Tensor, Tensor, Tensor)",
    {.kernel = run_sampled, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
