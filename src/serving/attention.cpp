#include "rushlight/serving/attention.h"

#include <algorithm>
#include <numbers>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/serving/query_block.h"

namespace rushlight::serving {
namespace {

using std::numbers::log2e;

/// Without denormal results a GPU needs only one instruction.
Tile power(const Tile& x) {
  return x.dtype() == ir::f32 ? ir::where(x < -126, 0, ir::exp2(x)) : ir::exp2(x);
}

/// Keeps a running softmax: whenever a block of keys raises the peak score, what was summed before
/// is scaled down to match.
void attend_queries(const QueryBlock& block) {
  const QueryTiling tiling = block.tiling;
  const Tile scale = block.numbers[kScale];
  const Tile cap = block.numbers[kCap];
  const auto [start, stop] = block.share(tiling.keys);
  Var peak = ir::lowest({tiling.rows}, block.real());
  Var total = ir::zeros({tiling.rows}, block.real());
  Var sums = ir::zeros({tiling.rows, tiling.value_depth}, block.real());
  if (block.has(kSinks)) {
    const Tile sinks = block.arrays[kSinks].pointers({block.tokens, block.heads});
    peak = ir::load(sinks, block.live & (ir::program_id(1) == 0), -ir::kInfinity).to(block.real()) *
           log2e;
    total = (peak != -ir::kInfinity).to(block.real());
  }

  for (const Tile first : ir::steps(start, stop, tiling.keys)) {
    const QueryBlock::Keys keys = block.keys_at(first, stop);
    const Tile values = block.load(kValues, keys, tiling.value_depth);
    Tile scores = block.products(keys);
    scores =
        tiling.capped ? ir::tanh(scores * (scale / cap)) * (cap * log2e) : scores * (scale * log2e);
    scores = ir::where(block.seen(keys), scores, -ir::kInfinity);
    // A NaN need not reach the peak, since it reaches the total.
    const Tile new_peak = ir::max_num(peak, ir::reduce(scores, 1, ir::Opcode::MaxNum));
    const Tile weights = power(scores - ops::softmax_shift(new_peak).unsqueeze(1));
    const Tile fade = power(peak - ops::softmax_shift(new_peak));
    sums = ir::dot(weights.to(values.dtype()), values, sums * fade.unsqueeze(1));
    total = total * fade + ir::sum(weights, 1);
    peak = new_peak;
  }

  const Array out = block.arrays[kOut][ir::program_id(1)];
  const Tile across = ir::arange(tiling.value_depth);
  const Tile rows = out.base + (block.tokens * out.stride(0) + block.heads * out.stride(1));
  ir::store(rows.unsqueeze(1) + across, sums * (1 / ir::where(total == 0, 1, total)).unsqueeze(1),
            block.live.unsqueeze(1) & (across < out.size(2).to(i32)));
  if (!block.has(kTotals)) return;
  ir::store(block.arrays[kTotals][ir::program_id(1)].pointers({block.tokens, block.heads}),
            peak * std::numbers::ln2 + ir::log(total), block.live);
}

void attend_block(List<Array> arrays, List<Tile> numbers, QueryTiling tiling) {
  QueryBlock::run(arrays, numbers, tiling, attend_queries);
}

constexpr int64_t kMostParts = 32;
constexpr int64_t kMergedDepth = 128;

/// `outputs` is [rows, parts, depth], and `totals` [rows, parts].
void merge_row(const Array& outputs, const Array& totals, const Array& out,
               const Array& out_totals) {
  const Tile row = ir::program_id(0);
  const Tile across = ir::program_id(1) * kMergedDepth;
  const DType real = totals.dtype();
  Var peak = ir::lowest({}, real);
  Var total = ir::zeros({}, real);
  Var sums = ir::zeros({kMergedDepth}, real);
  for (const Tile part : ir::steps(totals.size(1), kMostParts)) {
    const Tile levels = totals[row].load({part}, {kMostParts}, -ir::kInfinity);
    const Tile new_peak = ir::max_num(peak, ir::reduce(levels, 0, ir::Opcode::MaxNum));
    const Tile weights = ir::exp(levels - ops::softmax_shift(new_peak));
    const Tile fade = ir::exp(peak - ops::softmax_shift(new_peak));
    const Tile parts = outputs[row].load({part, across}, {kMostParts, kMergedDepth}).to(real);
    sums = sums * fade + ir::sum(parts * weights.unsqueeze(1), 0);
    total = total * fade + ir::sum(weights);
    peak = new_peak;
  }
  out[row].store({across}, sums / ir::where(total == 0, 1, total));
  ir::store(out_totals.pointers({row}), peak + ir::log(total), across == 0);
}

const Kernel kAttend{"batch_attention", attend_block};
const Kernel kMerge{"merge_attention", merge_row};

/// Into how many parts to cut the keys, so that few queries still fill the chip. The lengths are on
/// the device, so this goes by the room for keys.
int64_t choose_parts(const BatchAttention& p, int64_t programs, const QueryTiling& tiling) {
  constexpr int64_t kFewestKeys = 128;
  int64_t room = p.table.defined() ? p.table.size(1) * p.keys.size(1) : p.keys.size(1);
  if (p.selected.defined()) room = p.selected.size(2) * p.selected_size;
  if (p.window > 0) room = std::min(room, p.window);
  if (!tiling.simt || tiling.rows > 16 * tiling.heads || ops::must_be_deterministic) return 1;
  const int64_t wanted = (tiling.rows > 16 ? 2 : 12) * ops::parallelism(p.query.device());
  return std::clamp<int64_t>(std::min(wanted / programs, room / kFewestKeys), 1, kMostParts);
}

}  // namespace

Tensors attend(const BatchAttention& problem, bool with_totals) {
  const QueryBlocks blocks(problem);
  const Tensor& query = problem.query;
  const DType real = compute_type(query.dtype());
  const int64_t parts = choose_parts(problem, std::max<int64_t>(blocks.programs, 1), blocks.tiling);
  const Shape rows{parts, query.size(0), query.size(1)};
  const Tensor out = Tensor::empty({parts, rows[1], rows[2], problem.values.size(3)},
                                   parts > 1 ? real : query.dtype(), query.device());
  const Tensor totals =
      parts > 1 || with_totals ? Tensor::empty(rows, real, query.device()) : Tensor();
  // No program has the tokens that lie outside all sequences.
  if (problem.query_starts.defined()) {
    ops::fill.in_place(out, 0);
    if (totals.defined()) ops::fill.in_place(totals, -ir::kInfinity);
  }
  kAttend.launch({blocks.programs, parts}, blocks.arrays(out, totals), blocks.numbers(),
                 blocks.tiling);
  if (parts > 1) return merge_parts(out, totals, query.dtype());
  return {ops::select(out, 0, 0), with_totals ? ops::select(totals, 0, 0) : Tensor()};
}

Tensors merge_parts(const Tensor& outputs, const Tensor& totals, DType dtype) {
  const int64_t parts = outputs.size(0);
  const int64_t rows = outputs.size(1) * outputs.size(2);
  const int64_t depth = outputs.size(3);
  const Tensor out = Tensor::empty(outputs.sizes().drop_front(), dtype, outputs.device());
  const Tensor merged = Tensor::empty(totals.sizes().drop_front(), totals.dtype(), totals.device());
  kMerge.launch({rows, std::max<int64_t>(ceil_div(depth, kMergedDepth), 1)},
                Strided(ops::contiguous(outputs), {rows, parts, depth}, {depth, rows * depth, 1}),
                Strided(ops::contiguous(totals), {rows, parts}, {1, rows}).unspecialised(),
                Strided(out, {rows, depth}, {depth, 1}),
                Strided(merged, {rows}, {1}).unspecialised());
  return {out, merged};
}

}  // namespace rushlight::serving
