#include "rushlight/serving/norm.h"

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/serving/token_rows.h"

namespace rushlight::serving {
namespace {

/// The places of the kernel's arrays. Those before kMeanSquare have a column for each of the input.
enum Place : uint8_t {
  kInput,
  kResidual,
  kGate,
  kWeight,
  kBias,
  kScale,
  kOffset,
  kOut,
  kSum,
  kMeanSquare,
  kRowScales,
  kMeans,
  kFactors,
};

struct Variant {
  NormKind kind;
  bool gate_first;
  bool shifted_weight;
  bool divide;
  /// What the size of a group is known to be a multiple of, or 0 if a row is one group.
  int8_t group_multiple;
};

class Program {
 public:
  Program(Rows& rows, List<Array> arrays, Variant variant, bool simt)
      : rows_(rows), arrays_(arrays), variant_(variant), simt_(simt) {}

  void run(const Tile& eps, const Tile& weight_offset) {
    weight_offset_ = weight_offset;
    if (has(kSum)) rows_.store(arrays_[kSum], [&](const Tile& at) { return summed(at); });
    if (variant_.kind == NormKind::Layer)
      mean_ = rows_.mean([&](const Tile& at) { return input(at); });
    if (variant_.kind != NormKind::None) factor_ = find_factor(eps);
    if (has(kRowScales)) {
      store_quantized(rows_, arrays_[kOut], arrays_[kRowScales],
                      [&](const Tile& at) { return result(at); });
    } else {
      rows_.store(arrays_[kOut], [&](const Tile& at) { return scaled(at); });
    }
    if (has(kMeans)) rows_.store_per_row(arrays_[kMeans][ir::program_id(1)], mean_);
    if (has(kFactors)) rows_.store_per_row(arrays_[kFactors][ir::program_id(1)], factor_);
  }

 private:
  bool has(Place place) const { return arrays_[place].base.defined(); }

  Tile per_column(Place place, const Tile& at) const {
    return rows_.load_per_column(arrays_[place], at).to(weight_offset_.dtype());
  }

  Tile gated(const Tile& x, const Tile& at) {
    const Tile gate = rows_.load(arrays_[kGate], at);
    return x * (gate * sigmoid(gate, simt_));
  }

  Tile summed(const Tile& at) {
    const Tile x = rows_.load(arrays_[kInput], at);
    return has(kResidual) ? x + rows_.load(arrays_[kResidual], at) : x;
  }

  Tile input(const Tile& at) {
    return has(kGate) && variant_.gate_first ? gated(summed(at), at) : summed(at);
  }

  Tile centred(const Tile& at) {
    return mean_.defined() ? rows_.clipped(at, input(at) - mean_) : input(at);
  }

  Tile find_factor(const Tile& eps) {
    if (has(kMeanSquare)) return ir::rsqrt(rows_.load_per_row(arrays_[kMeanSquare]) + eps);
    if (variant_.kind == NormKind::Sum)
      return 1 / rows_.sum([&](const Tile& at) { return input(at); });
    const auto squares = [&](const Tile& at) { return ir::square(centred(at)); };
    return ir::rsqrt((variant_.kind == NormKind::L2 ? rows_.sum(squares) : rows_.mean(squares)) +
                     eps);
  }

  Tile result(const Tile& at) {
    Tile y = factor_.defined() ? centred(at) * factor_ : input(at);
    if (has(kWeight)) {
      const Tile weight = per_column(kWeight, at);
      y = y * (variant_.shifted_weight ? weight + weight_offset_ : weight);
    }
    if (has(kBias)) y = y + per_column(kBias, at);
    return has(kGate) && !variant_.gate_first ? gated(y, at) : y;
  }

  Tile scaled(const Tile& at) {
    Tile y = result(at);
    if (!has(kScale)) return y;
    y = variant_.divide ? y / per_column(kScale, at) : y * per_column(kScale, at);
    return quantized(has(kOffset) ? y + per_column(kOffset, at) : y, arrays_[kOut].dtype());
  }

