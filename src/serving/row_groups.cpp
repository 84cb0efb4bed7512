#include "rushlight/serving/row_groups.h"

#include <algorithm>

#include "rushlight/ops/determinism.h"

namespace rushlight::serving {
namespace {

using ir::u32;

constexpr int64_t kGroupsAtOnce = 128;
constexpr int64_t kClearedAtOnce = 1024;
/// The table holds the number of blocks of rows, and then these for each.
enum Field : uint8_t { kGroup, kRow, kEnd, kFields };
/// Blocks are taken so many rows of them at a time, so that those that run together share factors.
constexpr int64_t kBand = 8;
/// Blocks and rows are counted in 32 bits.
constexpr int64_t kMostBlocks = (int64_t{1} << 31) / kBand;
constexpr int64_t kMostRows = (int64_t{1} << 31) - 1;

struct Layout {
  bool cumulative;
  bool padded;
};

/// The sizes of `count` groups from `first` on, with zeros past the last.
Tile sizes_from(const Array& sizes, const Tile& first, int64_t count, Layout layout) {
  const Tile own = sizes.load({first}, {count}).to(i64);
  if (!layout.cumulative) return own;
  const Tile before = sizes.load({first - 1}, {count}).to(i64);
  return ir::where(first + ir::arange(count) < sizes.size(0), own - before, 0);
}

Tile totals_before(const Tile& values) { return ir::cumsum(values) - values; }

void write_table(const Array& sizes, const Array& table, const Tile& height, Layout layout) {
  Var rows = ir::zeros({}, i32);
  Var blocks = ir::zeros({}, i32);
  for (const Tile first : ir::steps(sizes.size(0), kGroupsAtOnce)) {
    const Tile own = sizes_from(sizes, first, kGroupsAtOnce, layout).to(i32);
    const Tile needed = ir::ceil_div(own.to(u32), height.to(u32)).to(i32);
    const Tile start = layout.padded ? ir::zeros({kGroupsAtOnce}, i32) : rows + totals_before(own);
    const Tile place = blocks + totals_before(needed);
    for (const Tile block : ir::steps(ir::max(needed))) {
      const Tile entry = table.base + (1 + (place + block) * int{kFields});
      ir::store(entry + int{kGroup}, first + ir::arange(kGroupsAtOnce), block < needed);
      ir::store(entry + int{kRow}, start + block * height, block < needed);
      ir::store(entry + int{kEnd}, start + own, block < needed);
    }
    if (!layout.padded) rows += ir::sum(own);
    blocks += ir::sum(needed);
  }
  ir::store(table.base, blocks);
}

void clear_rows(const Array& matrix, const Tile& first) {
  for (const Tile row :
       ir::steps(first + ir::program_id(0), matrix.size(0), ir::num_programs(0).to(i64))) {
    for (const Tile column : ir::steps(matrix.size(1), kClearedAtOnce))
      matrix[row].store({column}, ir::zeros({kClearedAtOnce}, matrix.dtype()));
  }
}

/// The first program writes the table, and all of them clear.
void plan_groups(const Array& given, const Array& table, const Array& cleared, const Tile& rows,
                 const Tile& height, Layout layout) {
  Var largest = ir::zeros({}, i64);
  Var total = ir::zeros({}, i64);
  for (const Tile first : ir::steps(given.size(0), kGroupsAtOnce)) {
    const Tile own = sizes_from(given, first, kGroupsAtOnce, layout);
    const Tile fits = (own >= 0) & (own <= rows);
    ir::check(fits, IndexError, "a group has {} rows, but there is room for {}", {own, rows});
    largest = ir::maximum(largest, ir::max(ir::where(fits, own, rows + 1)));
    if (!layout.padded) total += ir::sum(ir::where(fits, own, 0));
  }
  ir::check(total <= rows, IndexError, "the groups have {} rows, but there are {}", {total, rows});
  const Tile sound = ir::maximum(largest, total) <= rows;
  const Array sizes = given.limited(0, ir::where(sound, given.size(0), 0));
  ir::when(ir::program_id(0) == 0, [&] { write_table(sizes, table, height, layout); });
  if (!cleared.base.defined()) return;
  if (!layout.padded) return clear_rows(cleared, ir::where(sound, total, 0));
  for (const Tile group : ir::steps(cleared.size(0)))
    clear_rows(cleared[group], sizes_from(sizes, group, 1, layout).reshape({}));
}

const Kernel kPlan{"plan_groups", plan_groups};

}  // namespace

Strided RowGroups::by_group(Strided tensor) const {
  if (padded || tensor.storage == nullptr) return tensor;
  tensor.sizes.insert_at(0, count);
  tensor.strides.insert_at(0, 0);
  return tensor;
}

ops::Gemm RowGroups::typical(const Strided& input, const Strided& weight, Strided out,
                             std::optional<int64_t> expected) const {
  // Padding usually leaves far more room than the groups need.
  constexpr int64_t kLikelyPadded = 32;
  if (ops::must_be_deterministic) {
    // The blocks decide the order of the sums, so they may depend on the weights alone.
    out.sizes[0] = weight.sizes[0];
    out.sizes[1] = 2 * kLikelyPadded;
  } else if (sizes.defined()) {
    const int64_t mean = std::min(
        rows,
        expected.value_or(padded ? kLikelyPadded : ceil_div(rows, std::max<int64_t>(count, 1))));
    // A group that is somewhat larger than the mean should still take one block.
    out.sizes[1] = std::min(rows, mean + mean / 2 + 1);
    if (!padded) out.sizes[0] = std::min(count, rows);
  }
  return {input, weight, Tensor(), out};
}

BlockList list_blocks(const Checks& checks, const RowGroups& groups, int64_t columns,
                      BlockTiling tiling, const Tensor& cleared) {
  const int64_t down = groups.padded || !groups.sizes.defined()
                           ? groups.count * ceil_div(groups.rows, tiling.m)
                           : groups.rows / tiling.m + std::min(groups.count, groups.rows);
  const int64_t across = ceil_div(columns, tiling.n);
  checks.require(std::max(groups.rows, groups.count) < kMostRows &&
                     down < kMostBlocks / std::max<int64_t>(across, 1),
                 "{} groups of up to {} rows and {} columns are too many", groups.count,
                 groups.rows, columns);
  const int64_t processors = ops::parallelism(checks.device());
  BlockList list{Tensor(), down * across};
  if (tiling.resident > 0) list.programs = std::min(list.programs, tiling.resident * processors);
  if (!groups.sizes.defined()) return list;

  list.table = Tensor::empty({1 + down * kFields}, i32, checks.device());
  // Packed rows seldom leave a rest, which a CPU should not wake its threads for.
  const bool shared = cleared.defined() && (tiling.simt || groups.padded);
  const int64_t programs = shared ? std::min(groups.rows, (tiling.simt ? 2 : 1) * processors) : 1;
  kPlan.launch({std::max<int64_t>(programs, 1)}, loose(groups.sizes), list.table, cleared,
               groups.rows, Argument(tiling.m, i32), {groups.cumulative, groups.padded});
  return list;
}

Array Block::rows_of(const Array& array) const {
  Array own = array[group];
  own.sizes[0] = end;
  return own;
}

void each_block(const Array& table, const Array& out, BlockTiling tiling,
                FunctionRef<void(const Block&)> body) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  const bool listed = table.base.defined();
  const Tile in_group = ir::ceil_div(out.size(1), tiling.m).to(u32);
  const Tile down = listed ? ir::load(table.base).to(u32) : in_group * out.size(0).to(u32);
  const Tile across = ir::ceil_div(out.size(2), tiling.n).to(u32);
  for (const Tile item :
       ir::steps(ir::program_id(0), (down * across).to(i32), ir::num_programs(0))) {
    const Tile band = item.to(u32) / (across * kBand);
    const Tile within = item.to(u32) - band * (across * kBand);
    const Tile height = ir::minimum(down - band * kBand, kBand);
    const Tile place = band * kBand + within % height;
    const Tile column = (within / height).to(i64) * tiling.n;
    const auto field = [&](Field which) {
      return ir::load(table.base + (place.to(i64) * int{kFields} + (1 + which))).to(u32).to(i64);
    };
    body(listed ? Block{field(kGroup), field(kRow), column, field(kEnd)}
                : Block{(place / in_group).to(i64), (place % in_group).to(i64) * tiling.m, column,
                        out.size(1)});
  }
}

}  // namespace rushlight::serving
