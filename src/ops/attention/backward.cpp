// With weights P, the gradient of the scores is P (dO V' - delta), where delta is each query's dot
// product of its output and that output's gradient. Both kernels work P out again from the
// statistics, and neither needs atomics, so results repeat exactly.

#include "rushlight/ops/attention/scores.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/pointwise/arithmetic.h"

namespace rushlight::ops {
namespace {

using ir::Var;

constexpr int64_t kDeltaRows = 32;

void output_deltas(const Array& grad, const Array& output, const Array& deltas, int32_t depth) {
  const Tile blocks = ir::ceil_div(output.size(2), kDeltaRows);
  const Tile item = ir::program_id(0).to(ir::i64);
  const Tile row = item % blocks * kDeltaRows;
  const Tile head = item / blocks % output.size(1);
  const Tile batch = item / blocks / output.size(1);
  const auto load = [&](const Array& array) {
    return array[batch][head].load({row, 0}, {kDeltaRows, depth}).to(deltas.dtype());
  };
  deltas[batch][head].store({row}, ir::sum(load(grad) * load(output), 1));
}

/// The arrays that both kernels read.
enum Input : uint8_t { kQuery, kKey, kValue, kMask, kGrad, kStatistics, kDeltas, kSeed };

/// A block of queries of one head, with the gradient of their output.
class QueryBlock {
 public:
  QueryBlock(List<Array> inputs, const Scores& scores, const DropoutMask& dropout,
             const Tile& batch, const Tile& head, const Tile& row, AttentionTiling tiling)
      : q(scores.load(inputs[kQuery][batch][head], row, tiling.queries, tiling.depth)),
        grad(scores.load(inputs[kGrad][batch][head], row, tiling.queries, tiling.value_depth)),
        scores_(scores),
        dropout_(dropout),
        batch_(batch),
        head_(head),
        row_(row),
        statistics_(inputs[kStatistics][batch][head]),
        deltas_(inputs[kDeltas][batch][head]) {}

  /// The weights that these queries give to a block of keys, and the gradient of their scores.
  std::pair<Tile, Tile> meet(const Tile& k, const Tile& v, const Tile& key) const {
    const Tile products = scores_.products(q, k);
    // Tensor cores work on this product while the first is turned into weights.
    const Tile for_weights = scores_.products(grad, v);
    const Tile block = scores_.masked(products, row_, key);
    const Tile weights = scores_.weights(block, levels_.empty() ? load_levels() : levels_);
    const Tile delta = delta_.defined() ? delta_ : load_delta();
    const auto slopes = [&](const Tile& upstream) {
      return (weights * (upstream - scores_.per_query(delta))).to(q.dtype());
    };
    if (!dropout_.is_active()) return {weights.to(q.dtype()), slopes(for_weights)};
    const Tile kept = dropout_.kept(batch_, head_, row_, key, {q.shape()[0], k.shape()[0]});
    const Tile factors = ir::where(scores_.queries_first(kept), dropout_.scale(), 0);
    return {(weights * factors).to(q.dtype()), slopes(for_weights * factors)};
  }

  /// For a block that meets many keys. Otherwise these are loaded late, to spare registers.
  void hold_statistics() {
    levels_ = load_levels();
    delta_ = load_delta();
  }

  Tile q;
  Tile grad;

 private:
  Tiles load_levels() const { return scores_.load_levels(statistics_, row_); }
  Tile load_delta() const { return deltas_.load({row_}, {q.shape()[0]}); }

