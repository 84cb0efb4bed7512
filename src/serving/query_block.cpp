#include "rushlight/serving/query_block.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kIndexBlock = 256;
/// Further than any two positions are apart.
constexpr int64_t kFar = 1 << 30;

Tile quotient(const Tile& a, const Tile& b) { return (a.to(ir::u32) / b.to(ir::u32)).to(i32); }

/// The widest row of keys or values, in bytes, that leaves a GPU room for a few.
constexpr int64_t kWidestRow = 4096;

void check(const Checks& checks, const BatchAttention& p) {
  checks.floats("query", p.query, {kAnySize, kAnySize, kAnySize});
  checks.shape("keys", p.keys, {kAnySize, kAnySize, kAnySize, p.query.size(2)});
  const auto like_keys = [&](int64_t depth) {
    return Shape{p.keys.size(0), p.keys.size(1), p.keys.size(2), depth};
  };
  checks.shape("values", p.values, like_keys(kAnySize));
  checks.floats("query_rest", p.query_rest, {p.query.size(0), p.query.size(1), kAnySize});
  checks.dtype("query_rest", p.query_rest, p.query.dtype());
  if (p.query_rest.defined())
    checks.shape("keys_rest", p.keys_rest, like_keys(p.query_rest.size(2)));
  for (const Tensor& cache : {p.keys, p.values, p.keys_rest}) {
    if (!cache.defined()) continue;
    if (!is_float(cache.dtype()) || size_of(cache.dtype()) > 1)
      checks.dtype("cache", cache, p.query.dtype());
    checks.require(cache.size(3) > 0 && cache.size(3) * size_of(p.query.dtype()) <= kWidestRow,
                   "a head must have from 1 to {} elements, but has {}",
                   kWidestRow / size_of(p.query.dtype()), cache.size(3));
  }
  checks.require(p.keys.size(2) > 0 && p.query.size(1) % p.keys.size(2) == 0,
                 "{} heads cannot share {} key heads", p.query.size(1), p.keys.size(2));
  checks.indices("query_starts", p.query_starts, {kAnySize});
  const int64_t batch = p.query_starts.defined() ? p.query_starts.size(0) - 1 : p.query.size(0);
  checks.require(batch >= 0, "'query_starts' needs one more element than there are sequences");
  checks.indices("block_table", p.table, {batch, kAnySize});
  checks.indices("lengths", p.lengths, {batch});
  checks.indices("key_starts", p.key_starts, {batch + 1});
  const bool shared_sinks = p.sinks.defined() && p.sinks.dim() == 1;
  checks.floats("sinks", p.sinks, p.query.sizes().first(2).drop_front(shared_sinks ? 1 : 0));
  checks.indices("selected", p.selected,
                 {p.keys.size(2), p.selected_by_sequence ? batch : p.query.size(0), kAnySize});
  const int64_t listed = p.selected.defined() ? p.selected.size(2) : 1;
  checks.require(p.selected_size > 0 && p.selected_size < kFar / std::max<int64_t>(listed, 1),
                 "cannot select blocks of {} positions", p.selected_size);
  checks.require(std::max({p.query.size(0) * p.query.size(1), p.keys.size(1), batch}) < kFar / 2,
                 "there are too many tokens");
  checks.require(p.window > 0 || p.window == -1, "the window must be positive or -1, but is {}",
                 p.window);
  checks.require(p.cap >= 0, "the cap on scores cannot be negative, but is {}", p.cap);
}

int16_t depth_block(const Tensor& heads) {
  return static_cast<int16_t>(
      heads.defined() ? std::max<int64_t>(next_power_of_2(heads.size(-1)), 16) : 0);
}

