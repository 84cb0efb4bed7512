// The two halves of a low-rank adapter, chosen for each token or for each run of tokens.

#include <algorithm>

#include "rushlight/ops/determinism.h"
#include "rushlight/serving/row_groups.h"

namespace rushlight::serving {
namespace {

/// Runs `body` with a block's adapter and its rank, unless the adapter is -1 or either is unsound.
void with_adapter(const Block& block, const Array& adapters, const Array& ranks, const Tile& count,
                  const Tile& most, FunctionRef<void(const Tile&, const Tile&)> body) {
  const Tile adapter = index_at(adapters, block.group);
  Tile usable = checked_index(adapter, count, adapter != -1, "adapter {} is not one of the {}");
  Tile rank = most;
  if (ranks.base.defined()) {
    rank = ir::load(ranks.pointers({adapter}), usable).to(i64);
    const Tile fits = (rank >= 0) & (rank <= most);
    ir::check(fits, IndexError, "an adapter has rank {}, but the weights have room for {}",
              {rank, most});
    usable = usable & fits & (rank > 0);
  }
  ir::when(usable, [&] { body(adapter, rank); });
}

/// `weight` is [adapters, depth, slices * largest rank].
void shrink_blocks(const Array& out, const Array& input, const Array& weight, const Array& adapters,
                   const Array& ranks, const Array& scales, const Array& table, const Tile& scale,
                   const Tile& slices, BlockTiling tiling) {
  each_block(table, out, tiling, [&](const Block& block) {
    const auto work = [&](const Tile& adapter, const Tile& rank) {
      Array target = block.rows_of(out);
      Array right = weight[adapter];
      if (ranks.base.defined()) target.sizes[1] = slices * rank;
      right.sizes[1] = target.size(1);
      Tile factor = scale;
      if (scales.base.defined())
        factor = factor * ir::load(scales.pointers({adapter})).to(scale.dtype());
      ir::when(block.column < target.size(1), [&] {
        const Tile sums =
            multiply_block(block.rows_of(input), right, block.row, block.column, tiling);
        target.store({block.row, block.column}, sums * factor);
      });
    };
    with_adapter(block, adapters, ranks, weight.size(0), out.size(2) / slices, work);
  });
}

/// `weight` is [adapters, largest rank, columns]. A block may span several slices, so that blocks
/// stay aligned wherever slices start.
void expand_blocks(const Array& out, const Array& input, const Array& weight, const Array& adapters,
                   const Array& ranks, const Array& slice_starts, const Array& table,
                   BlockTiling tiling) {
  each_block(table, out, tiling, [&](const Block& block) {
    const auto work = [&](const Tile& adapter, const Tile& rank) {
      const Array target = block.rows_of(out);
      Array right = weight[adapter];
      right.sizes[1] = out.size(2);
      const auto product = [&](const ir::Operand& slice) {
        Array left = block.rows_of(input);
        left.base = left.base + rank * slice * left.stride(1);
        left.sizes[1] = rank;
        return multiply_block(left, right, block.row, block.column, tiling);
      };
      const Tile before = target.load({block.row, block.column}, {tiling.m, tiling.n});
      const auto finish = [&](const Tile& added) {
        const Tile after = before + added;
        // Several threads may have loaded the same element.
        if (tiling.simt) ir::barrier();
        target.store({block.row, block.column}, after);
      };
      if (!slice_starts.base.defined()) return finish(product(0));

      const Tile columns = block.column + ir::arange(tiling.n);
      Var added = ir::zeros({tiling.m, tiling.n}, compute_type(tiling.factor));
      for (const Tile slice : ir::steps(slice_starts.size(0) - 1)) {
        const Tile start = index_at(slice_starts, slice);
        const Tile end = index_at(slice_starts, slice + 1);
        const Tile sound = (start >= 0) & (start <= end) & (end <= out.size(2));
        ir::check(sound, IndexError, "a slice runs from {} to {}, but there are {} columns",
                  {start, end, out.size(2)});
        ir::when(sound & (start < block.column + tiling.n) & (end > block.column), [&] {
          added = ir::where((columns >= start) & (columns < end), product(slice), added);
        });
      }
      finish(added);
    };
    with_adapter(block, adapters, ranks, weight.size(0), weight.size(1), work);
  });
}

const Kernel kShrinkBlocks{"lora_shrink", shrink_blocks};
const Kernel kExpandBlocks{"lora_expand", expand_blocks};

int16_t block_for(int64_t size, int64_t largest) {
  return static_cast<int16_t>(std::min(std::max<int64_t>(next_power_of_2(size), 16), largest));
}

/// What both halves check and work out. `weight` is [adapters, columns of `result`, depth].
class Batch {
 public:
  Batch(const Checks& checks, const Tensor& result, const Tensor& input, const Tensor& weight,
        const Tensor& adapters, const Tensor& lengths, const Tensor& ranks)
      : result_(result) {
    checks.floats("input", input, {kAnySize, kAnySize});
    checks.floats("result", result, {input.size(0), kAnySize});
    checks.floats("weight", weight, {kAnySize, result.size(1), kAnySize});
    checks.indices("lengths", lengths, {kAnySize});
    checks.indices("adapters", adapters, {(lengths.defined() ? lengths : input).size(0)});
    checks.indices("ranks", ranks, {weight.size(0)});
    // Without lengths, each token is a group with one row.
    groups = {.sizes = lengths,
              .padded = !lengths.defined(),
              .count = adapters.size(0),
              .rows = lengths.defined() ? input.size(0) : 1};
  }