  const Scores& scores_;
  const DropoutMask& dropout_;
  Tile batch_;
  Tile head_;
  Tile row_;
  Array statistics_;
  Array deltas_;
  Tiles levels_;
  Tile delta_;
};

/// A program takes one block of keys. If it is to add to `query_sums` as well, it takes all those
/// of its head in turn, so that no other program writes there. If `chained`, those sums are formed
/// as in `query_gradients`, and are left to be scaled.
void key_gradients(List<Array> inputs, const Array& query_sums, const Array& key_grad,
                   const Array& value_grad, List<Tile> arguments, const Tile& together,
                   AttentionTiling tiling, bool chained) {
  const Array& key = inputs[kKey];
  Scores scores(arguments, key.size(2), inputs[kMask], tiling);
  const DropoutMask dropout(inputs[kSeed], arguments.drop_front(2));
  const Tile group = (inputs[kQuery].size(1).to(ir::u32) / key.size(1).to(ir::u32)).to(ir::i32);
  const auto run = [&](const Tile& batch, const Tile& key_head, const Tile& first) {
    const Tile k = scores.load(key[batch][key_head], first, tiling.keys, tiling.depth);
    const Tile v =
        scores.load(inputs[kValue][batch][key_head], first, tiling.keys, tiling.value_depth);
    Var for_keys = ir::zeros(k.shape(), scores.real());
    Var for_values = ir::zeros(v.shape(), scores.real());
    for (const Tile head :
         ir::steps(key_head.to(ir::i32) * group, (key_head.to(ir::i32) + 1) * group, 1)) {
      scores.select_head(batch, head);
      for (const Tile row : scores.query_blocks(first, inputs[kQuery].size(2))) {
        const QueryBlock queries(inputs, scores, dropout, batch, head, row, tiling);
        const auto [weights, slopes] = queries.meet(k, v, first);
        for_values = ir::dot(scores.keys_first(weights), queries.grad, for_values);
        for_keys = ir::dot(scores.keys_first(slopes), queries.q, for_keys);
        if (!query_sums.base.defined()) continue;
        const Array sums = query_sums[batch][head];
        const Shape shape = queries.q.shape();
        if (chained) {
          sums.store({row, 0},
                     ir::dot(scores.queries_first(slopes), k, sums.load({row, 0}, shape)));
          continue;
        }
        const Tile more = ir::dot(scores.queries_first(slopes), k, ir::zeros(shape, scores.real()));
        sums.store({row, 0}, ir::fma(more, scores.scale(), sums.load({row, 0}, shape)));
      }
    }
    key_grad[batch][key_head].store({first, 0}, for_keys * scores.scale());
    value_grad[batch][key_head].store({first, 0}, for_values);
  };

  if (query_sums.base.defined()) {
    const Tile item = ir::program_id(0).to(ir::i64);
    for (const Tile first : ir::steps(key.size(2), tiling.keys))
      run(item / key.size(1), item % key.size(1), first);
    return;
  }
  each_item(key.size(0), key.size(1), ir::ceil_div(key.size(2), tiling.keys), together, tiling,
            [&](const Tile& batch, const Tile& head, const Tile& block) {
              run(batch, head, block.to(ir::i64) * tiling.keys);
            });
}

void query_gradients(List<Array> inputs, const Array& query_grad, List<Tile> arguments,
                     const Tile& together, AttentionTiling tiling) {
  const Array& query = inputs[kQuery];
  Scores scores(arguments, inputs[kKey].size(2), inputs[kMask], tiling);
  const DropoutMask dropout(inputs[kSeed], arguments.drop_front(2));
  const Tile blocks = ir::ceil_div(query.size(2), tiling.queries).to(ir::u32);
  const Tile group = query.size(1).to(ir::u32) / inputs[kKey].size(1).to(ir::u32);
  const auto run = [&](const Tile& batch, const Tile& head, const Tile& block) {
    const Tile row = (blocks - 1 - block).to(ir::i64) * tiling.queries;
    const Tile key_head = head / group;
    scores.select_head(batch, head);

    QueryBlock queries(inputs, scores, dropout, batch, head, row, tiling);
    queries.hold_statistics();
    Var sums = ir::zeros(queries.q.shape(), scores.real());
    for (const Tile first : scores.key_blocks(row)) {
      const Tile k = scores.load(inputs[kKey][batch][key_head], first, tiling.keys, tiling.depth);
      const Tile v =
          scores.load(inputs[kValue][batch][key_head], first, tiling.keys, tiling.value_depth);
      sums = ir::dot(scores.queries_first(queries.meet(k, v, first).second), k, sums);
    }
    query_grad[batch][head].store({row, 0}, sums * scores.scale());
  };
  each_item(query.size(0), query.size(1), blocks, together, tiling, run);
}

const Kernel kOutputDeltas{"attention_deltas", output_deltas};
const Kernel kKeyGradients{"attention_key_gradients", key_gradients};
const Kernel kQueryGradients{"attention_query_gradients", query_gradients};

/// For the kernel that takes blocks of keys, or for the other.
AttentionTiling choose_tiling(const Attention& attention, bool of_keys) {
  const Device device = attention.query.device();
  if (!chip(device).simt) return fit_tiling(attention, {.queries = 64, .keys = 64});
  AttentionTiling tiling{.queries = 64, .keys = 64, .flipped = of_keys, .simt = true};
  const IntList sizes = (of_keys ? attention.key : attention.query).sizes();
  if (suits_large_blocks(attention) && sizes[2] > 64 &&
      sizes[0] * sizes[1] * ceil_div(sizes[2], 128) >= parallelism(device)) {
    // A mask takes shared memory, and dropout takes registers.
    const bool dropping = attention.seed.defined();
    if (of_keys) {
      tiling.keys = 128;
      if (dropping && sizes[3] > 64) tiling.queries = 32;
    } else {
      tiling.queries = 128;
      if (!dropping && !attention.mask.defined()) tiling.keys = 128;
    }
    tiling.warps = 8;
    tiling.stages = of_keys ? 3 : 2;
    tiling.persistent = true;
  }
  return fit_tiling(attention, tiling);
}

}  // namespace

Tensors flash_attention_backward(const Attention& attention, const Tensor& grad,
                                 const Tensor& output, const Tensor& statistics) {
  const Tensor& query = attention.query;
  const Tensor& key = attention.key;
  const Device device = query.device();
  const bool simt = chip(device).simt;
  const AttentionTiling for_keys = choose_tiling(attention, true);
  const int64_t heads = query.size(0) * query.size(1);
  const int64_t key_heads = key.size(0) * key.size(1);
  const Tensor key_grad = empty_heads_like(key, key.size(3), key.dtype());
  const Tensor value_grad = empty_heads_like(attention.value, attention.value.size(3), key.dtype());
  if (query.numel() == 0 && key_grad.numel() == 0 && value_grad.numel() == 0)
    return {empty_heads_like(query, query.size(3), query.dtype()), key_grad, value_grad};

  const Tensor rows_of_grad = grad.stride(3) == 1 ? grad : contiguous(grad);
  const Tensor deltas = Tensor::empty(query.sizes().first(3), statistics.dtype(), device);
  Tensors copies;
  kOutputDeltas.launch({heads * ceil_div(query.size(2), kDeltaRows)},
                       uniform_rows(rows_of_grad, copies), uniform_rows(output, copies), deltas,
                       for_keys.value_depth);

  const Strided inputs[] = {query,        key,        attention.value, expanded_mask(attention),
                            rows_of_grad, statistics, deltas,          attention.seed};
  const List<Strided> input_list(inputs, std::size(inputs));
  const SmallVector<Argument, 4> arguments = score_arguments(attention);

  // One pass does five products for each block where two do seven, but shares out only whole heads.
  if (!simt && 7 * key_heads >= 5 * round_up(key_heads, parallelism(device))) {
    const Tensor sums = empty_heads_like(query, query.size(3), statistics.dtype());
    fill.in_place(sums, 0);
    const bool chained = must_be_deterministic;
    kKeyGradients.launch({key_heads}, input_list, sums, key_grad, value_grad, arguments, 1,
                         for_keys, chained);
    if (chained) mul.in_place(sums, attention.scale);
    return {to_dtype(sums, query.dtype()), key_grad, value_grad};
  }
  const ItemShares of_keys(key_heads * ceil_div(key.size(2), for_keys.keys), attention.causal,
                           for_keys, device);
  kKeyGradients.launch({of_keys.programs}, input_list, Tensor(), key_grad, value_grad, arguments,
                       of_keys.together, for_keys, false);
  const AttentionTiling for_queries = choose_tiling(attention, false);
  const Tensor query_grad = empty_heads_like(query, query.size(3), query.dtype());
  const ItemShares of_queries(heads * ceil_div(query.size(2), for_queries.queries),
                              attention.causal, for_queries, device);
  kQueryGradients.launch({of_queries.programs}, input_list, query_grad, arguments,
                         of_queries.together, for_queries);
  return {query_grad, key_grad, value_grad};
}

}  // namespace rushlight::ops
