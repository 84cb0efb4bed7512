#include <algorithm>

#include "rushlight/ops/attention/scores.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/ops/own_steps.h"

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
///
/// With a `chunk`, the programs along y each take that many of the keys, and `out` and `statistics`
/// have a batch for each of them.
void attend(const Array& query, const Array& key, const Array& value, const Array& mask,
            const Array& seed, const Array& out, const Array& statistics, List<Tile> arguments,
            const Tile& per_program, List<Tile> chunk, AttentionTiling tiling) {
  Scores scores(arguments, key.size(2), mask, tiling);
  const DropoutMask dropout(seed, arguments.drop_front(2));
  const Tile blocks = ir::ceil_div(query.size(2), tiling.queries);
  const auto attend_item = [&](const Tile& batch, const Tile& head, const Tile& block) {
    // Under a causal mask the last queries have the most to do, so they start first.
    const Tile row = (blocks.to(block.dtype()) - 1 - block).to(ir::i64) * tiling.queries;
    const Tile key_head = head / (query.size(1).to(head.dtype()) / key.size(1).to(head.dtype()));
    scores.select_head(batch, head);
    Tile start = ir::zeros({}, ir::i64);
    Tile stop = scores.end_of_keys(row);
    Tile result = batch;
    if (!chunk.empty()) {
      start = ir::multiple_of(ir::program_id(1) * chunk[0], tiling.keys);
      stop = ir::minimum(stop, start + chunk[0]);
      result = batch.to(ir::i64) * ir::num_programs(1) + ir::program_id(1);
    }

    const Tile q = scores.load(query[batch][head], row, tiling.queries, tiling.depth);
    Var peak = ir::lowest({tiling.queries}, scores.real());
    Var total = ir::zeros({tiling.queries}, scores.real());
    Var sums = ir::zeros({tiling.queries, tiling.value_depth}, scores.real());
    const auto products_at = [&](const Tile& first) {
      return scores.products(q,
                             scores.load(key[batch][key_head], first, tiling.keys, tiling.depth));
    };
    const auto values_at = [&](const Tile& first) {
      return scores.load(value[batch][key_head], first, tiling.keys, tiling.value_depth);
    };
    // Gives the weights of a block of keys.
    const auto weigh = [&](const Tile& products, const Tile& first) {
      const Tile masked = scores.masked(products, row, first);
      // A NaN need not reach the peak, since it reaches the total.
      const Tile new_peak =
          ir::max_num(peak, ir::reduce(masked, scores.key_axis(), ir::Opcode::MaxNum));
      const Tile shift = softmax_shift(new_peak);
      Tile weights = scores.power(scores.scaled_late(masked - scores.per_query(shift)));
      const Tile fade = scores.power(scores.scaled_late(peak - shift));
      total = total * fade + ir::sum(weights, scores.key_axis());
      peak = new_peak;
      if (dropout.is_active())
        weights = ir::where(dropout.kept(batch, head, row, first, weights.shape()), weights, 0);
      return std::pair(weights, scores.per_query(fade));
    };
    if (tiling.staggered) {
      Var weights = weigh(products_at(start), start).first.to(query.dtype());
      for (const Tile first : ir::steps(start + tiling.keys, stop, tiling.keys)) {
        const Tile products = products_at(first);
        const Tile added = ir::dot(weights, values_at(first - tiling.keys), sums);
        const auto [next, fade] = weigh(products, first);
        sums = added * fade;
        weights = next.to(query.dtype());
      }
      sums = ir::dot(weights, values_at(ir::maximum((stop - 1) & -tiling.keys, start)), sums);
    } else {
      for (const Tile first : ir::steps(start, stop, tiling.keys)) {
        const auto [weights, fade] = weigh(products_at(first), first);
        sums = add_weighted(sums * fade, weights, values_at(first));
      }
    }

    // A query that sees no key gives zeros.
    const Tile divisor = ir::where(total == 0, 1, total);
    out[result][head].store(
        {row, 0},
        sums * scores.per_query(dropout.is_active() ? dropout.scale() / divisor : 1 / divisor));
    if (!statistics.base.defined()) return;
    statistics[result][head][0].store(
        {row}, scores.scaled_late(chunk.empty() ? softmax_shift(peak) : peak));
    statistics[result][head][1].store({row}, scores.logarithm(divisor));
  };

  if (tiling.simt)
    return each_item(query.size(0), query.size(1), blocks, per_program, tiling, attend_item);
  for (const Tile item : own_steps(per_program, query.size(0) * query.size(1) * blocks))
    attend_item(item / blocks / query.size(1), item / blocks % query.size(1), item % blocks);
}

constexpr int64_t kMostChunks = 32;
constexpr int64_t kFewKeys = 1024;

/// Gives the output for one query from its outputs for each chunk of the keys.
void join_chunks(const Array& parts, const Array& statistics, const Array& mask, const Array& out,
                 List<Tile> arguments, const Tile& chunks, AttentionTiling tiling) {
  const Scores scores(arguments, chunks, mask, tiling);
  const Tile row = ir::program_id(0);
  const Tile head = ir::program_id(1);
  const Tile batch = ir::program_id(2);
  const auto own = [&](Array array) {
    array.base = array[batch * chunks].base;
    array.sizes[0] = chunks;
    return array.select(1, head);
  };
  const auto statistic = [&](int which, double other) {
    return own(statistics).select(1, which).select(1, row).load({0}, {kMostChunks}, other);
  };
  const Tile peaks = statistic(0, -ir::kInfinity);
  const Tile peak = softmax_shift(ir::reduce(peaks, 0, ir::Opcode::MaxNum));
  const Tile weights = scores.power(peaks - peak + statistic(1, 0));
  const Tile total = ir::sum(weights);
  const Tile outputs = own(parts).select(1, row).load({0, 0}, {kMostChunks, tiling.value_depth});
  out[batch][head][row].store(
      {0}, ir::sum(outputs * weights.unsqueeze(1), 0) / ir::where(total == 0, 1, total));
}

