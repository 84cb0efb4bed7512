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

Strided expanded_mask(const Attention& attention) {
  if (!attention.mask.defined()) return attention.mask;
  const IntList sizes = attention.query.sizes();
  Iteration space({sizes[0], sizes[1], sizes[2], attention.key.size(2)});
  space.add(attention.mask);
  return {attention.mask, space.sizes, space.strides[0]};
}

SmallVector<Argument, 2> score_arguments(const Attention& attention) {
  return {Argument(attention.scale, compute_type(attention.query.dtype())),
          attention.causal ? 0 : attention.key.size(2)};
}

Tensor empty_heads_like(const Tensor& model, int64_t depth, DType dtype) {
  const int64_t heads = model.size(1);
  const int64_t length = model.size(2);
  const Shape sizes{model.size(0), heads, length, depth};
  if (model.stride(1) >= model.stride(2) || model.stride(1) == 0 || depth == 0) {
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

Tile Scores::masked(const Tile& products, const Tile& row, const Tile& key) const {
  Tile scores = products * (is_additive() ? scale_ : scale_ * std::numbers::log2e);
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

Tile Scores::weights(const Tile& scores, const Array& statistics, const Tile& row) const {
  const Tile peak = statistics[0].load({row}, {tiling_.queries});
  const Tile log_total = statistics[1].load({row}, {tiling_.queries});
  // A mask can make the peak so large that adding to it changes nothing.
  if (is_additive()) return power(scores - per_query(peak) - per_query(log_total));
  return power(scores - per_query(peak + log_total));
}

ir::Loop Scores::key_blocks(const Tile& row) const {
  return ir::steps(ir::minimum(keys_, row + reach_ + tiling_.queries), tiling_.keys);
}

ir::Loop Scores::query_blocks(const Tile& key, const Tile& queries) const {
  const Tile first = ir::maximum(key - reach_, 0) / tiling_.queries * tiling_.queries;
  return ir::steps(first, queries, tiling_.queries);
}

}  // namespace rushlight::ops
