#pragma once

// Kernels aimed at the paths of the GPU lowering that random programs seldom reach. Their inputs
// are small integers, so every order of summation gives the same bits.

#include "rushlight/compiler/simt/lower.h"
#include "rushlight/ir/array.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/control.h"
#include "support/program.h"
#include "support/random.h"

namespace rushlight::test {

inline constexpr DType f16 = DType::Float16;
inline constexpr DType bf16 = DType::BFloat16;
inline constexpr compiler::simt::Target kAmpere{80, 163 << 10};
inline constexpr compiler::simt::Target kHopper{90, 227 << 10};
inline constexpr compiler::simt::Target kHopperWithoutMaps{90, 227 << 10, false};

/// Builds a kernel together with its arguments.
class Sketch {
 public:
  explicit Sketch(ir::Options options = {}) : builder_("sketch", options) {}

  /// A number that the compiler does not know, but for a factor.
  ir::Tile number(int64_t value, int64_t factor = 1) {
    arguments_.push_back({static_cast<ir::Slot>(value)});
    return multiple_of(ir::parameter(ir::i64), factor);
  }

  ir::Tile buffer(DType dtype, int64_t count, int64_t alignment = 16) {
    std::string bytes(count * size_of(dtype), '\0');
    for (int64_t i = 0; i < count; ++i) {
      const int64_t value = random_.between(-2, 2);
      const ir::Bits bits = is_float(dtype) ? encode_float(static_cast<double>(value), dtype)
                                            : ir::truncate_bits(value, dtype);
      ir::store_bits(&bytes[i * size_of(dtype)], bits, dtype);
    }
    arguments_.push_back({0, bytes});
    return multiple_of(ir::pointer_parameter(dtype), alignment);
  }

  /// A tile with the edge cases of `dtype` among them.
  ir::Tile odd_values(DType dtype, int64_t count) {
    const ir::Tile pointer = buffer(dtype, count);
    for (int64_t i = 0; i < count; ++i)
      ir::store_bits(&arguments_.back().bytes[i * size_of(dtype)], random_.element(dtype), dtype);
    return load(pointer + ir::arange(count));
  }

  /// If `aligned`, each line is padded to a multiple of 16 elements.
  ir::Array matrix(DType dtype, int64_t rows, int64_t columns, bool by_columns = false,
                   bool aligned = true) {
    if (by_columns) return matrix(dtype, columns, rows, false, aligned).transposed();
    const int64_t stride = aligned ? round_up(columns, 16) : columns;
    return {buffer(dtype, rows * stride),
            {number(rows), number(columns)},
            {number(stride, aligned ? 16 : 1), ir::full({}, 1, ir::i64)}};
  }

  Program finish(ir::Grid grid = {}) { return {builder_.finish(), grid, arguments_}; }