QueryTiling choose_tiling(const BatchAttention& p, int64_t batch, bool simt, bool all_heads) {
  QueryTiling tiling{.depth = depth_block(p.query),
                     .rest_depth = depth_block(p.query_rest),
                     .value_depth = depth_block(p.values),
                     .simt = simt,
                     .capped = p.cap > 0,
                     .selects_by_sequence = p.selected_by_sequence};
  tiling.whole_depths = tiling.depth == p.query.size(2) && tiling.value_depth == p.values.size(3) &&
                        (!p.query_rest.defined() || tiling.rest_depth == p.query_rest.size(2));
  const int64_t group = next_power_of_2(p.query.size(1) / p.keys.size(2));
  const bool several = p.query.size(0) > batch && (!p.selected.defined() || p.selected_by_sequence);
  const int64_t row_bytes = std::max(tiling.depth, tiling.value_depth) * size_of(p.query.dtype());
  const bool tensor_cores = simt && size_of(p.query.dtype()) == 2;
  // The order of a row's sums depends on the number of rows.
  const bool adapts = !ops::must_be_deterministic;
  const bool many = adapts ? several && group * p.query.size(0) > 16 * batch : simt;
  const bool tall = (!simt || (tensor_cores && row_bytes <= 1024)) && (group > 16 || many);
  int64_t rows = tall ? 64 : 16;
  if (adapts && !simt && !several) rows = std::min(rows, group);
  if (all_heads) rows = std::max(rows, group);
  tiling.rows = static_cast<int16_t>(rows);
  tiling.heads = static_cast<int16_t>(std::min(group, rows));
  tiling.tokens = static_cast<int16_t>(several ? rows / tiling.heads : 1);
  tiling.keys = static_cast<int16_t>(
      simt ? std::clamp<int64_t>((tensor_cores ? 32768 : 8192) / row_bytes, 16, 64) : 64);
  if (row_bytes > 512) tiling.warps = 8;
  if (!tensor_cores) tiling.stages = 1;
  return tiling;
}

/// The kernel reads whole rows.
Tensor with_dense_rows(const Tensor& heads) {
  return !heads.defined() || heads.stride(-1) == 1 || heads.size(-1) == 1 ? heads
                                                                          : ops::contiguous(heads);
}

}  // namespace

QueryBlocks::QueryBlocks(BatchAttention given, bool all_heads) : problem(std::move(given)) {
  BatchAttention& p = problem;
  const Checks checks(p.op, {p.query, p.keys, p.values, p.query_rest, p.keys_rest, p.table,
                             p.lengths, p.key_starts, p.query_starts, p.sinks, p.selected});
  check(checks, p);
  for (Tensor* heads : {&p.query, &p.query_rest, &p.keys, &p.keys_rest, &p.values})
    *heads = with_dense_rows(*heads);
  const int64_t depth = p.query.size(2);
  p.scale = p.scale.value_or(1 / std::sqrt(static_cast<double>(
                                     depth + (p.query_rest.defined() ? p.query_rest.size(2) : 0))));
  // A depth such as 576 is cheaper as 512 and 64 than as 1024.
  if (const auto most = static_cast<int64_t>(std::bit_floor<uint64_t>(depth));
      !p.query_rest.defined() && most >= 64 && most < depth && 2 * (depth - most) <= most) {
    p.query_rest = ops::narrow(p.query, 2, most, depth - most);
    p.keys_rest = ops::narrow(p.keys, 3, most, depth - most);
    p.query = ops::narrow(p.query, 2, 0, most);
    p.keys = ops::narrow(p.keys, 3, 0, most);
  }

  constexpr int64_t kMostHeads = 128;
  const int64_t group = p.query.size(1) / p.keys.size(2);
  checks.require(!all_heads || group <= kMostHeads, "at most {} heads may share their keys",
                 kMostHeads);
  const int64_t tokens = p.query.size(0);
  batch = p.query_starts.defined() ? p.query_starts.size(0) - 1 : tokens;
  tiling = choose_tiling(p, batch, checks.simt(), all_heads);
  const int64_t blocks = p.query_starts.defined() ? tokens / tiling.tokens + batch : batch;
  if (tokens > 0 && batch > 0) programs = blocks * p.keys.size(2) * ceil_div(group, tiling.heads);
}

std::vector<Strided> QueryBlocks::arrays(const Tensor& out, const Tensor& totals) const {
  const BatchAttention& p = problem;
  const Tensor sinks = p.sinks.defined() ? ops::expand(p.sinks, p.query.sizes().first(2)) : p.sinks;
  return {p.query,
          p.query_rest,
          p.keys,
          p.keys_rest,
          p.values,
          loose(p.table),
          loose(p.lengths),
          loose(p.key_starts),
          loose(p.query_starts),
          loose(sinks),
          loose(p.selected),
          out,
          loose(totals)};
}

std::vector<Argument> QueryBlocks::numbers() const {
  const BatchAttention& p = problem;
  const DType real = compute_type(p.query.dtype());
  return {{p.scale.value_or(1), real},    {p.cap, real},
          {p.causal ? 0 : kFar - 1, i32}, {p.window > 0 ? std::min(p.window, kFar) : kFar, i32},
          {p.selected_size, i32},         batch};
}

