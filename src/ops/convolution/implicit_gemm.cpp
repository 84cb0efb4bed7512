#include "rushlight/ops/convolution/implicit_gemm.h"

#include <algorithm>

#include "rushlight/ops/convolution/depthwise.h"
#include "rushlight/ops/convolution/pixel_rows.h"
#include "rushlight/ops/convolution/thin_groups.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// A "tap" is one channel at one place in the window, and a "pixel" is one place of the window.
struct Tiling {
  int16_t channels;
  int16_t taps;
  int16_t pixels;
  /// Whether the pixels are those of the input, and the patches come from the output.
  bool transposed;
  /// Whether neighbouring pixels read neighbouring elements, even from one row to the next.
  bool consecutive;

  int32_t warps() const { return channels > 128 ? 8 : 4; }
};

/// Gathers [taps, pixels] blocks from the contiguous planes of one group of one image. The address
/// of an element is the sum of a part that depends on its tap and one that depends on its pixel.
class Patches {
 public:
  struct Side {
    Tile offsets;
    Tile valid;
    Tiles positions;
    Tiles phases;  ///< When transposed, a tap meets only the pixels with which it shares these.
  };

  Patches(List<Tile> window, Tiling tiling) : axes_(window_axes(window)), tiling_(tiling) {}

  Side pixels(const Tile& first, const Tile& count) const {
    const Tile index = first.to(index_type()) + ir::arange(tiling_.pixels);
    Tiles sizes;
    for (const WindowAxis& axis : axes_)
      sizes.push_back(tiling_.transposed ? axis.input : axis.output);
    Side side{.valid = index < count.to(index_type()), .positions = unravel(index, sizes)};
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      Tile& position = side.positions[dim];
      if (!tiling_.consecutive) {
        position = tiling_.transposed ? strided_back(position + axes_[dim].padding, dim, side)
                                      : position * axes_[dim].stride - axes_[dim].padding;
      }
    }
    side.offsets = tiling_.consecutive ? index : ravel(ir::zeros({}, index_type()), side.positions);
    return side;
  }

  Side taps(const Tile& first, const Tile& count) const {
    const Tile index = first.to(index_type()) + ir::arange(tiling_.taps);
    Tiles sizes{count};
    for (const WindowAxis& axis : axes_) sizes.push_back(axis.size);
    const Tiles coordinates = unravel(index, sizes);
    Side side{.valid = index < count.to(index_type())};
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      Tile reach = coordinates[dim + 1] * axes_[dim].dilation;
      if (tiling_.consecutive) {
        reach = reach - axes_[dim].padding;
      } else if (tiling_.transposed) {
        reach = strided_back(reach, dim, side);
      }
      side.positions.push_back(tiling_.transposed ? -reach : reach);
    }
    side.offsets = ravel(coordinates[0], side.positions);
    return side;
  }

  Tile load(const Tile& planes, const Side& taps, const Side& pixels) const {
    Tile mask = taps.valid.unsqueeze(1) & pixels.valid;
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      mask =
          mask & is_within(taps.positions[dim].unsqueeze(1) + pixels.positions[dim], length(dim));
      if (!taps.phases.empty()) mask = mask & (taps.phases[dim].unsqueeze(1) == pixels.phases[dim]);
    }
    return ir::load((planes + taps.offsets).unsqueeze(1) + pixels.offsets, mask);
  }

 private:
  DType index_type() const { return axes_[0].size.dtype(); }
  Tile length(size_t dim) const {
    return tiling_.transposed ? axes_[dim].output : axes_[dim].input;
  }

  Tile ravel(Tile offset, List<Tile> positions) const {
    for (size_t dim = 0; dim < axes_.size(); ++dim) offset = offset * length(dim) + positions[dim];
    return offset;
  }

  Tile strided_back(const Tile& position, size_t dim, Side& side) const {
    const Tile quotient = position / axes_[dim].stride;
    side.phases.push_back(position - quotient * axes_[dim].stride);
    return quotient;
  }

  std::vector<WindowAxis> axes_;
  Tiling tiling_;
};