const Kernel kAttend{"attention", attend};
const Kernel kJoinChunks{"attention_join", join_chunks};

AttentionTiling choose_tiling(const Attention& attention, int64_t queries) {
  const Device device = attention.query.device();
  const bool simt = chip(device).simt;
  // A query must meet the same blocks of keys, in the same layout, however many queries there are.
  const bool adapts = !must_be_deterministic;
  if (adapts && queries == 1 && !attention.seed.defined())
    return fit_tiling(attention, {.queries = 1, .keys = simt ? 128 : 32, .simt = simt});
  if (!simt) return fit_tiling(attention, {.queries = 64, .keys = 64});
  const int64_t heads = attention.query.size(0) * attention.query.size(1);
  const int64_t depth = std::max(attention.query.size(3), attention.value.size(3));
  if (adapts && suits_large_blocks(attention) && queries > 64 &&
      (attention.key.size(2) > kFewKeys || depth > 64) &&
      heads * ceil_div(queries, 128) >= parallelism(device)) {
    return fit_tiling(attention,
                      {.queries = 128,
                       .keys = attention.mask.defined() || attention.seed.defined() ? 64 : 128,
                       .simt = true,
                       .warps = 8,
                       .persistent = true,
                       .staggered = true});
  }
  if (adapts && chip(device).architecture == "sm_90" && is_narrow_float(attention.query.dtype()) &&
      depth > 128 && queries > 64) {
    // Fitting halves the keys.
    return fit_tiling(attention,
                      {.queries = 128, .keys = 128, .simt = true, .warps = 8, .persistent = true});
  }
  // Two small blocks on a multiprocessor take turns on its tensor cores.
  return fit_tiling(attention, {.queries = is_narrow_float(attention.query.dtype()) ? 64 : 128,
                                .keys = 64,
                                .simt = true,
                                .warps = 8});
}

/// Into how many chunks to cut the keys, so that few items still fill a GPU.
int64_t choose_chunks(int64_t items, int64_t keys, Device device) {
  constexpr int64_t kShortestChunk = 256;
  if (keys <= kFewKeys || must_be_deterministic) return 1;
  return std::clamp<int64_t>(
      std::min(items > parallelism(device) / 2 ? 1 : 2 * parallelism(device) / items,
               keys / kShortestChunk),
      1, kMostChunks);
}

/// The heads of `array` that share a key head, as the queries of one head. It has one query.
Strided grouped(Strided array, int64_t group) {
  if (array.storage == nullptr) return array;
  array.sizes[1] /= group;
  array.sizes[2] = group;
  array.strides[2] = array.strides[1];
  array.strides[1] *= group;
  return array;
}

}  // namespace

Tensors flash_attention(const Attention& attention, bool keep_statistics) {
  const Device device = attention.query.device();
  const DType real = compute_type(attention.query.dtype());
  Tensors results{
      empty_heads_like(attention.query, attention.value.size(3), attention.query.dtype()),
      Tensor()};
  Strided query = attention.query;
  Strided mask = expanded_mask(attention);
  Strided out = results[0];
  const Shape& sizes = query.sizes;
  if (keep_statistics) results[1] = Tensor::empty({sizes[0], sizes[1], 2, sizes[2]}, real, device);
  if (results[keep_statistics ? 1 : 0].numel() == 0) return results;

  const bool may_regroup = (chip(device).simt || must_be_deterministic) && !keep_statistics &&
                           !attention.causal && !attention.seed.defined();
  // A single query that goes through `dot` costs as much as several.
  const bool has_dots = is_narrow_float(query.dtype) || must_be_deterministic;
  if (const int64_t group = sizes[1] / attention.key.size(1);
      may_regroup && sizes[2] == 1 && group > 1 && has_dots) {
    for (Strided* array : {&query, &mask, &out}) *array = grouped(*array, group);
  }
  const AttentionTiling tiling = choose_tiling(attention, sizes[2]);
  const int64_t keys = attention.key.size(2);
  const int64_t items = sizes[0] * sizes[1] * ceil_div(sizes[2], tiling.queries);
  const SmallVector<Argument, 4> arguments = score_arguments(attention);

  if (const int64_t chunks = may_regroup ? choose_chunks(items, keys, device) : 1; chunks > 1) {
    const Tensor parts =
        Tensor::empty({sizes[0] * chunks, sizes[1], sizes[2], out.sizes[3]}, real, device);
    const Tensor statistics =
        Tensor::empty({sizes[0] * chunks, sizes[1], 2, sizes[2]}, real, device);
    kAttend.launch({items, chunks}, query, attention.key, attention.value, mask, attention.seed,
                   parts, statistics, arguments, 1, {round_up(ceil_div(keys, chunks), tiling.keys)},
                   tiling);
    kJoinChunks.launch({sizes[2], sizes[1], sizes[0]}, parts, Strided(statistics).unspecialised(),
                       std::move(mask).unspecialised(), out, arguments, chunks, tiling);
    return results;
  }
  ItemShares shares(items, attention.causal, tiling, device);
  if (!tiling.simt) {
    const int64_t work =
        std::min<int64_t>(sizes[2], tiling.queries) * keys * (tiling.depth + tiling.value_depth);
    shares.together = ceil_div(kGrain, std::max<int64_t>(work, 1));
    shares.programs = ceil_div(items, shares.together);
  }
  kAttend.launch({shares.programs}, query, attention.key, attention.value, mask, attention.seed,
                 out, results[1], arguments, shares.together, {}, tiling);
  return results;
}

}  // namespace rushlight::ops
