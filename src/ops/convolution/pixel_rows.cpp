#include "rushlight/ops/convolution/pixel_rows.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "rushlight/ops/convolution/padded_rows.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/matmul/gemm.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using ir::i64;

struct Tiling {
  int16_t pixels;
  int16_t depth;     ///< Channels of the source. 0 if each channel is filtered by itself.
  int16_t channels;  ///< Of the result.
  int16_t warps = 4;
  int16_t stages = 3;
  bool simt = false;
  /// Whether the result is stored as blocks of its planes, rather than element by element.
  bool by_planes = false;
  bool ragged = true;   ///< Whether the source's last block of channels may be incomplete.
  int8_t unrolled = 1;  ///< How many neighbouring taps a depthwise step takes.

  bool depthwise() const { return depth == 0; }
  int64_t width() const { return depthwise() ? channels : depth; }
};

/// A run of the result's pixels, counted through the whole batch.
class Pixels {
 public:
  Pixels(List<Tile> window, const Tile& first, const Tile& count, int64_t block)
      : axes_(window_axes(window)) {
    const Tile index = first.to(index_type()) + ir::arange(block);
    Tiles sizes{count};
    for (const WindowAxis& axis : axes_) sizes.push_back(axis.output);
    valid = index < count.to(index_type());
    places = unravel(index, sizes);
    corners_ = places[0];
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      starts_.push_back(places[dim + 1] * axes_[dim].stride - axes_[dim].padding);
      corners_ = corners_ * axes_[dim].input + starts_[dim];
    }
  }

  DType index_type() const { return axes_[0].size.dtype(); }

  /// For each pixel, a block of channels of the row that it meets at one place in the window.
  /// `source` is [rows, channels].
  Tile load(const Array& source, List<Tile> tap, const Tile& channel, Tiling tiling) const {
    Tile inside = valid;
    Tile shift = ir::zeros({}, index_type());
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      const Tile reach = tap[dim] * axes_[dim].dilation;
      inside = inside & is_within(starts_[dim] + reach, axes_[dim].input);
      shift = shift * axes_[dim].input + reach;
    }
    const Tile across = ir::arange(tiling.width());
    const Tile base = source.base + (shift.to(i64) * source.stride(0) + channel.to(i64));
    const Tile rows = base + corners_ * source.stride(0).to(index_type());
    Tile mask = inside.unsqueeze(1);
    if (tiling.ragged) mask = mask & (across < (source.size(1) - channel).to(ir::i32));
    return ir::load(rows.unsqueeze(1) + across, mask);
  }

  Tile valid;
  Tiles places;  ///< The image, and then the place in it.

 private:
  std::vector<WindowAxis> axes_;
  Tiles starts_;
  Tile corners_;
};

Tile product_of(List<Tile> factors) {
  return std::accumulate(factors.begin() + 1, factors.end(), factors[0], std::multiplies<>());
}

Tiles tap_counts(List<Tile> window) {
  Tiles counts;
  for (const WindowAxis& axis : window_axes(window)) counts.push_back(axis.size);
  return counts;
}

/// `out` is [channels, batch, places...], and `sums` is [channels, pixels].
void store_pixels(const Array& out, const Pixels& pixels, const Tile& channel, const Tile& pixel,
                  const Tile& sums, Tiling tiling) {
  if (tiling.by_planes) {
    const Tile area = product_of(out.sizes.list().drop_front(2));
    const Tile end = ir::minimum(ir::ceil_div(pixel + tiling.pixels, area), out.size(1));
    for (const Tile image : ir::steps(pixel / area, end, 1)) {
      const Array planes{
          out.select(1, image).base, {out.size(0), area}, {out.stride(0), ir::full({}, 1, i64)}};
      planes.store({channel, pixel - image * area}, sums);
    }
    return;
  }
  Tile offsets = ir::zeros({}, pixels.index_type());
  for (int64_t dim = 1; dim < out.rank(); ++dim) {
    offsets = offsets + pixels.places[dim - 1] * out.stride(dim).to(offsets.dtype());
  }
  const Tile channels = (channel.to(offsets.dtype()) + ir::arange(tiling.channels)).unsqueeze(1);
  ir::store(out.base + (channels * out.stride(0).to(offsets.dtype()) + offsets), sums,
            (channels < out.size(0).to(offsets.dtype())) & pixels.valid);
}