 private:
  ir::Builder builder_;
  Random random_{1};
  std::vector<Argument> arguments_;
};

struct Product {
  DType dtype = bf16;
  int64_t m = 64;
  int64_t n = 64;
  int64_t k = 32;
  int32_t warps = 4;
  int32_t stages = 3;
  bool a_by_columns = false;
  bool b_by_columns = false;
  bool aligned = true;
  ir::DotPrecision precision = ir::DotPrecision::Exact;
};

/// A matrix product with a bias, whose sizes leave a ragged edge along every dimension.
inline Program product(const Product& p) {
  using namespace ir;
  Sketch sketch({.warps = p.warps, .stages = p.stages});
  const int64_t m = p.m + 3;
  const int64_t n = p.n - p.n / 8;
  const int64_t k = (p.stages + 1) * p.k + 5;
  const DType wide = is_float(p.dtype) ? compute_type(p.dtype) : i32;
  const Array a = sketch.matrix(p.dtype, m, k, p.a_by_columns, p.aligned);
  const Array b = sketch.matrix(p.dtype, k, n, p.b_by_columns, p.aligned);
  const Array bias = sketch.matrix(wide, 1, n, false, p.aligned);
  const Array out = sketch.matrix(size_of(p.dtype) == 2 ? p.dtype : wide, m, n, false, p.aligned);
  const Tile row = program_id(0) * p.m;
  Var sums = zeros({p.m, p.n}, wide);
  for (const Tile depth : steps(a.size(1), p.k)) {
    sums = dot(a.load({row, depth}, {p.m, p.k}), b.load({depth, 0}, {p.k, p.n}), sums, p.precision);
  }
  out.store({row, 0}, sums + bias.load({0, 0}, {1, p.n}));
  return sketch.finish({rushlight::ceil_div(m, p.m)});
}

/// How `blockwise_products` names its operands.
enum class Addressing : uint8_t {
  Blocks,
  Remainders,  ///< By a moving base and what is left of the sizes, as raised pointer tiles do.
  Backwards,   ///< With a negative stride.
  Gathered,    ///< A through a table of rows, and B through one that the loop reads.
  Wrapped,     ///< By pointers, with rows and columns taken modulo the sizes.
};

/// Each of two programs computes several blocks of a product, some from no step at all.
inline Program blockwise_products(Addressing addressing, int32_t warps, int32_t stages) {
  using namespace ir;
  constexpr int64_t kM = 264;
  constexpr int64_t kN = 48;
  constexpr int64_t kK = 112;
  Sketch sketch({.warps = warps, .stages = stages});
  Array a = sketch.matrix(bf16, kM, kK);
  Array b = sketch.matrix(bf16, kK, kN);
  Array out = sketch.matrix(f32, kM, kN);
  const Array bias = sketch.matrix(f32, 1, kN)[0];
  const Tile table = sketch.buffer(i32, 512);
  a.sizes[1] = b.sizes[0] = sketch.number(kK, 16);
  b.sizes[1] = out.sizes[1] = sketch.number(kN, 16);
  if (addressing == Addressing::Backwards) {
    a.base = a.base + (kM - 1) * kK;
    a.strides[0] = sketch.number(-kK, 16);
  }
  const int64_t height = warps == 8 ? 128 : 64;
  for (const Tile item : steps(program_id(0), rushlight::ceil_div(kM, height), 2)) {
    const Tile row = maximum(item * height, 0);
    const Tile rows = row + arange(height);
    const Tile columns = arange(64).unsqueeze(0);
    const Tile chosen = (load(table + rows) + 2) * 50 + (rows & 31);
    Var sums = zeros({height, 64}, f32);
    for (const Tile k : steps(where(item == 2, 0, a.size(1) + 32).to(i32), 32)) {
      const Tile depths = k + arange(32);
      const Tile inside = depths < a.size(1).to(i32);
      Tile left = a.load({row, k}, {height, 32});
      Tile right = b.load({k, 0}, {32, 64});
      if (addressing == Addressing::Remainders) {
        left = Array{a.pointers({row, k}), {a.size(0) - row, a.size(1) - k}, a.strides}.load(
            {0, 0}, {height, 32});
      } else if (addressing == Addressing::Gathered) {
        left = load(a.pointers({chosen.unsqueeze(1), depths.unsqueeze(0)}), inside.unsqueeze(0));
        const Tile lines = (load(table + depths) + 2) * 20;
        right = load(b.pointers({lines.unsqueeze(1), columns}), columns < b.size(1).to(i32));
      } else if (addressing == Addressing::Wrapped) {
        left = load(a.pointers({(rows % a.size(0).to(i32)).unsqueeze(1), depths.unsqueeze(0)}),
                    inside.unsqueeze(0));
        right = load(b.pointers({depths.unsqueeze(1), columns % b.size(1).to(i32)}),
                     inside.unsqueeze(1));
      }
      sums = dot(left, right, sums);
    }
    when(item != 1, [&] { sums += bias.load({0}, {64}); });
    out.store({row, 0}, sums);
  }
  return sketch.finish({2});
}

/// Neighbouring programs multiply different rows by the same blocks of B.
inline Program paired_products(int64_t programs, bool b_by_columns) {
  using namespace ir;
  Sketch sketch({.stages = 2});
  const Array a = sketch.matrix(bf16, 64 * programs - 5, 100);
  const Array b = sketch.matrix(bf16, 100, 200, b_by_columns);
  const Array out = sketch.matrix(f32, 64 * programs - 5, 128);
  const Tile row = program_id(0) * 64;
  Var sums = zeros({64, 128}, f32);
  for (const Tile k : steps(a.size(1), 32))
    sums =
        dot(a.load({row, k}, {64, 32}), b.load({k, (program_id(0) >> 1) * 128}, {32, 128}), sums);
  out.store({row, 0}, sums);
  return sketch.finish({programs});
}

/// A block of `rows` as dots with one A, one for each of `widths`.
inline Program products_side_by_side(int64_t rows, IntList widths, bool b_by_columns) {
  using namespace ir;
  Sketch sketch({.warps = rows == 64 ? 4 : 8, .stages = 2});
  Shape starts{0};
  for (const int64_t width : widths) starts.push_back(starts.back() + width);
  const Array a = sketch.matrix(f16, rows - 8, 150);
  const Array b = sketch.matrix(f16, 150, starts.back() - 4, b_by_columns);
  const Array out = sketch.matrix(f32, rows - 8, starts.back() - 4);
  std::vector<Var> sums;
  sums.reserve(widths.size());
  for (const int64_t width : widths) sums.emplace_back(full({rows, width}, std::ssize(sums), f32));
  for (const Tile k : steps(a.size(1), 64)) {
    const Tile left = a.load({0, k}, {rows, 64});
    Tiles right;
    for (size_t i = 0; i < widths.size(); ++i)
      right.push_back(b.load({k, starts[i]}, {64, widths[i]}));
    for (size_t i = 0; i < widths.size(); ++i) sums[i] = dot(left, right[i], sums[i]);
  }
  for (size_t i = 0; i < widths.size(); ++i) out.store({0, starts[i]}, sums[i]);
  return sketch.finish();
}

/// One program stores several blocks, which shared memory cannot hold whole beside the loads.
inline Program large_stores(DType dtype, bool transposed) {
  using namespace ir;
  Sketch sketch({.warps = 8, .stages = 4});
  const Array a = sketch.matrix(bf16, 200, 70);
  const Array b = sketch.matrix(bf16, 70, 208);
  Array out = sketch.matrix(dtype, 208, 208);
  out.sizes[1] = sketch.number(208, 16);
  for (const Tile row : steps(a.size(0), 128)) {
    Var sums = zeros({128, 256}, f32);
    for (const Tile k : steps(a.size(1), 64))
      sums = dot(a.load({row, k}, {128, 64}), b.load({k, 0}, {64, 256}), sums);
    if (transposed) {
      out.store({0, row}, sums.transposed());
    } else {
      out.store({row, 0}, sums);
    }
  }
  return sketch.finish();
}

/// The data flow of flash attention, with a threshold in place of the exponential.
inline Program attention(DType dtype, int64_t rows, int64_t keys, int64_t width, int32_t warps,
                         int32_t stages = 2) {
  using namespace ir;
  Sketch sketch({.warps = warps, .stages = stages});
  const Array q = sketch.matrix(dtype, rows - 1, width);
  const Array k = sketch.matrix(dtype, (stages + 1) * keys + 3, width);
  const Array v = sketch.matrix(dtype, (stages + 1) * keys + 3, width);
  const Array out = sketch.matrix(f32, rows - 1, width);
  const Tile queries = q.load({0, 0}, {rows, width});
  Var sums = zeros({rows, width}, f32);
  Var peak = zeros({rows}, f32);
  Var total = zeros({rows}, f32);
  for (const Tile first : steps(k.size(0), keys)) {
    Tile scores =
        dot(queries, k.load({first, 0}, {keys, width}).transposed(), zeros({rows, keys}, f32));
    scores =
        where(arange(rows).unsqueeze(1) + keys >= first + arange(keys).unsqueeze(0), scores, -9);
    const Tile next_peak = maximum(peak, max(scores, 1));
    const Tile weights = where(scores + 12 > next_peak.unsqueeze(1), 2.0, 1.0);
    const Tile scale = where(next_peak > peak, 0.5, 1.0);
    total = total * scale + sum(weights, 1);
    sums = dot(weights.to(dtype), v.load({first, 0}, {keys, width}), sums * scale.unsqueeze(1));
    peak = next_peak;
  }
  out.store({0, 0}, sums + total.unsqueeze(1));
  return sketch.finish();
}

/// Copies a ragged matrix, block by block, from a place before its start.
inline Program block_copy(DType from, DType to, IntList block, bool transposing, bool aligned,
                          int32_t warps = 4) {
  using namespace ir;
  Sketch sketch({.warps = warps});
  const int64_t rows = block[0] + 1;
  const int64_t columns = block[1] + block[1] / 2 + 3;
  const Array in = sketch.matrix(from, rows, columns - 2, transposing, aligned);
  const Array out = sketch.matrix(to, rows, columns, false, aligned);
  const Tile row = program_id(0) * block[0];
  const Tile column = program_id(1) * block[1];
  out.store({row, column}, in.load({row, column - 16}, block, 1));
  return sketch.finish({2, rushlight::ceil_div(columns, block[1])});
}

/// An elementwise sum through tiles of pointers, as Triton kernels write it.
inline Program pointer_sum(DType dtype, int64_t count, int64_t count_factor) {
  using namespace ir;
  Sketch sketch;
  const Tile a = sketch.buffer(dtype, count);
  const Tile b = sketch.buffer(dtype, count);
  const Tile index = program_id(0) * 1024 + arange(1024);
  const Tile inside = index < sketch.number(count, count_factor);
  store(a + index, load(a + index, inside) + load(b + index, inside), inside);
  return sketch.finish({rushlight::ceil_div(count, 1024)});
}

/// Takes the sums along `axis` from each element, and then scans along it both ways.
inline Program reduce_and_scan(IntList shape, int64_t axis, int32_t warps) {
  using namespace ir;
  Sketch sketch({.warps = warps});
  const Array in = sketch.matrix(f32, shape[0], shape[1]);
  const Array out = sketch.matrix(f32, shape[0], shape[1]);
  const Tile x = in.load({0, 0}, shape);
  const auto add = [](List<Tile> left, List<Tile> right) { return Tiles{left[0] + right[0]}; };
  // Associative but not commutative: the last element that is not zero.
  const auto latest = [](List<Tile> left, List<Tile> right) {
    return Tiles{where(right[0] != 0, right[0], left[0])};
  };
  out.store({0, 0}, scan({x - sum(x, axis).unsqueeze(axis)}, axis, add)[0] +
                        scan({x}, axis, latest, true)[0]);
  return sketch.finish();
}

}  // namespace rushlight::test
