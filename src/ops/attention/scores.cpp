#include "rushlight/ops/attention/scores.h"

#include <algorithm>
#include <numbers>

#include "rushlight/ops/iteration.h"

namespace rushlight::ops {
namespace {

/// The smallest side of a tensor core's operand.
constexpr int32_t kSmallestSide = 16;
/// The most bytes of one position of one head that a GPU program holds.
constexpr int64_t kDeepestGpuHead = 1024;
constexpr int64_t kDeepestCpuHead = 4096;

int32_t depth_block(const Tensor& heads) {
  return static_cast<int32_t>(std::max<int64_t>(next_power_of_2(heads.size(3)), kSmallestSide));
}

}  // namespace

bool fits_flash_attention(int64_t depth, DType dtype, Device device) {
  if (!chip(device).simt) return depth <= kDeepestCpuHead;
  return depth * size_of(compute_type(dtype)) <= kDeepestGpuHead;
}

AttentionTiling fit_tiling(const Attention& attention, AttentionTiling wanted) {
  wanted.depth = depth_block(attention.query);
  wanted.value_depth = depth_block(attention.value);
  if (!wanted.simt) return wanted;
  const bool additive = attention.mask.defined() && attention.mask.dtype() != DType::Bool;
  wanted.scales_late = !additive && attention.scale > 1e-30;
  // The wanted blocks suit 128 narrow floats to a position. Wider types have no tensor cores, and
  // hold their operands in registers too.
  const DType dtype = attention.query.dtype();
  const int64_t depth = std::max(wanted.depth, wanted.value_depth);
  int64_t excess = is_narrow_float(dtype) ? depth / 128 : depth * size_of(dtype) / 64;
  if (!is_narrow_float(dtype)) excess = std::max<int64_t>(excess, 4);
  for (; excess > 1; excess /= 2) {
    int32_t& side = wanted.keys >= wanted.queries ? wanted.keys : wanted.queries;
    side = std::max(side / 2, kSmallestSide);
  }
  if (!is_narrow_float(dtype)) wanted.stages = 1;
  if (std::max(wanted.queries, wanted.keys) < 128) wanted.warps = 4;
  return wanted;
}

bool suits_large_blocks(const Attention& attention) {
  return chip(attention.query.device()).architecture == "sm_90" &&
         is_narrow_float(attention.query.dtype()) &&
         std::max(attention.query.size(3), attention.value.size(3)) <= 128;
}

ItemShares::ItemShares(int64_t items, bool uneven, AttentionTiling tiling, Device device)
    : programs(items) {
  if (!tiling.persistent || items <= parallelism(device)) return;
  together = uneven ? 2 : 1;
  programs = std::min(ceil_div(items, together), parallelism(device));
}

void each_item(const Tile& batches, const Tile& heads, const Tile& blocks, const Tile& together,
               AttentionTiling tiling,
               FunctionRef<void(const Tile& batch, const Tile& head, const Tile& block)> body) {
  const Tile count = blocks.to(ir::u32);
  const auto run = [&](const Tile& item) {
    const Tile line = item.to(ir::u32) / count;
    Tile block = item.to(ir::u32) - line * count;
    // The longest and the shortest that are left go together, so that all pairs take equally long.
    if (tiling.persistent)
      block = ir::where((block & 1) == 0, block >> 1, count - 1 - (block >> 1));
    const Tile batch = line / heads.to(ir::u32);
    body(batch, line - batch * heads.to(ir::u32), block);
  };
  if (!tiling.persistent) return run(ir::program_id(0));
  const Tile items = (batches * heads * blocks).to(ir::i32);
  const Tile some = together.to(ir::i32);
  for (const Tile first : ir::steps(ir::program_id(0) * some, items, ir::num_programs(0) * some)) {
    for (const Tile item : ir::steps(first, ir::minimum(first + some, items), 1)) run(item);
  }
}

Strided expanded_mask(const Attention& attention) {
  if (!attention.mask.defined()) return attention.mask;
  const IntList sizes = attention.query.sizes();
  Iteration space({sizes[0], sizes[1], sizes[2], attention.key.size(2)});
  space.add(attention.mask);
  return {attention.mask, space.sizes, space.strides[0]};
}

SmallVector<Argument, 4> score_arguments(const Attention& attention) {
  const DType real = compute_type(attention.query.dtype());
  SmallVector<Argument, 4> arguments{Argument(attention.scale, real),
                                     attention.causal ? 0 : attention.key.size(2)};
  if (attention.seed.defined()) arguments.append(dropout_arguments(attention.dropout, real));
  return arguments;
}

Tensor empty_heads_like(const Tensor& model, int64_t depth, DType dtype) {
  const int64_t heads = model.size(1);
  const int64_t length = model.size(2);
  const Shape sizes{model.size(0), heads, length, depth};
  if (model.stride(1) >= model.stride(2) || model.stride(1) == 0 || depth == 0 ||
      (model.size(3) > 1 && model.stride(3) != 1)) {
    return Tensor::empty(sizes, dtype, model.device());
  }
  return Tensor::empty(sizes, {length * heads * depth, depth, heads * depth, 1}, dtype,
                       model.device());
}

Scores::Scores(List<Tile> arguments, const Tile& keys, const Array& mask, AttentionTiling tiling)
    : tiling_(tiling), scale_(arguments[0]), reach_(arguments[1]), keys_(keys), masks_(mask) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
}