/// `source` is [groups, rows, channels], `filters` [groups, taps..., source's channels, channels],
/// `bias` [groups, channels] and `out` [groups, channels, batch, places...].
void filter_rows(const Array& source, const Array& filters, const Array& bias, const Array& out,
                 List<Tile> window, Tiling tiling) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  const DType index = window[0].dtype();
  const Tile count = product_of(out.sizes.list().drop_front(2));
  const Tiles at = unravel(ir::program_id(0).to(index),
                           {out.size(0), ir::ceil_div(count.to(index), tiling.pixels),
                            ir::ceil_div(out.size(1).to(index), tiling.channels)});
  const Tile group = at[0];
  const Tile pixel = at[1].to(i64) * tiling.pixels;
  const Tile channel = at[2].to(i64) * tiling.channels;
  const Pixels pixels(window, pixel, count, tiling.pixels);
  const DType wide = compute_type(out.dtype());

  // A GPU multiplies best when the pixels, of which there are more, are the second factor.
  const bool flipped = tiling.simt && !tiling.depthwise();
  ir::Var sums = ir::zeros(
      flipped ? Shape{tiling.channels, tiling.pixels} : Shape{tiling.pixels, tiling.channels},
      wide);
  Tiles steps = tap_counts(window);
  if (tiling.unrolled > 1) steps.back() = ir::full({}, 1, index);
  if (!tiling.depthwise()) steps.push_back(ir::ceil_div(source.size(2).to(index), tiling.depth));
  const auto filter_at = [&](List<Tile> tap) {
    Array filter = filters[group];
    for (size_t dim = 0; filter.rank() > 2; ++dim) filter = filter[tap[dim]];
    return filter;
  };
  for (const Tile step : ir::steps(product_of(steps))) {
    Tiles tap = unravel(step, steps);
    if (tiling.depthwise()) {
      for (int i = 0; i < tiling.unrolled; ++i, tap.back() = tap.back() + 1) {
        sums = ir::fma(pixels.load(source[group], tap, channel, tiling).to(wide),
                       filter_at(tap)[0].load({channel}, {tiling.channels}).to(wide), sums);
      }
    } else {
      const Tile deep = tap.back().to(i64) * tiling.depth;
      const Tile rows = pixels.load(source[group], tap, deep, tiling);
      const Tile weights = filter_at(tap).load({deep, channel}, {tiling.depth, tiling.channels});
      sums = flipped ? ir::dot(weights.transposed(), rows.transposed(), sums)
                     : ir::dot(rows, weights, sums);
    }
  }
  Tile result = flipped ? Tile(sums) : sums.transposed();
  if (bias.base.defined()) {
    result = result + bias[group].load({channel}, {tiling.channels}).to(wide).unsqueeze(1);
  }
  store_pixels(out[group], pixels, channel, pixel, result.to(out.dtype()), tiling);
}

/// `input` and `output` are [groups, rows, channels]. `out` is [chunks, groups, taps, output's
/// channels, input's channels], with the sums over each chunk of pixels.
void correlate_chunks(const Array& input, const Array& output, const Array& out, List<Tile> window,
                      const Tile& chunk, Tiling tiling) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  const Tile across =
      tiling.depthwise() ? ir::full({}, 1, i64) : ir::ceil_div(out.size(4), tiling.depth);
  const Tiles at = unravel(
      ir::program_id(0).to(i64),
      {out.size(0), out.size(1), out.size(2), ir::ceil_div(out.size(3), tiling.channels), across});
  const Tile group = at[1];
  const Tiles tap = unravel(at[2].to(window[0].dtype()), tap_counts(window));
  const Tile channel = at[3] * tiling.channels;
  const Tile deep = tiling.depthwise() ? channel : at[4] * tiling.depth;
  const Tile first = at[0] * chunk * tiling.pixels;
  const Tile end = ir::minimum(first + chunk * tiling.pixels, output.size(1));

  ir::Var sums = ir::zeros({tiling.depthwise() ? tiling.pixels : tiling.channels, tiling.width()},
                           out.dtype());
  for (const Tile pixel : ir::steps(first, end, tiling.pixels)) {
    const Tile rows =
        Pixels(window, pixel, output.size(1), tiling.pixels).load(input[group], tap, deep, tiling);
    const Tile grads = output[group].load({pixel, channel}, {tiling.pixels, tiling.channels});
    sums = tiling.depthwise() ? ir::fma(rows.to(out.dtype()), grads.to(out.dtype()), sums)
                              : ir::dot(grads.transposed(), rows, sums);
  }
  const Array block = out[at[0]][group][at[2]];
  if (tiling.depthwise()) return block.select(1, 0).store({channel}, ir::sum(sums, 0));
  block.store({channel, deep}, sums);
}

