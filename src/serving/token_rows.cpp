#include "rushlight/serving/token_rows.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "rushlight/ops/determinism.h"
#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kLongestResident = 16384;
/// Short rows are taken together, up to this many elements.
constexpr int64_t kSmallestBlock = 2048;

RowTiling simt_tiling(int64_t rows, int64_t length, Device device) {
  if (length > kLongestResident) return {1, 8192, false, false, true, 16};
  const int64_t width = std::max<int64_t>(next_power_of_2(length), 16);
  const int64_t together = std::max<int64_t>(kSmallestBlock / width, 1);
  // A few rows are done soonest by many threads. Many are by several blocks on each multiprocessor.
  const bool few = !ops::must_be_deterministic && rows <= ops::parallelism(device) * together;
  const int64_t per_thread = few ? 8 : 32;
  return {
      .rows = static_cast<int32_t>(together),
      .columns = static_cast<int32_t>(width),
      .across = false,
      .resident = true,
      .simt = true,
      .warps = static_cast<int8_t>(std::clamp<int64_t>(together * width / per_thread / 32, 4, 32))};
}

/// The nearest integer, in the low bits. Adding 1.5 * 2^23 is quicker than converting.
Tile rounded_bits(const Tile& x) { return (x.to(ir::f32) + 12582912.0).bitcast(i32); }

}  // namespace

RowPlan::RowPlan(int64_t rows, int64_t length, Device device) {
  if (ops::chip(device).simt) {
    tiling = simt_tiling(rows, length, device);
    programs = ceil_div(rows, tiling.rows);
    per_program = 1;
    return;
  }
  const ops::RowSpace space({rows, length}, 1, 2, device);
  tiling = space.tiling();
  programs = space.grid().x;
  per_program = static_cast<int64_t>(space.per_program().bits);
}

Tensor as_matrix(const Tensor& tensor) {
  if (!tensor.defined() || tensor.dim() == 2) return tensor;
  return ops::reshape(tensor, {product(tensor.sizes().drop_back()), tensor.size(-1)});
}

Array columns(const Array& array, const Tile& first, const Tile& count) {
  if (!array.base.defined()) return array;
  Array part = array;
  part.base = array.base + first * array.stride(-1);
  part.sizes.back() = count;
  return part;
}

Tile sigmoid(const Tile& x, bool simt) {
  if (!simt || x.dtype() != ir::f32) return 1 / (1 + ir::exp(-x));
  // An exact division would make a GPU's arithmetic slower than its memory.
  const Tile exponent = x * -std::numbers::log2e;
  return ir::square(ir::rsqrt(1 + ir::where(exponent < -126, 0, ir::exp2(exponent))));
}

double quantized_limit(std::string_view op, DType dtype) {
  switch (dtype) {
    case DType::Int8: return 127;
    case DType::Float8E4M3FN: return 448;
    case DType::Float8E5M2: return 57344;
    default: fail("{}: can quantise to int8, float8_e4m3fn or float8_e5m2, but not {}", op, dtype);
  }
}

Tile quantized(const Tile& x, DType dtype) {
  const double limit = quantized_limit("quantize", dtype);
  if (dtype != DType::Int8) return ops::formulas::clamp(x, -limit, limit).to(dtype);
  if (x.dtype() != ir::f32) return ir::round(x).to(dtype);
  const Tile within = ir::min_num(ir::max_num(ir::where(ir::is_nan(x), 0, x), -128), limit);
  return rounded_bits(within).to(dtype);
}

void store_quantized(const Rows& rows, const Array& out, const Array& scales, Rows::Formula formula,
                     RowQuantization how) {
  const Tile peak = rows.max([&](const Tile& at) { return ir::abs(formula(at)); });
  const Tile scale = ir::maximum(peak / quantized_limit("quantize", out.dtype()), how.least_scale);
  const Tile divisor = ir::maximum(scale, std::numeric_limits<float>::min());
  const Tile inverse = 1 / divisor;
  // A row is either all within the limit or all NaN, so single elements need no tests.
  const Tile kept_bits = ir::where(scale < ir::kInfinity, -1, 0);
  rows.store(out, [&](const Tile& at) {
    // One correction gives what a division would, so that ties fall as they should.
    const Tile rough = formula(at) * inverse;
    const Tile steps = ir::fma(ir::fma(-rough, divisor, formula(at)), inverse, rough);
    if (out.dtype() != DType::Int8) return quantized(steps, out.dtype());
    return (rounded_bits(how.ties_up ? ir::floor(steps + 0.5) : steps) & kept_bits).to(DType::Int8);
  });
  rows.store_per_row(scales, scale);
}

}  // namespace rushlight::serving