void QueryBlock::run(List<Array> arrays, List<Tile> numbers, QueryTiling tiling,
                     FunctionRef<void(const QueryBlock&)> body) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  QueryBlock self(arrays, numbers, tiling);
  const Tile group = quotient(arrays[kQuery].size(1), arrays[kKeys].size(2));
  const Tile head_blocks = ir::ceil_div(group, tiling.heads);
  const Tile all_head_blocks = head_blocks * arrays[kKeys].size(2).to(i32);
  const Tile block = quotient(ir::program_id(0), all_head_blocks);
  const Tile head_block = ir::program_id(0) - block * all_head_blocks;
  self.key_head = quotient(head_block, head_blocks);
  self.find_queries(block);
  ir::when(self.first_token < self.end, [&] {
    const Tile row = ir::arange(tiling.rows);
    const Tile in_group =
        (head_block - self.key_head * head_blocks) * tiling.heads + (row & (tiling.heads - 1));
    const Tile later = row >> std::countr_zero<uint16_t>(tiling.heads);
    self.heads = self.key_head * group + in_group;
    self.tokens = self.first_token + later;
    self.live = (in_group < group) & (later < tiling.tokens) & (self.tokens < self.end);
    self.find_keys();
    self.queries_.push_back(self.load_queries(kQuery, tiling.depth));
    if (self.has(kQueryRest))
      self.queries_.push_back(self.load_queries(kQueryRest, tiling.rest_depth));
    body(self);
  });
}

/// The start and the end of this sequence among `count` packed tokens. Bad ones give none.
std::pair<Tile, Tile> QueryBlock::span(const Array& starts, const Tile& count) const {
  const Tile start = index_at(starts, sequence_);
  const Tile stop = index_at(starts, sequence_ + 1);
  const Tile sound = (start >= 0) & (start <= stop) & (stop <= count);
  ir::check(sound, IndexError, "attention: a sequence runs from {} to {}, but there are {} tokens",
            {start, stop, count});
  return {ir::where(sound, start, 0).to(i32), ir::where(sound, stop, 0).to(i32)};
}

/// The blocks of sequence s are numbered from starts[s] / tokens + s, which leaves each enough.
void QueryBlock::find_queries(const Tile& block) {
  if (!has(kQueryStarts)) {
    sequence_ = first_token = block;
    end = block + 1;
    return;
  }
  const Array starts = arrays[kQueryStarts].limited(0, numbers[kBatch]);
  Var begun = ir::zeros({kIndexBlock}, i32);
  for (const Tile first : ir::steps(1, starts.size(0), kIndexBlock)) {
    const Tile start = starts.load({first}, {kIndexBlock}, kFar).to(i64);
    const Tile number = first + ir::arange(kIndexBlock);
    begun += ((start / tiling.tokens + number <= block) & (number < starts.size(0))).to(i32);
  }
  sequence_ = ir::sum(begun);
  const auto [start, stop] = span(arrays[kQueryStarts], arrays[kQuery].size(0));
  const Tile within = block - (start / tiling.tokens + sequence_);
  first_token = ir::where(within < 0, stop, start + within * tiling.tokens);
  end = stop;
}

void QueryBlock::find_keys() {
  if (has(kTable)) {
    const Tile length = index_at(arrays[kLengths], sequence_);
    const Tile room = ir::minimum(arrays[kTable].size(1) * arrays[kKeys].size(1), kFar);
    const Tile sound = (length >= 0) & (length <= room);
    ir::check(sound, IndexError, "attention: a length is {}, but the block table has room for {}",
              {length, room});
    length_ = ir::where(sound, length, 0).to(i32);
  } else {
    const auto [start, stop] = span(arrays[kKeyStarts], arrays[kKeys].size(1));
    first_key_ = start;
    length_ = stop - start;
  }
  const Tile position = first_token + (length_ - end);
  const Tile last_position = ir::minimum(position + (tiling.tokens - 1), length_ - 1);
  low_ = ir::maximum(position + 1 - numbers[kWindow], 0);
  high_ = ir::minimum(last_position + numbers[kAhead], length_ - 1) + 1;
}

Array QueryBlock::selected() const {
  return arrays[kSelected][key_head][tiling.selects_by_sequence ? sequence_ : first_token];
}

/// The length of the list without the -1 at its end.
Tile QueryBlock::selected_count() const {
  Var count = ir::zeros({kIndexBlock}, i32);
  for (const Tile first : ir::steps(selected().size(0), kIndexBlock)) {
    const Tile used = selected().load({first}, {kIndexBlock}, -1) >= 0;
    count = ir::where(used, first.to(i32) + 1 + ir::arange(kIndexBlock), count);
  }
  return ir::max(count);
}

