#include <algorithm>

#include "rushlight/ops/attention/scores.h"

namespace rushlight::ops {
namespace {

using ir::Var;

/// How many multiplications make it worth waking another CPU thread.
constexpr int64_t kGrain = 65536;

Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& values) {
  if (weights.shape()[0] == 1) return sums + ir::sum(weights.transposed() * values, 0).unsqueeze(0);
  return ir::dot(weights.to(values.dtype()), values, sums);
}

/// One item is a block of queries of one head. It keeps a running softmax: whenever a block of keys
/// raises the peak score, what was summed before is scaled down to match.
void attend(const Array& query, const Array& key, const Array& value, const Array& mask,
            const Array& out, const Array& statistics, List<Tile> arguments,
            const Tile& per_program, AttentionTiling tiling) {
  Scores scores(arguments, key.size(2), mask, tiling);
  const Tile blocks = ir::ceil_div(query.size(2), tiling.queries);
  const auto attend_item = [&](const Tile& item) {
    // Under a causal mask the last queries have the most to do, so they start first.
    const Tile row = (blocks - 1 - item % blocks) * tiling.queries;
    const Tile head = item / blocks % query.size(1);
    const Tile batch = item / blocks / query.size(1);
    const Tile key_head = head / (query.size(1) / key.size(1));
    scores.select_head(batch, head);

    const Tile q = scores.load(query[batch][head], row, tiling.queries, tiling.depth);
    Var peak = ir::lowest({tiling.queries}, scores.real());
    Var total = ir::zeros({tiling.queries}, scores.real());
    Var sums = ir::zeros({tiling.queries, tiling.value_depth}, scores.real());
    const auto finite = [](const Tile& x) { return ir::where(x == -ir::kInfinity, 0, x); };
    for (const Tile first : scores.key_blocks(row)) {
      const Tile k = scores.load(key[batch][key_head], first, tiling.keys, tiling.depth);
      const Tile block = scores.masked(scores.products(q, k), row, first);
      // A NaN need not reach the peak, since it reaches the total.
      const Tile new_peak =
          ir::max_num(peak, ir::reduce(block, scores.key_axis(), ir::Opcode::MaxNum));
      const Tile shift = finite(new_peak);
      const Tile weights = scores.power(block - scores.per_query(shift));
      const Tile fade = scores.power(peak - shift);
      const Tile v = scores.load(value[batch][key_head], first, tiling.keys, tiling.value_depth);
      total = total * fade + ir::sum(weights, scores.key_axis());
      sums = add_weighted(sums * scores.per_query(fade), weights, v);
      peak = new_peak;
    }

    // A query that sees no key gives zeros.
    const Tile divisor = ir::where(total == 0, 1, total);
    out[batch][head].store({row, 0}, sums * scores.per_query(1 / divisor));
    if (!statistics.base.defined()) return;
    statistics[batch][head][0].store({row}, finite(peak));
    statistics[batch][head][1].store({row}, scores.logarithm(divisor));
  };

  const Tile first = ir::program_id(0) * per_program;
  if (tiling.simt) {
    attend_item(first);
    return;
  }
  const Tile end = ir::minimum(first + per_program, query.size(0) * query.size(1) * blocks);
  for (const Tile item : ir::steps(first, end, 1)) attend_item(item);
}

const Kernel kAttend{"attention", attend};

AttentionTiling choose_tiling(const Attention& attention) {
  const bool simt = chip(attention.query.device()).simt;
  if (attention.query.size(2) == 1) {
    return fit_tiling(attention, {.queries = 1, .keys = simt ? 128 : 32, .simt = simt});
  }
  if (simt) {
    // Two small blocks on a multiprocessor take turns on its tensor cores.
    const int32_t queries = is_narrow_float(attention.query.dtype()) ? 64 : 128;
    return fit_tiling(attention, {.queries = queries, .keys = 64, .simt = true, .warps = 8});
  }
  return fit_tiling(attention, {.queries = 64, .keys = 64});
}

}  // namespace

Tensors flash_attention(const Attention& attention, bool keep_statistics) {
  const Tensor& query = attention.query;
  const IntList sizes = query.sizes();
  Tensors results{empty_heads_like(query, attention.value.size(3), query.dtype()), Tensor()};
  if (keep_statistics) {
    results[1] = Tensor::empty({sizes[0], sizes[1], 2, sizes[2]}, compute_type(query.dtype()),
                               query.device());
  }
  const AttentionTiling tiling = choose_tiling(attention);
  const int64_t items = sizes[0] * sizes[1] * ceil_div(sizes[2], tiling.queries);
  const int64_t work = std::min<int64_t>(sizes[2], tiling.queries) * attention.key.size(2) *
                       (tiling.depth + tiling.value_depth);
  const int64_t per_program = tiling.simt ? 1 : ceil_div(kGrain, std::max<int64_t>(work, 1));
  kAttend.launch({ceil_div(items, per_program)}, query, attention.key, attention.value,
                 expanded_mask(attention), results[0], results[1], score_arguments(attention),
                 per_program, tiling);
  return results;
}

}  // namespace rushlight::ops