const Kernel kFilterRows{"convolution_rows", filter_rows};
const Kernel kCorrelateRows{"convolution_row_weights", correlate_chunks};

/// Fewer channels than this leave most of a vector, or of a matrix instruction, idle.
constexpr int64_t kFewestChannels = 16;
/// A transposed convolution is one launch for each remainder of a place by the stride.
constexpr int64_t kMostPhases = 16;
constexpr int64_t kMostUnrolled = 7;

bool is_depthwise(const Convolution& shapes) {
  return shapes.weight[1] == 1 && shapes.weight[0] == shapes.groups;
}

/// The groups that the kernels see.
int64_t groups_of(const Convolution& shapes) { return is_depthwise(shapes) ? 1 : shapes.groups; }

bool suits(const Convolution& shapes, const Tensor& source, int64_t result_channels) {
  return is_float(source.dtype()) && product(shapes.input) > 0 && product(shapes.output) > 0 &&
         source.size(1) >= kFewestChannels * groups_of(shapes) &&
         2 * result_channels >= kFewestChannels * groups_of(shapes);
}

/// The block that covers `size` at the least cost, if each block costs `overhead` more.
int16_t fitting_block(int64_t size, List<int16_t> blocks, int64_t overhead, int64_t others = 1,
                      int64_t processors = 1) {
  const auto cost = [&](int64_t block) {
    return ceil_div(ceil_div(size, block) * others, processors) * (block + overhead);
  };
  return *std::min_element(blocks.begin(), blocks.end(),
                           [&](int64_t a, int64_t b) { return cost(a) < cost(b); });
}

Tiling choose_tiling(const Convolution& shapes, const Tensor& source, int64_t pixels,
                     int64_t channels) {
  const runtime::Chip& device = chip(source.device());
  const int64_t groups = groups_of(shapes);
  const int64_t depth = source.size(1) / groups;
  if (is_depthwise(shapes)) {
    if (device.simt) return {.pixels = 64, .depth = 0, .channels = 32, .simt = true};
    return {32, 0, fitting_block(channels, {32, 48, 64, 96, 128}, 16)};
  }
  Tiling tiling{.simt = device.simt};
  if (!device.simt) {
    tiling.depth = fitting_block(depth, {16, 32, 48, 64, 96, 128, 256}, 4);
    tiling.channels = fitting_block(channels, {16, 32, 48, 64, 96, 128, 192, 256}, 6);
    tiling.pixels = fitting_block(pixels, {18, 54, 102, 144, 198, 396}, 12,
                                  groups * ceil_div(channels, tiling.channels),
                                  must_be_deterministic ? 1 : parallelism(source.device()));
  } else if (size_of(source.dtype()) == 2) {
    tiling.depth = fitting_block(depth, {32, 64}, 16);
    tiling.channels = fitting_block(channels, {64, 128}, 64);
    tiling.pixels = fitting_block(pixels, {64, 128, 256}, 64,
                                  groups * ceil_div(channels, tiling.channels), device.processors);
    tiling.warps = static_cast<int16_t>(tiling.channels / 16);
    if (tiling.channels == 64) tiling.pixels = std::min<int16_t>(tiling.pixels, 128);
    tiling.stages = tiling.channels == 64 ? 3 : 4;
  } else {
    tiling.depth = 16;
    tiling.channels = fitting_block(channels, {16, 64}, 32);
    tiling.pixels = size_of(source.dtype()) == 8 ? 64 : 128;
  }
  return tiling;
}

