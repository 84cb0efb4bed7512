#include "rushlight/serving/products.h"

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/serving/row_groups.h"

namespace rushlight::serving {
namespace {

using ops::OptionalDType;
using ops::OptionalInt;

/// Which scales change from one block of kScaleBlock to the next.
struct Scaling {
  bool input_along_k;
  bool weight_along_k;
  bool weight_by_blocks;  ///< Along n, where otherwise each column has its own.
};

/// `input_scale` is [groups, rows, blocks of k], and `weight_scale` [groups, blocks of k, columns
/// or blocks of them].
void multiply_blocks(const Array& input, const Array& weight, const Array& input_scale,
                     const Array& weight_scale, const Array& bias, const Array& out,
                     const Array& table, BlockTiling tiling, Scaling scaling) {
  const DType real = tiling.factor == ir::f64 ? ir::f64 : ir::f32;
  each_block(table, out, tiling, [&](const Block& block) {
    const Array target = block.rows_of(out);
    const Tile columns = (block.column + ir::arange(tiling.n)).unsqueeze(0);
    const auto scale_at = [&](const Array& scales, const Tile& line, const Tile& depth,
                              const Tile& exists) {
      const Tile step = depth / kScaleBlock;
      return ir::load(scales.pointers({line, step}), exists & (step < scales.size(1))).to(real);
    };
    const StepScale of_rows = [&](const Tile& depth) {
      const Tile rows = (block.row + ir::arange(tiling.m)).unsqueeze(1);
      return scale_at(input_scale[block.group], rows, depth, rows < block.end);
    };
    const StepScale of_columns = [&](const Tile& depth) {
      const Tile at = scaling.weight_by_blocks && tiling.n <= kScaleBlock ? block.column : columns;
      return scale_at(weight_scale[block.group].transposed(),
                      scaling.weight_by_blocks ? at / kScaleBlock : at, depth, at < out.size(2));
    };
    std::vector<StepScale> steps;
    std::vector<StepScale> last;
    if (input_scale.base.defined()) (scaling.input_along_k ? steps : last).push_back(of_rows);
    if (weight_scale.base.defined()) (scaling.weight_along_k ? steps : last).push_back(of_columns);

    Array right = weight[block.group];
    right.sizes[1] = out.size(2);
    Tile sums = multiply_block(block.rows_of(input), right, block.row, block.column, tiling, steps)
                    .to(real);
    const auto add_bias = [&](bool integral) {
      if (!bias.base.defined() || is_integer(bias.dtype()) != integral) return;
      sums = sums + ir::load(bias.pointers({block.group, columns}), columns < out.size(2)).to(real);
    };
    add_bias(true);
    for (const StepScale& scale : last) sums = sums * scale(ir::zeros({}, i64));
    add_bias(false);
    target.store({block.row, block.column}, sums);
  });
}

const Kernel kMultiply{"grouped_matmul", multiply_blocks};

bool is_common_float8(DType dtype) {
  return dtype == DType::Float8E4M3FN || dtype == DType::Float8E5M2;
}
bool is_wide_float(DType dtype) { return is_float(dtype) && size_of(dtype) > 1; }

DType check_types(const Checks& checks, const ScaledProduct& p) {
  const DType input = p.input.dtype();
  const DType weight = p.weight.dtype();
  const bool integers = input == DType::Int8 && weight == input;
  const bool floats = is_wide_float(input)
                          ? weight == input || weight == DType::Int8 || is_common_float8(weight)
                          : is_common_float8(input) && is_common_float8(weight);
  checks.require(integers || floats, "cannot multiply an input of {} by weights of {}", input,
                 weight);
  for (const Tensor& scale : {p.input_scale, p.weight_scale}) {
    if (scale.defined())
      checks.require(is_float(scale.dtype()), "a scale must hold floats, not {}", scale.dtype());
  }
  if (p.bias.defined() && !(integers && p.bias.dtype() == i32))
    checks.floats("bias", p.bias, p.bias.sizes());
  const DType dtype = p.dtype.value_or(is_wide_float(input) ? input : DType::BFloat16);
  checks.require(is_wide_float(dtype), "the result must have floats of 16 bits or more, not {}",
                 dtype);
  return dtype;
}

/// `tensor` with a dimension of `size` at `dim`, along which it repeats.
Strided repeated(Strided tensor, size_t dim, int64_t size) {
  if (tensor.storage == nullptr) return tensor;
  tensor.sizes.insert_at(dim, size);
  tensor.strides.insert_at(dim, 0);
  return tensor;
}

Strided columns_of(Strided tensor, int64_t first, int64_t count) {
  if (tensor.storage == nullptr) return tensor;
  if (tensor.data != nullptr) tensor.data += first * tensor.strides.back() * size_of(tensor.dtype);
  tensor.sizes.back() = count;
  return tensor;
}

/// A GPU takes longer to widen a block of 8-bit weights than to multiply by it, so weights that
/// several blocks of rows read are widened beforehand. Gives how many columns at a time, or 0.
int64_t columns_to_widen(const ops::Gemm& typical) {
  constexpr int64_t kManyRows = 256;
  constexpr int64_t kMostBytes = 256 << 20;
  constexpr int64_t kUnit = 2 * kScaleBlock;
  const Strided& weight = typical.b;
  if (!ops::chip(typical.device()).simt || typical.m() < kManyRows ||
      size_of(weight.dtype) >= size_of(typical.a.dtype)) {
    return 0;
  }
  const int64_t column_bytes = weight.sizes[0] * weight.sizes[1] * size_of(typical.a.dtype);
  return std::min(typical.n(), kMostBytes / std::max<int64_t>(column_bytes, 1) / kUnit * kUnit);
}

/// As the input's leading dimensions, and then one for blocks of k.
Strided input_scales(const Checks& checks, const Tensor& scale, const Tensor& input) {
  if (!scale.defined()) return scale;
  Shape sizes = input.sizes();
  const int64_t blocks = ceil_div(std::exchange(sizes.back(), 1), kScaleBlock);
  if (scale.numel() == 1) return {scale, sizes, Shape(sizes.size(), 0)};
  const IntList rows = input.sizes().drop_back();
  if (scale.sizes() == rows) return repeated(scale, rows.size(), 1);
  checks.require(scale.dim() == input.dim() && scale.sizes().drop_back() == rows &&
                     (scale.size(-1) == 1 || scale.size(-1) == blocks),
                 "'input_scale' must have one element, or shape {}, which 1 or {} may follow, but "
                 "has {}",
                 rows, blocks, scale.sizes());
  return scale;
}

/// As [groups, 1 or blocks of k, columns or blocks of them].
Strided weight_scales(const Checks& checks, const Tensor& scale, const Tensor& weight) {
  if (!scale.defined()) return scale;
  const int64_t groups = weight.dim() == 3 ? weight.size(0) : 1;
  const int64_t n = weight.size(-1);
  if (scale.numel() == 1) return {scale, {groups, 1, n}, {0, 0, 0}};
  Strided all = weight.dim() == 3 ? Strided(scale) : repeated(scale, 0, 1);
  while (all.sizes.size() < 3) all = repeated(all, 1, 1);
  const int64_t down = ceil_div(weight.size(-2), kScaleBlock);
  const int64_t across = ceil_div(n, kScaleBlock);
  const bool by_blocks = all.sizes[2] == across && scale.dim() == weight.dim();
  const bool whole = all.sizes[1] == 1 && all.sizes[2] == 1;
  checks.require(
      all.sizes.size() == 3 && all.sizes[0] == groups &&
          (all.sizes[1] == 1 || all.sizes[1] == down) && (whole || all.sizes[2] == n || by_blocks),
      "for each matrix, 'weight_scale' must have one element, or shape [{}], [{}, {}] or "
      "[{}, {}], but it has {} for weights of {}",
      n, down, n, down, across, scale.sizes(), weight.sizes());
  if (all.sizes[2] == 1) {
    all.sizes[2] = n;
    all.strides[2] = 0;
  }
  return all;
}

RowGroups find_groups(const Checks& checks, const ScaledProduct& p) {
  const bool single = p.weight.dim() == 2;
  const int64_t count = single ? 1 : p.weight.size(0);
  const int64_t depth = p.weight.size(-2);
  const bool padded = !single && (p.input.dim() == 3 || !p.groups.defined());
  checks.shape("input", p.input, padded ? Shape{count, kAnySize, depth} : Shape{kAnySize, depth});
  checks.indices("groups", p.groups, {count});
  checks.shape("bias", p.bias, single ? Shape{p.weight.size(1)} : Shape{count, p.weight.size(2)});
  checks.require(p.expected_rows.value_or(1) > 0, "'expected_rows' must be positive");
  return {p.groups, p.cumulative, padded, count, p.input.size(-2)};
}

Tensor run_grouped(const Tensor& input, const Tensor& weight, const Tensor& groups, bool cumulative,
                   const Tensor& input_scale, const Tensor& weight_scale, const Tensor& bias,
                   OptionalDType dtype, OptionalInt expected_rows, bool zero_rest) {
  Checks("grouped_matmul", {weight}).shape("weight", weight, {kAnySize, kAnySize, kAnySize});
  return multiply({"grouped_matmul", input, weight, groups, cumulative, input_scale, weight_scale,
                   bias, dtype, expected_rows, zero_rest});
}

const Op<decltype(run_grouped)> kGrouped{
    "serving_grouped_matmul(Tensor input, Tensor weight, Tensor? groups=None, *, "
    "bool cumulative=False, Tensor? input_scale=None, Tensor? weight_scale=None, "
    "Tensor? bias=None, ScalarType? dtype=None, int? expected_rows=None, bool zero_rest=True) -> "
    "Tensor",
    {.kernel = run_grouped, .forms = kHidden}};

Tensor run_scaled(const Tensor& input, const Tensor& weight, const Tensor& input_scale,
                  const Tensor& weight_scale, const Tensor& bias, OptionalDType dtype) {
  Checks("scaled_matmul", {weight}).shape("weight", weight, {kAnySize, kAnySize});
  return multiply({.op = "scaled_matmul",
                   .input = input,
                   .weight = weight,
                   .input_scale = input_scale,
                   .weight_scale = weight_scale,
                   .bias = bias,
                   .dtype = dtype});
}

const Op<decltype(run_scaled)> kScaled{
    "serving_scaled_matmul(Tensor input, Tensor weight, *, Tensor? input_scale=None, "
    "Tensor? weight_scale=None, Tensor? bias=None, ScalarType? dtype=None) -> Tensor",
    {.kernel = run_scaled, .forms = kHidden}};

Tensor run_heads(const Tensor& input, const Tensor& weight) {
  const Checks checks("batch_matmul_transpose", {input, weight});
  checks.floats("input", input, {kAnySize, kAnySize, kAnySize});
  checks.shape("weight", weight, {input.size(1), input.size(2), kAnySize});
  checks.dtype("weight", weight, input.dtype());
  const Tensor out =
      Tensor::empty({input.size(0), input.size(1), weight.size(2)}, input.dtype(), checks.device());
  multiply_heads(input, weight, out);
  return out;
}

const Op<decltype(run_heads)> kHeads{
    "serving_batch_matmul_transpose(Tensor input, Tensor weight) -> Tensor",
    {.kernel = run_heads, .forms = kHidden}};

}  // namespace

Tensor multiply(const ScaledProduct& problem) {
  const ScaledProduct& p = problem;
  const Checks checks(p.op, {p.input, p.weight, p.groups, p.input_scale, p.weight_scale, p.bias});
  const RowGroups groups = find_groups(checks, p);
  const DType dtype = check_types(checks, p);
  const Strided input_scale = input_scales(checks, p.input_scale, p.input);
  const Strided weight_scale = weight_scales(checks, p.weight_scale, p.weight);
  const int64_t n = p.weight.size(-1);
  const Scaling scaling{p.input_scale.defined() && input_scale.sizes.back() > 1,
                        p.weight_scale.defined() && weight_scale.sizes[1] > 1,
                        p.weight_scale.defined() && weight_scale.sizes[2] != n};
  const bool scaled_steps = scaling.input_along_k || scaling.weight_along_k;
  checks.require(!scaled_steps || !p.bias.defined() || is_float(p.bias.dtype()),
                 "a bias of int32 cannot go with scales for blocks of the depth");

  const bool single = p.weight.dim() == 2;
  const bool plain = is_wide_float(p.weight.dtype()) && !p.input_scale.defined() &&
                     !p.weight_scale.defined() && !p.bias.defined() && dtype == p.input.dtype();
  if (plain && !p.groups.defined()) return ops::matmul(p.input, p.weight);

  Shape sizes = p.input.sizes();
  sizes.back() = n;
  const Tensor out = Tensor::empty(sizes, dtype, checks.device());
  const Strided input = groups.by_group(p.input);
  const Strided result = groups.by_group(out);
  const auto stacked = [&](const Tensor& own) { return single ? repeated(own, 0, 1) : own; };
  ops::Gemm typical = groups.typical(input, stacked(p.weight), result, p.expected_rows);
  const int64_t widened = columns_to_widen(typical);
  const int64_t width = widened > 0 ? widened : n;
  if (widened > 0) typical.b.dtype = input.dtype;
  typical.out.sizes[2] = width;
  const BlockTiling tiling = choose_block_tiling(typical, scaled_steps);
  const BlockList blocks = list_blocks(checks, groups, width, tiling, p.zero_rest ? out : Tensor());
  for (int64_t first = 0; first < n; first += width) {
    const int64_t count = std::min(width, n - first);
    const Tensor weight = widened > 0
                              ? ops::to_dtype(ops::narrow(p.weight, -1, first, count), input.dtype)
                              : p.weight;
    const int64_t unit = scaling.weight_by_blocks ? kScaleBlock : 1;
    kMultiply.launch({blocks.programs}, input, stacked(weight),
                     groups.by_group(input_scale).unspecialised(),
                     columns_of(weight_scale, first / unit, ceil_div(count, unit)).unspecialised(),
                     columns_of(stacked(p.bias), first, count).unspecialised(),
                     columns_of(result, first, count), blocks.table, tiling, scaling);
  }
  return out;
}

void multiply_heads(const Tensor& input, const Tensor& weight, const Tensor& out) {
  if (out.numel() == 0) return;
  const auto by_head = [](const Tensor& tokens) {
    return Strided(tokens, {tokens.size(1), tokens.size(0), tokens.size(2)},
                   {tokens.stride(1), tokens.stride(0), tokens.stride(2)});
  };
  if (out.size(2) > 1) return ops::gemm({by_head(input), weight, Tensor(), by_head(out)});
  // `gemm` does not take a single column.
  ops::copy.in_place(ops::transpose(out, 0, 1), ops::bmm(ops::transpose(input, 0, 1), weight));
}

}  // namespace rushlight::serving