/// `source` and `out` are [batch, groups, channels, pixels], and `filters` [groups, channels,
/// taps].
void filter_patches(const Array& source, const Array& filters, const Array& bias, const Array& out,
                    List<Tile> window, Tiling tiling) {
  const Tiles at = unravel(ir::program_id(0).to(ir::i64),
                           {out.size(0), out.size(1), ir::ceil_div(out.size(2), tiling.channels),
                            ir::ceil_div(out.size(3), tiling.pixels)});
  const Tile image = at[0];
  const Tile group = at[1];
  const Tile channel = at[2] * tiling.channels;
  const Tile pixel = at[3] * tiling.pixels;

  kernel_options().warps = tiling.warps();
  const Patches patches(window, tiling);
  const Patches::Side pixels = patches.pixels(pixel, out.size(3));
  ir::Var sums = ir::zeros({tiling.channels, tiling.pixels}, compute_type(out.dtype()));
  for (const Tile tap : ir::steps(filters.size(2), tiling.taps)) {
    const Tile weights = filters[group].load({channel, tap}, {tiling.channels, tiling.taps});
    const Tile values =
        patches.load(source[image][group].base, patches.taps(tap, filters.size(2)), pixels);
    sums = is_float(out.dtype()) ? ir::dot(weights, values, sums) : sums + weights * values;
  }
  if (bias.base.defined()) sums += bias[group].load({channel}, {tiling.channels}).unsqueeze(1);
  out[image][group].store({channel, pixel}, sums);
}

/// `out` is [chunks, groups, channels, taps], with the sums over each chunk of images.
void correlate_patches(const Array& input, const Array& output, const Array& out, List<Tile> window,
                       const Tile& chunk, Tiling tiling) {
  const Tiles at = unravel(ir::program_id(0).to(ir::i64),
                           {out.size(0), out.size(1), ir::ceil_div(out.size(2), tiling.channels),
                            ir::ceil_div(out.size(3), tiling.taps)});
  const Tile group = at[1];
  const Tile channel = at[2] * tiling.channels;
  const Tile tap = at[3] * tiling.taps;
  const Tile first_image = at[0] * chunk;

  kernel_options().warps = tiling.warps();
  const Patches patches(window, tiling);
  const Patches::Side taps = patches.taps(tap, out.size(3));
  ir::Var sums = ir::zeros({tiling.taps, tiling.channels}, out.dtype());
  for (const Tile pixel : ir::steps(output.size(3), tiling.pixels)) {
    const Patches::Side pixels = patches.pixels(pixel, output.size(3));
    for (const Tile image :
         ir::steps(first_image, ir::minimum(first_image + chunk, output.size(0)), 1)) {
      const Tile block =
          output[image][group].load({channel, pixel}, {tiling.channels, tiling.pixels});
      sums =
          ir::dot(patches.load(input[image][group].base, taps, pixels), block.transposed(), sums);
    }
  }
  out[at[0]][group].store({channel, tap}, sums.transposed());
}

const Kernel kFilterPatches{"convolution", filter_patches};
const Kernel kCorrelatePatches{"convolution_weights", correlate_patches};

Strided with_sizes(const Tensor& dense, IntList sizes) {
  return {dense, sizes, contiguous_strides(sizes)};
}

Strided grouped_planes(const Tensor& dense, int64_t groups) {
  return with_sizes(
      dense, {dense.size(0), groups, dense.size(1) / groups, product(dense.sizes().drop_front(2))});
}

WindowArguments arguments_of(const Convolution& shapes) {
  return window_arguments(shapes.window, shapes.input, shapes.output,
                          std::max(shapes.input[1], shapes.output[1]));
}

Tiling choose_tiling(const Convolution& shapes, int64_t channels, int64_t taps, bool transposed,
                     const Tensor& source) {
  const bool consecutive = !shapes.window.is_strided() &&
                           shapes.input.list().drop_front(3) == shapes.output.list().drop_front(3);
  // There is no `dot` of wide integers, so they take one tap at a time.
  if (is_integer(source.dtype())) return {8, 1, 64, transposed, consecutive};
  // Patches are computed for whole blocks of taps, so a short filter gets short blocks.
  const int16_t tap_block = taps <= 16 ? 16 : 32;
  if (chip(source.device()).simt) {
    // Tensor cores outrun the gathering of patches, so each patch should serve many channels.
    if (is_narrow_float(source.dtype()) && channels >= 128 && taps >= 64) {
      return {static_cast<int16_t>(channels >= 256 ? 256 : 128), 64, 64, transposed, consecutive};
    }
    return {static_cast<int16_t>(channels <= 16 ? 16 : 64), tap_block, 64, transposed, consecutive};
  }
  if (channels == 1) return {1, 1, 1024, transposed, consecutive};
  if (taps % 128 == 0 || taps > 1024) return {128, 128, 256, transposed, consecutive};
  return {256, taps % 64 == 0 || taps > 256 ? int16_t{64} : tap_block, 256, transposed,
          consecutive};
}