/// The dimensions from `rest` on, between `front` and `back`.
Shape order_around(int64_t rank, int64_t rest, IntList front, IntList back) {
  Shape order(front);
  for (int64_t dim = rest; dim < rank; ++dim) order.push_back(dim);
  order.append(back);
  return order;
}

/// A tensor as [groups, rows, channels]. It is copied unless its channels come last already.
struct Rows {
  Rows(const Tensor& planes, int64_t groups)
      : dense(contiguous(permute(planes, order_around(planes.dim(), 2, {0}, {1})))),
        view(dense, {groups, planes.numel() / planes.size(1), planes.size(1) / groups},
             {planes.size(1) / groups, planes.size(1), 1}) {}

  Tensor dense;
  Strided view;
};

/// The weight as [groups, taps..., source's channels, result's channels].
Tensor filters_of(const Convolution& shapes, const Tensor& weight, bool transposed) {
  const int64_t groups = groups_of(shapes);
  Shape sizes{groups, weight.size(0) / groups};
  sizes.append(weight.sizes().drop_front());
  const Shape last = transposed && !is_depthwise(shapes) ? Shape{1, 2} : Shape{2, 1};
  const Shape order = order_around(weight.dim() + 1, 3, {0}, last);
  const Tensor grouped = reshape(weight, sizes);
  // A GPU's products take either kind of channel last.
  const bool either = chip(weight.device()).simt && !is_depthwise(shapes);
  if (either && grouped.stride(2) == 1) return permute(grouped, order);
  if (transposed && !either) return contiguous(permute(grouped, order));
  // With the taps left beside their channel, the copy is one plain transposition.
  return permute(movedim(contiguous(movedim(grouped, {1}, {-1})), {-1}, {1}), order);
}

/// A contiguous tensor as [groups, channels, batch, places...].
Strided by_channel(const Tensor& out, int64_t groups) {
  const int64_t channels = out.size(1) / groups;
  const int64_t area = product(out.sizes().drop_front(2));
  Strided planes(out, {groups, channels, out.size(0)}, {channels * area, area, out.size(1) * area});
  planes.sizes.append(out.sizes().drop_front(2));
  planes.strides.append(contiguous_strides(out.sizes().drop_front(2)));
  return std::move(planes).unspecialised();
}

/// Keeps every `step`-th element along `dim`, from `first` on.
void take_every(Strided& array, size_t dim, int64_t first, int64_t step) {
  array.sizes[dim] = ceil_div(std::max<int64_t>(array.sizes[dim] - first, 0), step);
  if (array.data != nullptr && array.sizes[dim] > 0) {
    array.data += first * array.strides[dim] * size_of(array.dtype);
  }
  array.strides[dim] *= step;
}

/// The type of index that reaches every element of both tensors.
DType index_type(const Convolution& shapes) {
  const int64_t planes = shapes.input[0] * std::max(shapes.input[1], shapes.output[1]);
  return window_index_type(shapes.window, shapes.input, planes);
}

std::optional<PaddedRows> padded_rows(const Convolution& shapes, const Tensor& source,
                                      const Window& window, IntList result) {
  if (is_depthwise(shapes) || index_type(shapes) != ir::i32) return std::nullopt;
  return PaddedRows::of(source, shapes.groups, window, result.drop_front(2), result[1]);
}

/// The source of a convolution, in whichever layout suits it.
class Source {
 public:
  /// `window` covers all that will be asked of it, for a result of the sizes `result`.
  Source(const Convolution& shapes, const Tensor& planes, const Window& window, IntList result)
      : shapes_(shapes), planes_(planes), padded_(padded_rows(shapes, planes, window, result)) {
    if (!padded_) rows_.emplace(planes, groups_of(shapes));
  }

