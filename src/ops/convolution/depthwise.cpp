#include "rushlight/ops/convolution/depthwise.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/own_steps.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kRows = 16;
constexpr int64_t kColumns = 256;
/// Shorter rows leave too much of a vector idle.
constexpr int64_t kShortestRow = 28;
constexpr int64_t kMostTaps = 5;
/// How many multiplications make it worth waking another thread.
constexpr int64_t kGrain = 65536;

/// The window along a row, for which the kernel is compiled.
struct RowWindow {
  int32_t taps;
  int32_t stride;
};

/// Leaves in `plane` the elements along `dim` that one tap meets. Gives the index among them of the
/// one that it meets at the first place.
Tile keep_met(Array& plane, int64_t dim, const WindowAxis& axis, const ir::Operand& tap) {
  const Tile reach = axis.dilation * tap - axis.padding;
  const Tile rest = reach % axis.stride;
  const Tile phase = ir::where(rest < 0, rest + axis.stride, rest);
  plane.base = plane.base + phase * plane.stride(dim);
  plane.sizes[dim] = ir::ceil_div(ir::maximum(plane.size(dim) - phase, 0), axis.stride);
  plane.strides[dim] = plane.stride(dim) * axis.stride;
  return (reach - phase) / axis.stride;
}

/// `source` and `out` are [planes, rows, columns], and `filters` is [channels, rows, columns].
void filter_planes(const Array& source, const Array& filters, const Array& bias, const Array& out,
                   List<Tile> window, const Tile& per_program, RowWindow along) {
  std::vector<WindowAxis> axes = window_axes(window);
  axes[1].stride = ir::full({}, along.stride, ir::i64);
  const DType wide = compute_type(out.dtype());
  const Tile down = ir::ceil_div(out.size(1), kRows);
  for (const Tile item : own_steps(per_program, out.size(0) * down)) {
    const Tile index = item / down;
    const Tile row = (item - index * down) * kRows;
    const Tile channel = index % filters.size(0);
    const Tile start = bias.base.defined() ? ir::load(bias[channel].base) : ir::zeros({}, wide);
    for (const Tile column : ir::steps(out.size(2), kColumns)) {
      ir::Var sums = start.to(wide).broadcast({kRows, kColumns});
      for (const Tile line : ir::steps(filters.size(1))) {
        Array rows = source[index];
        const Tile top = row + keep_met(rows, 0, axes[0], line);
        for (int32_t tap = 0; tap < along.taps; ++tap) {
          Array met = rows;
          const Tile left = column + keep_met(met, 1, axes[1], tap);
          sums = ir::fma(met.load({top, left}, {kRows, kColumns}).to(wide),
                         ir::load(filters[channel][line][tap].base).to(wide), sums);
        }
      }
      out[index].store({row, column}, sums);
    }
  }
}

const Kernel kFilterPlanes{"convolution_planes", filter_planes};

/// A contiguous tensor of one or two dimensions of places, as [planes, rows, columns].
Strided planes_of(const Tensor& dense) {
  const Shape sizes{dense.size(0) * dense.size(1), dense.dim() == 4 ? dense.size(2) : 1,
                    dense.size(-1)};
  return {dense, sizes, contiguous_strides(sizes)};
}

Tensor filter(const Convolution& shapes, Window window, const Tensor& source, const Tensor& weight,
              const Tensor& bias, IntList sizes) {
  if (!source.device().is_cpu() || !is_float(source.dtype()) || !source.is_contiguous() ||
      shapes.weight[1] != 1 || shapes.weight[0] != shapes.groups || window.rank() > 2 ||
      window.size.back() > kMostTaps || window.stride.back() > 2 || sizes.back() < kShortestRow ||
      source.numel() == 0) {
    return {};
  }
  if (window.rank() == 1) {
    for (Shape* ones : {&window.size, &window.stride, &window.dilation}) ones->insert_at(0, 1);
    window.padding.insert_at(0, 0);
  }
  Tensor out = Tensor::empty(sizes, source.dtype(), source.device());
  const Strided from = planes_of(source);
  const Strided to = planes_of(out);
  const int64_t items = to.sizes[0] * ceil_div(to.sizes[1], kRows);
  const int64_t per_program = ceil_div(kGrain, out.numel() / items * product(window.size));
  kFilterPlanes.launch(
      {ceil_div(items, per_program)}, from, planes_of(contiguous(weight)), bias, to,
      window_arguments(window, from.sizes, to.sizes, DType::Int64), per_program,
      {static_cast<int32_t>(window.size[1]), static_cast<int32_t>(window.stride[1])});
  return out;
}

}  // namespace

Tensor convolve_planes(const Convolution& shapes, const Tensor& input, const Tensor& weight,
                       const Tensor& bias) {
  return filter(shapes, shapes.window, input, weight, bias, shapes.output);
}

// At a stride of 1 this is a forward convolution that runs backwards over the source.
Tensor convolve_planes_transposed(const Convolution& shapes, const Tensor& output,
                                  const Tensor& weight, const Tensor& bias) {
  Window window = shapes.window;
  if (window.is_strided()) return {};
  for (int64_t& padding : window.padding) padding = -padding;
  for (int64_t& dilation : window.dilation) dilation = -dilation;
  return filter(shapes, window, output, weight, bias, shapes.input);
}

}  // namespace rushlight::ops