  Rows& rows_;
  List<Array> arrays_;
  Variant variant_;
  bool simt_;
  Tile weight_offset_;
  Tile mean_;
  Tile factor_;
};

void norm_rows(List<Array> given, const Tile& eps, const Tile& weight_offset,
               const Tile& group_size, const Tile& per_program, RowTiling tiling, Variant variant) {
  std::vector<Array> arrays(given.begin(), given.end());
  if (variant.group_multiple > 0) {
    const Tile size = ir::multiple_of(group_size, variant.group_multiple);
    for (int place = 0; place < kMeanSquare; ++place)
      arrays[place] = columns(arrays[place], ir::program_id(1) * size, size);
  }
  Rows::each(arrays[kInput], per_program, tiling, eps.dtype(), [&](Rows& rows) {
    Program(rows, arrays, variant, tiling.simt).run(eps, weight_offset);
  });
}

const Kernel kNorm{"fused_norm", norm_rows};

constexpr int64_t kMostGroups = 65535;

void check(const Checks& checks, const Norm& p) {
  checks.require(p.input.dim() > 0, "the input needs at least one dimension");
  const int64_t length = p.input.size(-1);
  checks.floats("input", p.input, p.input.sizes());
  checks.shape("residual", p.residual, p.input.sizes());
  checks.dtype("residual", p.residual, p.input.dtype());
  checks.floats("gate", p.gate, p.input.sizes());
  checks.floats("weight", p.weight, {length});
  checks.floats("bias", p.bias, {length});
  checks.floats("mean_square", p.mean_square, p.input.sizes().drop_back());
  if (p.group_size) {
    checks.require(
        *p.group_size > 0 && length % *p.group_size == 0 && length / *p.group_size <= kMostGroups,
        "cannot cut rows of {} into groups of {}", length, *p.group_size);
  }
  const Quantization& q = p.quantization;
  checks.require(q.scale.defined() || !q.offset.defined(), "an 'offset' needs a 'scale'");
  for (const Tensor& factor : {q.scale, q.offset}) {
    if (!factor.defined()) continue;
    checks.require(
        (factor.numel() == 1 || factor.sizes() == IntList{length}) && !is_complex(factor.dtype()),
        "a scale or an offset must have one real element or shape [{}], but has {} of {}", length,
        factor.sizes(), factor.dtype());
  }
}

DType result_type(const Checks& checks, const Norm& p) {
  if (p.quantization.scale.defined() || p.quantization.per_row) {
    quantized_limit(p.op, p.dtype.value_or(DType::Int8));
    return p.dtype.value_or(DType::Int8);
  }
  const DType dtype = p.dtype.value_or(p.input.dtype());
  checks.require(is_float(dtype) && size_of(dtype) > 1, "a result of {} needs a 'scale'", dtype);
  return dtype;
}

}  // namespace

Normalized normalize(const Norm& problem) {
  const Norm& p = problem;
  const Quantization& q = p.quantization;
  const Checks checks(
      p.op, {p.input, p.residual, p.weight, p.bias, p.mean_square, p.gate, q.scale, q.offset});
  check(checks, p);
  const IntList leading = p.input.sizes().drop_back();
  const int64_t rows = product(leading);
  const int64_t length = p.input.size(-1);
  const int64_t group_size = p.group_size.value_or(length);
  const int64_t groups = p.group_size ? length / group_size : 1;
  const DType real = compute_type(p.input.dtype());
  const auto made = [&](bool wanted, IntList sizes, DType dtype) {
    return wanted ? Tensor::empty(sizes, dtype, checks.device()) : Tensor();
  };
  Normalized result{
      .out = made(true, p.input.sizes(), result_type(checks, p)),
      .sum = made(p.residual.defined(), p.input.sizes(), p.input.dtype()),
      .scales = made(q.per_row, leading, ir::f32),
      .means = made(p.with_moments && p.kind == NormKind::Layer, {groups, rows}, real),
      .factors = made(p.with_moments, {groups, rows}, real)};
  if (length == 0 && !q.per_row && !p.with_moments) return result;

  Tensors copies;
  const auto given = [&](const Tensor& tensor) { return ops::uniform_rows(tensor, copies); };
  const auto whole = [&](const Tensor& out) {
    return out.defined() ? ops::uniform_rows(out, {rows, length}, {length, 1}, copies) : out;
  };
  const auto per_column = [&](const Tensor& factor) {
    return factor.defined() && factor.numel() == 1 ? Strided(factor, {length}, {0}) : factor;
  };
  const RowPlan plan(rows, group_size, checks.device());
  kNorm.launch({plan.programs, groups},
               {given(as_matrix(p.input)), given(as_matrix(p.residual)), given(as_matrix(p.gate)),
                given(p.weight), given(p.bias), per_column(q.scale), per_column(q.offset),
                whole(result.out), whole(result.sum),
                Strided(p.mean_square.defined() ? ops::reshape(p.mean_square, {rows}) : Tensor())
                    .unspecialised(),
                q.per_row ? Strided(result.scales, {rows}, {1}).unspecialised() : Tensor(),
                loose(result.means), loose(result.factors)},
               Argument(p.eps, real), Argument(p.weight_offset, real), group_size, plan.per_program,
               plan.tiling,
               {.kind = p.kind,
                .gate_first = p.gate_first,
                .shifted_weight = p.weight_offset != 0,
                .divide = q.divide,
                .group_multiple = static_cast<int8_t>(groups == 1           ? 0
                                                      : group_size % 8 == 0 ? 8
                                                                            : 1)});
  return result;
}

}  // namespace rushlight::serving