  void filter(const Window& window, const Strided& filters, const Tensor& bias, const Strided& out,
              bool whole) const {
    const Tensor dense = bias.defined() ? contiguous(bias) : bias;
    const Strided biases(dense, out.sizes.list().first(2), {out.sizes[1], 1});
    if (!rows_) return padded_->filter(window, filters, biases, out);
    const int64_t pixels = product(out.sizes.list().drop_front(2));
    Tiling tiling = choose_tiling(shapes_, planes_, pixels, out.sizes[1]);
    tiling.by_planes = whole && !tiling.simt && pixels >= kFewestChannels * out.sizes[2];
    tiling.ragged = rows_->view.sizes[2] % tiling.width() != 0;
    if (tiling.depthwise() && window.size.back() > 0 && window.size.back() <= kMostUnrolled) {
      tiling.unrolled = static_cast<int8_t>(window.size.back());
    }
    const int64_t blocks =
        ceil_div(pixels, tiling.pixels) * ceil_div(out.sizes[1], tiling.channels);
    kFilterRows.launch({out.sizes[0] * blocks}, rows_->view, filters, biases, out,
                       window_arguments(window, planes_.sizes(), out.sizes, index_type(shapes_)),
                       tiling);
  }

 private:
  const Convolution& shapes_;
  const Tensor& planes_;
  std::optional<PaddedRows> padded_;
  std::optional<Rows> rows_;
};

/// The weight from the parts of its gradient, which are [parts, groups, taps, channels, depth].
Tensor weight_from(const Convolution& shapes, const Tensor& sums, DType dtype) {
  const Tensor total =
      permute(sums.size(0) == 1 ? select(sums, 0, 0) : sum(sums, {0}), {0, 2, 3, 1});
  const Tensor weight = Tensor::empty(total.sizes(), dtype, sums.device());
  copy.in_place(weight, total);
  return view(weight, shapes.weight);
}

/// A window of one element that visits every pixel is a plain product with each image, which suits
/// planes that are not too small. `weight` is [result's channels, source's channels].
Tensor multiply_planes(const Convolution& shapes, const Tensor& source, const Tensor& weight,
                       const Tensor& bias, IntList sizes) {
  constexpr int64_t kLeastArea = 256;
  const int64_t area = product(sizes.drop_front(2));
  if (shapes.groups != 1 || product(shapes.window.size) != 1 || area < kLeastArea ||
      shapes.window.is_strided() || source.sizes().drop_front(2) != sizes.drop_front(2) ||
      shapes.window.padding != Shape(shapes.window.rank(), 0) || !source.is_contiguous() ||
      !is_float(source.dtype()) || source.numel() == 0) {
    return {};
  }
  Tensor out = Tensor::empty(sizes, source.dtype(), source.device());
  const int64_t batch = sizes[0];
  const int64_t depth = source.size(1);
  gemm({{weight, {batch, sizes[1], depth}, {0, weight.stride(0), weight.stride(1)}},
        {source, {batch, depth, area}, {depth * area, area, 1}},
        {bias, {batch, sizes[1], area}, {0, bias.defined() ? bias.stride(0) : 0, 0}},
        {out, {batch, sizes[1], area}, {sizes[1] * area, area, 1}}});
  return out;
}

}  // namespace

Tensor convolve_rows(const Convolution& shapes, const Tensor& input, const Tensor& weight,
                     const Tensor& bias) {
  Tensor out = multiply_planes(shapes, input, weight, bias, shapes.output);
  if (out.defined() || !suits(shapes, input, shapes.output[1])) return out;
  out = Tensor::empty(shapes.output, input.dtype(), input.device());
  const Tensor filters = filters_of(shapes, weight, false);
  Source(shapes, input, shapes.window, shapes.output)
      .filter(shapes.window, filters, bias, by_channel(out, groups_of(shapes)), true);
  return out;
}