std::pair<Tile, Tile> QueryBlock::share(const ir::Operand& unit) const {
  const Tile begin = has(kSelected) ? ir::zeros({}, i32) : low_ / unit * unit;
  const Tile last = has(kSelected) ? selected_count() * numbers[kSelectedSize] : high_;
  const Tile units = ir::ceil_div(ir::maximum(last - begin, 0), unit);
  const Tile each = ir::ceil_div(units, ir::num_programs(1)) * unit;
  const Tile start = begin + ir::program_id(1) * each;
  const Tile stop = ir::minimum(start + each, last);
  if (has(kTable)) {
    for (const Tile first : ir::steps(start, stop, 4 * kIndexBlock))
      keys_at(first, stop, 4 * kIndexBlock, true);
  }
  return {start, stop};
}

QueryBlock::Keys QueryBlock::keys_at(const Tile& first, const Tile& stop, int64_t count,
                                     bool checking) const {
  const Tile index = first + ir::arange(count);
  Keys keys{.positions = index, .wanted = index < stop};
  if (has(kSelected)) {
    const Tile size = numbers[kSelectedSize];
    const Tile entry = quotient(index, size);
    const Tile chosen = ir::load(selected().pointers({entry}), keys.wanted, -1);
    keys.wanted = (chosen >= 0) & (chosen < ir::ceil_div(length_, size));
    keys.positions = chosen.to(i32) * size + (index - entry * size);
  }
  keys.wanted = keys.wanted & (keys.positions >= low_) & (keys.positions < high_);
  keys.visible = keys.wanted;
  if (!has(kTable)) {
    keys.slots = first_key_ + keys.positions;
    return keys;
  }
  const Tile page_size = arrays[kKeys].size(1).to(i32);
  const Tile entry = quotient(keys.positions, page_size);
  keys.slots = keys.positions - entry * page_size;
  keys.pages = ir::load(arrays[kTable][sequence_].pointers({entry}), keys.wanted);
  const Tile pages = arrays[kKeys].size(0);
  if (checking) {
    checked_index(keys.pages, pages, keys.wanted,
                  "attention: page {} is not one of the cache's {}");
  }
  keys.wanted = keys.wanted & (keys.pages >= 0) & (keys.pages < pages);
  return keys;
}

/// The rows that start at `starts`, in the type that `dot` should take.
Tile QueryBlock::load_rows(const Array& array, const Tile& starts, const Tile& wanted,
                           int64_t depth) const {
  const Tile across = ir::arange(depth);
  Tile mask = wanted.unsqueeze(1);
  if (!tiling.whole_depths) mask = mask & (across < array.size(-1).to(i32));
  return ir::load(starts.unsqueeze(1) + across, mask).to(arrays[kQuery].dtype());
}

Tile QueryBlock::load_queries(Input input, int64_t depth) const {
  const Array& array = arrays[input];
  return load_rows(array, array.base + (tokens * array.stride(0) + heads * array.stride(1)), live,
                   depth);
}

Tile QueryBlock::load(Input input, const Keys& keys, int64_t depth) const {
  const Array array = arrays[input].select(2, key_head);
  Tile offsets = keys.slots * array.stride(1);
  if (has(kTable)) offsets = offsets + keys.pages * array.stride(0);
  return load_rows(array, array.base + offsets, keys.wanted, depth);
}

// A CPU copies rows more quickly than it transposes them.
Tile QueryBlock::products(const Keys& keys) const {
  Tiles parts{load(kKeys, keys, tiling.depth)};
  if (has(kKeysRest)) parts.push_back(load(kKeysRest, keys, tiling.rest_depth));
  Tile sums = ir::zeros(
      tiling.simt ? Shape{tiling.rows, tiling.keys} : Shape{tiling.keys, tiling.rows}, real());
  for (size_t i = 0; i < parts.size(); ++i) {
    sums = tiling.simt ? ir::dot(queries_[i], parts[i].transposed(), sums)
                       : ir::dot(parts[i], queries_[i].transposed(), sums);
  }
  return tiling.simt ? sums : sums.transposed();
}

Tile QueryBlock::seen(const Keys& keys) const {
  if (tiling.tokens == 1) return keys.visible;
  const Tile position = (tokens + (length_ - end)).unsqueeze(1);
  return keys.visible & (keys.positions <= position + numbers[kAhead]) &
         (keys.positions > position - numbers[kWindow]);
}

}  // namespace rushlight::serving