/// `filters` has a row for each channel of the result.
Tensor filter(const Convolution& shapes, const Tensor& source, const Tensor& filters,
              const Tensor& bias, bool transposed) {
  if (has_thin_groups(shapes, source))
    return filter_thin(shapes, source, filters, bias, transposed);
  Tensor out =
      Tensor::empty(transposed ? shapes.input : shapes.output, source.dtype(), source.device());
  const Strided planes = grouped_planes(out, shapes.groups);
  const int64_t channels = planes.sizes[2];
  const int64_t taps = source.size(1) / shapes.groups * product(shapes.window.size);
  const Tiling tiling = choose_tiling(shapes, channels, taps, transposed, source);
  const int64_t blocks =
      ceil_div(channels, tiling.channels) * ceil_div(planes.sizes[3], tiling.pixels);
  kFilterPatches.launch(
      {out.size(0) * shapes.groups * blocks}, grouped_planes(contiguous(source), shapes.groups),
      with_sizes(contiguous(filters), {shapes.groups, channels, taps}),
      with_sizes(bias.defined() ? contiguous(bias) : bias, {shapes.groups, channels}), planes,
      arguments_of(shapes), tiling);
  return out;
}

}  // namespace

Tensor convolve(const Convolution& shapes, const Tensor& input, const Tensor& weight,
                const Tensor& bias) {
  if (Tensor out = convolve_planes(shapes, input, weight, bias); out.defined()) return out;
  if (Tensor out = convolve_rows(shapes, input, weight, bias); out.defined()) return out;
  return filter(shapes, input, weight, bias, false);
}

Tensor convolve_transposed(const Convolution& shapes, const Tensor& output, const Tensor& weight,
                           const Tensor& bias) {
  if (Tensor out = convolve_planes_transposed(shapes, output, weight, bias); out.defined())
    return out;
  if (Tensor out = convolve_rows_transposed(shapes, output, weight, bias); out.defined())
    return out;
  const Tensor grouped = reshape(weight, {shapes.groups, weight.size(0) / shapes.groups,
                                          weight.size(1), product(shapes.window.size)});
  return filter(shapes, output, transpose(grouped, 1, 2), bias, true);
}

Tensor correlate(const Convolution& shapes, const Tensor& input, const Tensor& output) {
  if (!is_float(input.dtype())) {
    fail<NotImplementedError>("the gradient of a convolution's weight needs floats");
  }
  if (Tensor out = correlate_rows(shapes, input, output); out.defined()) return out;
  if (has_thin_groups(shapes, input)) return correlate_thin(shapes, input, output);
  // Enough programs for a large GPU. The split must not depend on the number of threads, or the
  // result would.
  const int64_t wanted_programs = chip(input.device()).simt ? 512 : 32;
  const int64_t batch = shapes.input[0];
  const int64_t channels = shapes.weight[0] / shapes.groups;
  const int64_t taps = product(shapes.weight.list().drop_front());
  const Tiling tiling = choose_tiling(shapes, channels, taps, false, input);
  const int64_t blocks =
      shapes.groups * ceil_div(channels, tiling.channels) * ceil_div(taps, tiling.taps);
  const int64_t chunk = std::max<int64_t>(std::min(batch * blocks / wanted_programs, batch), 1);
  const int64_t chunks = ceil_div(batch, chunk);
  const Tensor sums = Tensor::empty({chunks, shapes.groups, channels, taps},
                                    compute_type(input.dtype()), input.device());
  kCorrelatePatches.launch({chunks * blocks}, grouped_planes(contiguous(input), shapes.groups),
                           grouped_planes(contiguous(output), shapes.groups), sums,
                           arguments_of(shapes), chunk, tiling);
  return to_dtype(view(chunks == 1 ? sums : sum(sums, {0}), shapes.weight), input.dtype());
}

}  // namespace rushlight::ops
