// A bitonic network sorts short runs, and then each launch merges them in pairs. Only the first k
// elements of a run are kept.

#include <algorithm>
#include <bit>

#include "rushlight/ops/sort/order.h"

namespace rushlight::ops {
namespace {

using ir::i64;
using ir::Var;

constexpr int64_t kSortBlock = 1024;
constexpr int64_t kMergeBlock = 256;

/// `keys` is absent after the last step.
void store_entries(const Array& keys, const Array& places, const Tile& row, const Tile& at,
                   const Tile& key, const Tile& place, const Tile& mask) {
  if (keys.base.defined()) ir::store(keys.pointers({row, at}), key, mask);
  ir::store(places.pointers({row, at}), place, mask);
}

/// A block holds several runs of 2 ^ `levels` elements.
void sort_runs(Array keys, Array places, Array lines, Tile levels, Tile k, bool descending) {
  const Tile length = lines.size(1);
  const Tile width = 1 << levels;
  const Tile lane = ir::arange(kSortBlock);
  const Tile own = lane & (width - 1);
  const Tile run = (ir::program_id(0).to(i64) * kSortBlock + lane) >> levels;
  const Tile row = run / ir::ceil_div(length, width);
  const Tile start = (run - row * ir::ceil_div(length, width)) << levels;
  const Tile live = (row < lines.size(0)) & (start + own < length);

  const Tile loaded = sort_key(ir::load(lines.pointers({row, start + own}), live), descending);
  Var key = ir::where(live, loaded, ir::highest({}, loaded.dtype()));
  Var origin = own;  // Breaks ties, which makes the sort stable and puts the padding last.
  for (const Tile level : ir::steps(levels)) {
    const Tile rising = (own & (2 << level)) == 0;
    for (const Tile step : ir::steps(level, -1, -1)) {
      const Tile partner = lane ^ (1 << step);
      const Tile other_key = ir::gather(key, partner, 0);
      const Tile other_origin = ir::gather(origin, partner, 0);
      const Tile other_first = (other_key < key) | ((other_key == key) & (other_origin < origin));
      const Tile swaps = other_first == ((lane < partner) == rising);
      key = ir::where(swaps, other_key, key);
      origin = ir::where(swaps, other_origin, origin);
    }
  }
  store_entries(keys, places, row, start + own, key, start + origin, live & (own < k));
}

/// Each element finds its rank in the run beside its own.
void merge_runs(Array keys, Array places, Array old_keys, Array old_places, Tile width, Tile k,
                Tile rounds) {
  const Tile length = old_keys.size(1);
  const Tile kept = ir::minimum(width, k);
  const Tile runs = ir::ceil_div(length, width);
  const Tile element = ir::program_id(0).to(i64) * kMergeBlock + ir::arange(kMergeBlock);
  const Tile own = element % kept;
  const Tile run = element / kept % runs;
  const Tile row = element / kept / runs;
  const Tile at = run * width + own;
  const Tile live = (row < old_keys.size(0)) & (at < length);
  const Tile key = ir::load(old_keys.pointers({row, at}), live);

  const Tile other_start = (run ^ 1) * width;
  const Tile others = ir::where(live, ir::maximum(ir::minimum(length - other_start, kept), 0), 0);
  const Tile other_run = old_keys.pointers({row, other_start});
  const Tile rank = own + count_preceding(others, rounds, [&](const Tile& item, const Tile& mask) {
                      const Tile other = ir::load(other_run + item, mask);
                      return (other < key) | ((other == key) & ((run & 1) != 0));
                    });
  store_entries(keys, places, row, (run & ~1) * width + rank, key,
                ir::load(old_places.pointers({row, at}), live), live & (rank < k));
}

const Kernel kSortRuns{"sort_runs", sort_runs};
const Kernel kMergeRuns{"merge_runs", merge_runs};

Strided any_layout(Strided array) { return std::move(array).unspecialised(); }

}  // namespace

void order_on_gpu(const Tensor& places, const Strided& lines, bool descending) {
  const int64_t rows = lines.sizes[0];
  const int64_t length = lines.sizes[1];
  const int64_t k = places.size(1);
  int64_t width = std::min(next_power_of_2(length), kSortBlock);

  struct Runs {
    Tensor keys;
    Tensor places;
  };
  const auto runs_of = [&](int64_t span) {
    if (span >= length) return Runs{{}, places};
    return Runs{
        Tensor::empty(lines.sizes, key_type(lines.dtype), places.device()),
        Tensor::empty(lines.sizes, length < int64_t{1} << 31 ? ir::i32 : i64, places.device())};
  };
  Runs runs = runs_of(width);
  kSortRuns.launch({ceil_div(rows * round_up(length, width), kSortBlock)}, any_layout(runs.keys),
                   any_layout(runs.places), any_layout(lines),
                   Argument(std::countr_zero<uint64_t>(width), ir::i32), k, descending);
  for (; width < length; width *= 2) {
    const int64_t kept = std::min(width, k);
    Runs merged = runs_of(2 * width);
    kMergeRuns.launch({ceil_div(rows * ceil_div(length, width) * kept, kMergeBlock)},
                      any_layout(merged.keys), any_layout(merged.places), any_layout(runs.keys),
                      any_layout(runs.places), width, k,
                      Argument(std::bit_width<uint64_t>(kept), ir::i32));
    runs = std::move(merged);
  }
}

}  // namespace rushlight::ops
