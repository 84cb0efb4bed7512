// Scores by which sparse attention chooses its keys.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/serving/query_block.h"

namespace rushlight::serving {
namespace {

/// The result is [tokens, heads, blocks].
void score_blocks(List<Array> arrays, List<Tile> numbers, const Tile& size, QueryTiling tiling,
                  bool soft) {
  QueryBlock::run(arrays, numbers, tiling, [&](const QueryBlock& block) {
    const auto [start, stop] = block.share(size);
    for (const Tile begin : ir::steps(start, stop, size)) {
      const Tile end = ir::minimum(begin + size, stop);
      Var peak = ir::lowest({tiling.rows}, block.real());
      Var total = ir::zeros({tiling.rows}, block.real());
      for (const Tile first : ir::steps(begin, end, tiling.keys)) {
        const QueryBlock::Keys keys = block.keys_at(first, end);
        const Tile scores =
            ir::where(block.seen(keys), block.products(keys) * numbers[kScale], -ir::kInfinity);
        const Tile new_peak = ir::maximum(peak, ir::max(scores, 1));
        if (soft) {
          total = total * ir::exp(peak - ops::softmax_shift(new_peak)) +
                  ir::sum(ir::exp(scores - ops::softmax_shift(new_peak).unsqueeze(1)), 1);
        }
        peak = new_peak;
      }
      const Tile place = begin / size;
      ir::store(arrays[kOut].pointers({block.tokens, block.heads, place}),
                soft ? peak + ir::log(total) : peak, block.live & (place < arrays[kOut].size(2)));
    }
  });
}

/// The weights stand in the place of the sinks. The result is [tokens, key heads, positions].
void score_positions(List<Array> arrays, List<Tile> numbers, QueryTiling tiling) {
  QueryBlock::run(arrays, numbers, tiling, [&](const QueryBlock& block) {
    const Tile weights =
        ir::load(arrays[kSinks].pointers({block.tokens, block.heads}), block.live).to(block.real());
    const Array out = arrays[kOut]
                          .select(1, block.key_head)
                          .limited(0, ir::minimum(block.end, block.first_token + tiling.tokens));
    const auto [start, stop] = block.share(tiling.keys);
    for (const Tile first : ir::steps(start, stop, tiling.keys)) {
      const QueryBlock::Keys keys = block.keys_at(first, stop);
      const Tile terms = ir::maximum(block.products(keys), 0) * weights.unsqueeze(1);
      const Tile scores = ir::where(block.seen(keys), terms, -ir::kInfinity);
      out.store(
          {block.first_token, first},
          ir::sum(scores.reshape({tiling.rows / tiling.heads, tiling.heads, tiling.keys}), 1));
    }
  });
}

const Kernel kScoreBlocks{"score_blocks", score_blocks};
const Kernel kScorePositions{"score_positions", score_positions};

Tensor unseen(IntList sizes, const Tensor& query) {
  Tensor scores = Tensor::empty(sizes, compute_type(query.dtype()), query.device());
  ops::fill.in_place(scores, -ir::kInfinity);
  return scores;
}

int64_t room_for_keys(const BatchAttention& p) { return p.table.size(1) * p.keys.size(1); }

/// Scores of different keys are independent, so any program may take some.
ir::Grid grid_of(const QueryBlocks& blocks) {
  constexpr int64_t kFewestKeys = 256;
  const int64_t wanted = 8 * ops::parallelism(blocks.problem.query.device());
  const int64_t parts = std::min(wanted / std::max<int64_t>(blocks.programs, 1),
                                 room_for_keys(blocks.problem) / kFewestKeys);
  return {blocks.programs, std::max<int64_t>(parts, 1)};
}

Tensor run_block_scores(const Tensor& query, const Tensor& key_cache, const Tensor& block_table,
                        const Tensor& lengths, const Tensor& query_starts, int64_t block_size,
                        std::optional<double> scale, bool causal, bool logsumexp) {
  const BatchAttention problem{.op = "block_scores",
                               .query = query,
                               .keys = key_cache,
                               .values = key_cache,
                               .table = block_table,
                               .lengths = lengths,
                               .query_starts = query_starts,
                               .scale = scale,
                               .causal = causal};
  QueryBlocks blocks(problem);
  constexpr int64_t kLargestBlock = 1 << 20;
  if (block_size < 1 || block_size > kLargestBlock) {
    fail("block_scores: a block must have from 1 to {} positions, but has {}", kLargestBlock,
         block_size);
  }
  blocks.tiling.keys = static_cast<int16_t>(
      std::clamp<int64_t>(next_power_of_2(block_size), 16, blocks.tiling.keys));
  Tensor scores =
      unseen({query.size(0), query.size(1), ceil_div(room_for_keys(problem), block_size)}, query);
  kScoreBlocks.launch(grid_of(blocks), blocks.arrays(scores), blocks.numbers(),
                      Argument(block_size, i32), blocks.tiling, logsumexp);
  return scores;
}

const Op<decltype(run_block_scores)> kBlockScores{
    "serving_block_scores(Tensor query, Tensor key_cache, Tensor block_table, Tensor lengths, "
    "Tensor? query_starts=None, *, int block_size, float? scale=None, bool causal=True, "
    "bool logsumexp=False) -> Tensor",
    {.kernel = run_block_scores, .forms = kHidden}};

Tensor run_index_scores(const Tensor& query, const Tensor& key_cache, const Tensor& weights,
                        const Tensor& block_table, const Tensor& lengths,
                        const Tensor& query_starts, bool causal) {
  Checks("index_scores", {weights}).floats("weights", weights, {kAnySize, kAnySize});
  const BatchAttention problem{.op = "index_scores",
                               .query = query,
                               .keys = key_cache,
                               .values = key_cache,
                               .table = block_table,
                               .lengths = lengths,
                               .query_starts = query_starts,
                               .sinks = weights,
                               .causal = causal};
  const QueryBlocks blocks(problem, true);
  Tensor scores = unseen({query.size(0), key_cache.size(2), room_for_keys(problem)}, query);
  kScorePositions.launch(grid_of(blocks), blocks.arrays(scores), blocks.numbers(), blocks.tiling);
  return scores;
}

const Op<decltype(run_index_scores)> kIndexScores{
    "serving_index_scores(Tensor query, Tensor key_cache, Tensor weights, Tensor block_table, "
    "Tensor lengths, Tensor? query_starts=None, *, bool causal=True) -> Tensor",
    {.kernel = run_index_scores, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