// The places with one remainder by the stride meet every few taps of the filter, and the source at
// a stride of 1. So each remainder is a forward convolution, which runs backwards over the source.
Tensor convolve_rows_transposed(const Convolution& shapes, const Tensor& output,
                                const Tensor& weight, const Tensor& bias) {
  const Window& window = shapes.window;
  // Counted only as far as the limit, since a product of strides may overflow.
  int64_t phases = 1;
  for (const int64_t stride : window.stride) phases = std::min(phases * stride, kMostPhases + 1);
  Tensor out = multiply_planes(shapes, output, transpose(weight, 0, 1), bias, shapes.input);
  // Gathering patches would waste all phases but one, which on a CPU costs more than idle lanes.
  const int64_t busy = shapes.input[1] * (output.device().is_cpu() ? phases : 1);
  if (out.defined() || phases > kMostPhases || !suits(shapes, output, busy)) return out;
  out = Tensor::empty(shapes.input, output.dtype(), output.device());
  const Tensor all_filters = filters_of(shapes, weight, true);
  Window cover = window;
  Shape largest = shapes.input;
  for (size_t dim = 0; dim < window.rank(); ++dim) {
    const int64_t stride = window.stride[dim];
    cover.stride[dim] = cover.dilation[dim] = 1;
    cover.padding[dim] = std::max<int64_t>(window.span(dim) - 1 - window.padding[dim], 0) / stride;
    cover.size[dim] = cover.padding[dim] + ceil_div(window.padding[dim], stride) + 1;
    largest[dim + 2] = ceil_div(largest[dim + 2], stride);
  }
  const Source source(shapes, output, cover, largest);

  for (int64_t phase = 0; phase < phases; ++phase) {
    Window part = window;
    Strided filters = all_filters;
    Strided target = by_channel(out, groups_of(shapes));
    int64_t rest = phase;
    for (size_t dim = 0; dim < window.rank(); ++dim) {
      const int64_t stride = window.stride[dim];
      const int64_t first_place = std::exchange(rest, rest / stride) % stride;
      const int64_t period = stride / std::gcd(stride, window.dilation[dim]);
      const auto reach = [&](int64_t tap) {
        return first_place + window.padding[dim] - tap * window.dilation[dim];
      };
      int64_t tap = 0;
      while (tap < window.size[dim] && reach(tap) % stride != 0) ++tap;
      part.size[dim] = ceil_div(window.size[dim] - tap, period);
      part.stride[dim] = 1;
      part.padding[dim] = -reach(tap) / stride;
      part.dilation[dim] = -window.dilation[dim] * period / stride;
      take_every(filters, dim + 1, tap, period);
      take_every(target, dim + 3, first_place, stride);
    }
    if (product(target.sizes) > 0) source.filter(part, filters, bias, target, phases == 1);
  }
  return out;
}

Tensor correlate_rows(const Convolution& shapes, const Tensor& input, const Tensor& output) {
  const bool simt = chip(input.device()).simt;
  const bool depthwise = is_depthwise(shapes);
  if (!suits(shapes, input, shapes.output[1]) || (!simt && product(shapes.window.size) == 1))
    return {};
  if (const auto padded = padded_rows(shapes, input, shapes.window, shapes.output))
    return weight_from(shapes, padded->correlate(output), input.dtype());
  const int64_t groups = groups_of(shapes);
  const int64_t channels = shapes.weight[0] / groups;
  const int64_t depth = shapes.weight[1];
  const int64_t taps = product(shapes.window.size);
  const int64_t pixels = output.numel() / output.size(1);

  Tiling tiling = choose_tiling(shapes, input, pixels, channels);
  if (!depthwise && !simt) {
    tiling.pixels = 64;
    tiling.depth = fitting_block(depth, {16, 32, 64, 128, 192, 256}, 6);
  } else if (!depthwise) {
    const bool halves = size_of(input.dtype()) == 2;
    tiling.pixels = halves ? 64 : 16;
    tiling.depth = halves ? fitting_block(depth, {32, 64, 128}, 64) : int16_t{64};
    tiling.stages = 3;
  }
  tiling.ragged = input.size(1) / groups % tiling.width() != 0;
  // The split must not depend on the number of threads, or the result would.
  const int64_t wanted_programs = simt ? chip(input.device()).processors * (depthwise ? 8 : 2) : 32;
  const int64_t blocks = groups * taps * ceil_div(channels, tiling.channels) *
                         (depthwise ? 1 : ceil_div(depth, tiling.depth));
  const int64_t steps = ceil_div(pixels, tiling.pixels);
  const int64_t chunk = ceil_div(steps, std::max<int64_t>(wanted_programs / blocks, 1));
  const int64_t chunks = ceil_div(steps, chunk);
  const Tensor sums = Tensor::empty({chunks, groups, taps, channels, depth},
                                    compute_type(input.dtype()), input.device());
  kCorrelateRows.launch(
      {chunks * blocks}, Rows(input, groups).view, Rows(output, groups).view, sums,
      window_arguments(shapes.window, shapes.input, shapes.output, index_type(shapes)), chunk,
      tiling);
  return weight_from(shapes, sums, input.dtype());
}

}  // namespace rushlight::ops