void Scores::select_head(const Tile& batch, const Tile& head) {
  if (masks_.base.defined()) mask_ = masks_[batch][head];
}

Tile Scores::load(const Array& head, const Tile& first, int64_t count, int64_t depth) const {
  const Tile block = head.load({first, 0}, {count, depth});
  return tiling_.queries > 1 ? block : block.to(real());
}

Tile Scores::products(const Tile& queries, const Tile& keys) const {
  if (tiling_.queries == 1) return ir::sum(keys * queries, 1).unsqueeze(1 - key_axis());
  if (tiling_.flipped) {
    return ir::dot(keys, queries.transposed(), ir::zeros({tiling_.keys, tiling_.queries}, real()));
  }
  return ir::dot(queries, keys.transposed(), ir::zeros({tiling_.queries, tiling_.keys}, real()));
}

Tile Scores::scaled_late(const Tile& scores) const {
  return tiling_.scales_late ? scores * (scale_ * std::numbers::log2e) : scores;
}

Tile Scores::masked(const Tile& products, const Tile& row, const Tile& key) const {
  Tile scores = products;
  if (!tiling_.scales_late)
    scores = scores * (is_additive() ? scale_ : scale_ * std::numbers::log2e);
  if (masks_.base.defined()) {
    const Tile block = queries_first(mask_.load({row, key}, {tiling_.queries, tiling_.keys}));
    scores = is_additive() ? scores + block.to(real()) : ir::where(block, scores, -ir::kInfinity);
  }
  // Counting from the block's corner keeps the comparison in 32 bits.
  const auto within_block = [&](const Tile& count) {
    return ir::minimum(ir::maximum(count, -tiling_.queries), tiling_.keys).to(ir::i32);
  };
  const Tile seen_by_first = within_block(row + reach_ + 1 - key);
  const Tile existing = within_block(keys_ - key);
  ir::Var result = scores;
  ir::when(ir::minimum(seen_by_first, existing) < tiling_.keys, [&] {
    const Tile seen = ir::minimum(ir::arange(tiling_.queries) + seen_by_first, existing);
    const Tile lanes = ir::arange(tiling_.keys).unsqueeze(1 - key_axis());
    result = ir::where(lanes < per_query(seen), scores, -ir::kInfinity);
  });
  return result;
}

Tile Scores::power(const Tile& x) const {
  if (is_additive()) return ir::exp(x);
  // Without denormal results a GPU needs only one instruction.
  return tiling_.simt && real() == ir::f32 ? ir::where(x < -126, 0, ir::exp2(x)) : ir::exp2(x);
}

Tile Scores::logarithm(const Tile& x) const {
  return ir::math(is_additive() ? ir::MathFunction::Log : ir::MathFunction::Log2, {x});
}

Tiles Scores::load_levels(const Array& statistics, const Tile& row) const {
  const Tile peak = statistics[0].load({row}, {tiling_.queries});
  const Tile log_total = statistics[1].load({row}, {tiling_.queries});
  // A mask can make the peak so large that adding to it changes nothing.
  return is_additive() ? Tiles{peak, log_total} : Tiles{peak + log_total};
}

Tile Scores::weights(const Tile& scores, List<Tile> levels) const {
  Tile exponents = scaled_late(scores);
  for (const Tile& level : levels) exponents = exponents - per_query(level);
  return power(exponents);
}

Tile Scores::end_of_keys(const Tile& row) const {
  return ir::minimum(keys_, row + reach_ + tiling_.queries);
}

ir::Loop Scores::query_blocks(const Tile& key, const Tile& queries) const {
  const Tile first = ir::maximum((key - reach_) & -tiling_.queries, 0);
  return ir::steps(first, queries, tiling_.queries);
}

}  // namespace rushlight::ops