  Strided by_group(const Tensor& tokens) const {
    if (!groups.padded) return groups.by_group(tokens);
    return {tokens, {groups.count, 1, tokens.size(1)}, {tokens.stride(0), 0, tokens.stride(1)}};
  }

  /// Whether tokens seldom share an adapter with their neighbours.
  bool is_by_token() const {
    return ops::must_be_deterministic ? groups.padded : groups.rows <= groups.count;
  }

  BlockTiling usual_tiling(const Tensor& input, const Tensor& weight) const {
    ops::Gemm typical = groups.typical(by_group(input), transposed(weight), by_group(result_));
    if (is_by_token()) typical.out.sizes[1] = 1;
    BlockTiling tiling = choose_block_tiling(typical, false);
    if (!tiling.simt) {
      tiling.n = block_for(weight.size(1), tiling.n);
      tiling.k = block_for(weight.size(2), tiling.k);
    }
    return tiling;
  }

  static Strided transposed(const Tensor& weight) {
    return {weight,
            {weight.size(0), weight.size(2), weight.size(1)},
            {weight.stride(0), weight.stride(2), weight.stride(1)}};
  }

  RowGroups groups;

 private:
  Tensor result_;
};

void run_shrink(const Tensor& result, const Tensor& input, const Tensor& weight,
                const Tensor& adapters, const Tensor& lengths, const Tensor& ranks,
                const Tensor& scales, double scale, int64_t slices) {
  const Checks checks("lora_shrink", {result, input, weight, adapters, lengths, ranks, scales});
  const Batch batch(checks, result, input, weight, adapters, lengths, ranks);
  checks.shape("weight", weight, {kAnySize, kAnySize, input.size(1)});
  checks.floats("scales", scales, {weight.size(0)});
  checks.require(slices > 0 && result.size(1) % slices == 0, "cannot cut {} columns into {} slices",
                 result.size(1), slices);
  BlockTiling tiling = batch.usual_tiling(input, weight);
  if (tiling.simt && batch.is_by_token())
    tiling = {.m = 1, .n = 4, .k = 1024, .simt = true, .factor = tiling.factor};
  const BlockList blocks = list_blocks(checks, batch.groups, result.size(1), tiling);
  Writes writes("lora_shrink", {result});
  kShrinkBlocks.launch({blocks.programs}, batch.by_group(result),
                       batch.by_group(writes.apart(input)), Batch::transposed(writes.apart(weight)),
                       loose(writes.apart(adapters)), loose(writes.apart(ranks)),
                       loose(writes.apart(scales)), blocks.table,
                       Argument(scale, compute_type(tiling.factor)), slices, tiling);
}

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                const Tensor&, const Tensor&, double, int64_t)>
    kShrink{
        "serving_lora_shrink(Tensor result, Tensor input, Tensor weight, Tensor adapters, "
        "Tensor? lengths=None, *, Tensor? ranks=None, Tensor? scales=None, float scale=1, "
        "int slices=1) -> Tensor",
        {.in_place = run_shrink, .forms = kInPlace}};

void run_expand(const Tensor& result, const Tensor& input, const Tensor& weight,
                const Tensor& adapters, const Tensor& lengths, const Tensor& ranks,
                const Tensor& slice_starts) {
  const Checks checks("lora_expand",
                      {result, input, weight, adapters, lengths, ranks, slice_starts});
  const Batch batch(checks, result, input, weight, adapters, lengths, ranks);
  checks.indices("slice_starts", slice_starts, {kAnySize});
  const int64_t slices = slice_starts.defined() ? slice_starts.size(0) - 1 : 1;
  checks.require(slices > 0, "'slice_starts' needs one more element than there are slices");
  checks.require(input.size(1) % slices == 0 && input.size(1) / slices == weight.size(2),
                 "'input' must have {} times {} columns, but has {}", slices, weight.size(2),
                 input.size(1));
  // The depth is small, so a GPU gains more from many programs than from loading ahead.
  BlockTiling tiling = batch.usual_tiling(input, weight);
  if (tiling.simt) {
    tiling = {.m = static_cast<int16_t>(batch.is_by_token() ? 1 : std::min<int>(tiling.m, 64)),
              .n = 128,
              .k = block_for(weight.size(2), size_of(tiling.factor) > 2 ? 32 : 64),
              .simt = true,
              .factor = tiling.factor};
  } else if (batch.is_by_token()) {
    tiling.n = 512;
  }
  const BlockList blocks = list_blocks(checks, batch.groups, result.size(1), tiling);
  Writes writes("lora_expand", {result});
  kExpandBlocks.launch({blocks.programs}, batch.by_group(result),
                       batch.by_group(writes.apart(input)), Batch::transposed(writes.apart(weight)),
                       loose(writes.apart(adapters)), loose(writes.apart(ranks)),
                       loose(writes.apart(slice_starts)), blocks.table, tiling);
}

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                const Tensor&, const Tensor&)>
    kExpand{
        "serving_lora_expand(Tensor result, Tensor input, Tensor weight, Tensor adapters, "
        "Tensor? lengths=None, *, Tensor? ranks=None, Tensor? slice_starts=None) -> Tensor",
        {.in_place = run_expand, .forms = kInPlace}};

}  // namespace
}  // namespace rushlight::serving
