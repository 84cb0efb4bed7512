#include "rushlight/ops/convolution/padded_rows.h"

#include <algorithm>
#include <limits>

#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using ir::i64;
using ir::u32;

constexpr int64_t kVector = 8;
/// The elements in a line of the cache, and in a swizzled row of shared memory.
constexpr int64_t kLine = 64;

Tile block_count(const Tile& size, int64_t block) { return ir::ceil_div(size.to(u32), block); }
Tile counting_from(const Tile& first, int64_t count) { return first + ir::arange(count).to(u32); }

/// A kernel's view of the grid. All its numbers are u32.
class PaddedGrid {
 public:
  PaddedGrid(List<Tile> window, List<Tile> sizes, bool strided) : sizes_(sizes) {
    Tiles numbers;
    for (const Tile& number : window) numbers.push_back(number.to(u32));
    axes_ = window_axes(numbers);
    for (size_t dim = 0; !strided && dim < rank(); ++dim)
      axes_[dim].stride = sizes_[dim] = ir::full({}, 1, u32);
  }

  Tiles along(Tile WindowAxis::* member) const {
    Tiles numbers;
    for (const WindowAxis& axis : axes_) numbers.push_back(axis.*member);
    return numbers;
  }

  struct Spot {
    Tile phase;
    Tile row;
    Tile exists;
  };

  /// Where the pixel at `coordinates` lies. They count from the start of the padding.
  Spot locate(const Tile& image, List<Tile> coordinates) const {
    Spot spot{ir::zeros({}, u32), image, ir::full({}, true, ir::i1)};
    for (size_t dim = 0; dim < rank(); ++dim) {
      const Tile place = coordinates[dim] / axes_[dim].stride;
      const Tile phase = coordinates[dim] - place * axes_[dim].stride;
      spot = {spot.phase * sizes_[dim] + phase, spot.row * length(dim) + place,
              spot.exists & (phase < sizes_[dim]) & (place < length(dim))};
    }
    return spot;
  }

  /// The phase that a tap reads, and how many rows further on.
  Spot shift_of(List<Tile> tap) const {
    Tiles reach;
    for (size_t dim = 0; dim < rank(); ++dim)
      reach.push_back(axes_[dim].padding + tap[dim] * axes_[dim].dilation);
    return locate(ir::zeros({}, u32), reach);
  }

  /// `rows` count on through the phases.
  Tile is_pixel(const Tile& rows) const {
    const Tiles at = unravel(rows, sizes_);
    Tile inside = at[0] < sizes_[0];
    for (size_t dim = 0; dim < rank(); ++dim) {
      const WindowAxis& axis = axes_[dim];
      inside = inside & (at[rank() + 1 + dim] * axis.stride + at[dim] - axis.padding < axis.input);
    }
    return inside;
  }

  /// The image and the place of the window that each of `rows` starts.
  Tiles places_of(const Tile& rows) const {
    return unravel(rows, sizes_.list().drop_front(rank()));
  }

 private:
  size_t rank() const { return axes_.size(); }
  Tile length(size_t dim) const { return sizes_[rank() + 1 + dim]; }

  std::vector<WindowAxis> axes_;
  Tiles sizes_;
};

struct CopyBlock {
  int32_t pixels;
  int32_t channels;
};

/// `planes` is [groups, batch, channels, pixels], and `rows` [groups, rows of all phases,
/// channels]. A program moves one block, and clears its share of the padding.
void copy_to_grid(const Array& planes, const Array& rows, List<Tile> window, List<Tile> sizes,
                  const Tile& rows_in_phase, CopyBlock block, bool strided) {
  const PaddedGrid grid(window, sizes, strided);
  const Tile batch = planes.size(1).to(u32);
  const Tile across = block_count(planes.size(3), block.pixels);
  const Tiles at = unravel(ir::program_id(0).to(u32), {rows.size(0), batch, across,
                                                       block_count(rows.size(2), block.channels)});
  const Tile channel = at[3].to(i64) * block.channels;
  const auto store = [&](const Tile& row, const Tile& wanted, const Tile& values) {
    const Tile channels = ir::arange(block.channels);
    const Tile starts = rows[at[0]].base + channel + row.to(i64) * rows.stride(1);
    ir::store(starts.unsqueeze(1) + channels, values,
              wanted.unsqueeze(1) & (channels < (rows.size(2) - channel).to(ir::i32)));
  };

  const Tile pixels = counting_from(at[2] * block.pixels, block.pixels);
  Tiles coordinates = unravel(pixels, grid.along(&WindowAxis::input));
  const Tiles padding = grid.along(&WindowAxis::padding);
  for (size_t dim = 0; dim < padding.size(); ++dim)
    coordinates[dim] = coordinates[dim] + padding[dim];
  const PaddedGrid::Spot spot = grid.locate(at[1], coordinates);
  store(spot.phase * rows_in_phase + spot.row, spot.exists & (pixels < planes.size(3).to(u32)),
        planes[at[0]][at[1]]
            .load({channel, at[2].to(i64) * block.pixels}, {block.channels, block.pixels})
            .transposed());

  for (const Tile first : ir::steps((at[1] * across + at[2]).to(i64) * block.pixels, rows.size(1),
                                    (batch * across).to(i64) * block.pixels)) {
    const Tile row = counting_from(first.to(u32), block.pixels);
    store(row, (row < rows.size(1).to(u32)) & ~grid.is_pixel(row),
          ir::zeros({block.pixels, block.channels}, rows.dtype()));
  }
}

struct Tiling {
  int16_t rows;
  int16_t depth;     ///< Channels of the source.
  int16_t channels;  ///< Of the result.
  int16_t warps;
  int16_t stages;
};

/// The arrays are as in PaddedRows. The window's padding is where its first tap lies in the grid.
void filter_grid(const Array& source, const Array& filters, const Array& bias, const Array& out,
                 List<Tile> window, List<Tile> sizes, const Tile& steps, Tiling tiling,
                 bool strided) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  const PaddedGrid grid(window, sizes, strided);
  const Tiles blocks{out.size(0).to(u32), block_count(source.size(2), tiling.rows),
                     block_count(out.size(1), tiling.channels)};
  Tiles counts = grid.along(&WindowAxis::size);
  counts.push_back(block_count(source.size(3), tiling.depth));

  for (const Tile item :
       ir::steps(ir::program_id(0), (blocks[0] * blocks[1] * blocks[2]).to(ir::i32),
                 ir::num_programs(0))) {
    const Tiles at = unravel(item.to(u32), blocks);
    const Tile group = at[0];
    const Tile row = at[1] * tiling.rows;
    const Tile channel = at[2].to(i64) * tiling.channels;
    ir::Var sums = ir::zeros({tiling.rows, tiling.channels}, ir::f32);
    for (const Tile step : ir::steps(steps)) {
      const Tiles tap = unravel(step.to(u32), counts);
      const PaddedGrid::Spot shift = grid.shift_of(tap);
      const Tile deep = tap.back().to(i64) * tiling.depth;
      Array filter = filters[group];
      for (size_t dim = 0; filter.rank() > 2; ++dim) filter = filter[tap[dim]];
      const Tile rows =
          source[group][shift.phase].load({row + shift.row, deep}, {tiling.rows, tiling.depth});
      sums = ir::dot(rows, filter.load({deep, channel}, {tiling.depth, tiling.channels}), sums);
    }
    if (bias.base.defined()) sums += bias[group].load({channel}, {tiling.channels});

    const Tiles places = grid.places_of(counting_from(row, tiling.rows));
    Tile offsets = ir::zeros({}, u32);
    Tile inside = ir::full({}, true, ir::i1);
    for (int64_t dim = 2; dim < out.rank(); ++dim) {
      offsets = offsets + places[dim - 2] * out.stride(dim).to(u32);
      inside = inside & (places[dim - 2] < out.size(dim).to(u32));
    }
    const Tile channels = counting_from(channel.to(u32), tiling.channels);
    ir::store(out[group].base + (offsets.unsqueeze(1) + channels * out.stride(1).to(u32)), sums,
              inside.unsqueeze(1) & (channels < out.size(1).to(u32)));
  }
}

/// `input` and `output` are grids of the same lengths, and `out` has the sums over each chunk of
/// their rows.
void correlate_grids(const Array& input, const Array& output, const Array& out, List<Tile> window,
                     List<Tile> sizes, const Tile& chunk, Tiling tiling, bool strided) {
  kernel_options().warps = tiling.warps;
  kernel_options().stages = tiling.stages;
  const PaddedGrid grid(window, sizes, strided);
  const Tiles at =
      unravel(ir::program_id(0).to(u32),
              {out.size(0), out.size(1).to(u32), out.size(2).to(u32),
               block_count(out.size(3), tiling.channels), block_count(out.size(4), tiling.depth)});
  const Tile group = at[1];
  const PaddedGrid::Spot shift = grid.shift_of(unravel(at[2], grid.along(&WindowAxis::size)));
  const Tile channel = at[3].to(i64) * tiling.channels;
  const Tile deep = at[4].to(i64) * tiling.depth;
  const Tile first = at[0].to(i64) * chunk;

  ir::Var sums = ir::zeros({tiling.channels, tiling.depth}, ir::f32);
  for (const Tile row : ir::steps(first, ir::minimum(first + chunk, output.size(2)), tiling.rows)) {
    const Tile grads = output[group][0].load({row, channel}, {tiling.rows, tiling.channels});
    const Tile rows = input[group][shift.phase].load({row + shift.row.to(i64), deep},
                                                     {tiling.rows, tiling.depth});
    sums = ir::dot(grads.transposed(), rows, sums);
  }
  out[at[0]][group][at[2]].store({channel, deep}, sums);
}

const Kernel kCopyToGrid{"convolution_grid", copy_to_grid};
const Kernel kFilterGrid{"convolution_shifted", filter_grid};
const Kernel kCorrelateGrids{"convolution_shifted_weights", correlate_grids};

/// The power of two from 16 to `largest` that holds `size`, if there is one.
int16_t side_for(int64_t size, int64_t largest) {
  return static_cast<int16_t>(std::clamp<int64_t>(next_power_of_2(size), 16, largest));
}

int16_t stages_for(int64_t slot_elements, int64_t bytes) {
  return static_cast<int16_t>(std::min<int64_t>(bytes / (2 * slot_elements), 8));
}

int64_t blocks_of(const Strided& rows, int64_t channels, Tiling tiling) {
  return rows.sizes[0] * ceil_div(rows.sizes[2], tiling.rows) * ceil_div(channels, tiling.channels);
}

/// A block costs its products, and the loads that feed them.
Tiling filter_tiling(const Strided& rows, int64_t channels, const runtime::Chip& gpu) {
  Tiling best{};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& [height, width] :
       {std::pair<int16_t, int16_t>{128, 256}, {128, 128}, {128, 64}, {256, 32}}) {
    Tiling tiling{height, side_for(rows.sizes[3], kLine), side_for(channels, width), 8};
    tiling.stages =
        stages_for(int64_t{tiling.rows + tiling.channels} * tiling.depth, gpu.near_bytes - 4096);
    const int64_t cost = ceil_div(blocks_of(rows, channels, tiling), gpu.processors) *
                         (tiling.rows * tiling.channels + 64 * (tiling.rows + tiling.channels));
    if (cost < least) std::tie(best, least) = std::pair(tiling, cost);
  }
  return best;
}

/// How long the grid must be along `dim`. Where it can, the padding after one line is also that
/// before the next.
int64_t length_of(const Window& window, size_t dim, int64_t input, int64_t places) {
  const int64_t stride = window.stride[dim];
  const int64_t reached = places + (window.span(dim) - 1) / stride;
  return std::min(reached, std::max({places, ceil_div(window.padding[dim] + input, stride),
                                     reached - window.padding[dim] / stride}));
}

int64_t phases_of(const Window& window, size_t dim) {
  return std::min(window.stride[dim], window.span(dim));
}

/// Rows start on lines of the cache, or share them evenly.
int64_t pitch_of(int64_t channels) {
  return channels > kLine ? round_up(channels, kLine) : side_for(channels, kLine);
}

}  // namespace

std::optional<PaddedRows> PaddedRows::of(const Tensor& planes, int64_t groups, const Window& window,
                                         IntList places, int64_t result_channels) {
  constexpr double kMostWaste = 2.5;
  constexpr double kMostElements = 1 << 30;
  if (chip(planes.device()).architecture != "sm_90" || !is_narrow_float(planes.dtype()))
    return std::nullopt;
  Shape lengths;
  double waste = 1;
  // A bound on the size of the grid, and of one for the result.
  auto elements = static_cast<double>(planes.size(0) * groups *
                                      pitch_of(std::max(planes.size(1), result_channels) / groups));
  for (size_t dim = 0; dim < window.rank(); ++dim) {
    lengths.push_back(length_of(window, dim, planes.sizes()[dim + 2], places[dim]));
    waste *= static_cast<double>(lengths[dim]) / static_cast<double>(places[dim]);
    elements *= static_cast<double>(lengths[dim] * phases_of(window, dim));
  }
  if (waste > kMostWaste || elements > kMostElements) return std::nullopt;
  return PaddedRows(planes, groups, window, lengths);
}

PaddedRows::PaddedRows(const Tensor& planes, int64_t groups, Window window, IntList lengths)
    : window_(std::move(window)) {
  const int64_t batch = planes.size(0);
  for (size_t dim = 0; dim < window_.rank(); ++dim) grid_.push_back(phases_of(window_, dim));
  const int64_t phases = product(grid_);
  grid_.push_back(batch);
  grid_.append(lengths);
  const int64_t count = batch * product(lengths);
  const int64_t channels = planes.size(1) / groups;
  const int64_t pitch = pitch_of(channels);
  const int64_t written = round_up(channels, kVector);
  memory_ = Tensor::empty({groups, phases, count, pitch}, planes.dtype(), planes.device());
  rows_ = Strided(memory_, {groups, phases, count, channels}, memory_.strides());

  const int64_t area = product(planes.sizes().drop_front(2));
  const Tensor flat = reshape(planes, {batch, planes.size(1), area});
  const CopyBlock block = channels <= 16 ? CopyBlock{256, 16} : CopyBlock{64, 64};
  kCopyToGrid.launch(
      {groups * batch * ceil_div(area, block.pixels) * ceil_div(written, block.channels)},
      Strided(flat, {groups, batch, channels, area},
              {channels * flat.stride(1), flat.stride(0), flat.stride(1), flat.stride(2)}),
      Strided(memory_, {groups, phases * count, written}, {phases * count * pitch, pitch, 1}),
      window_arguments(window_, planes.sizes(), lengths, ir::i32), grid_arguments(),
      Argument(count, u32), block, window_.is_strided());
}

SmallVector<Argument, 7> PaddedRows::grid_arguments() const {
  SmallVector<Argument, 7> arguments;
  for (const int64_t size : grid_) arguments.push_back({size, u32});
  return arguments;
}

void PaddedRows::filter(const Window& part, const Strided& filters, const Strided& bias,
                        const Strided& out) const {
  const runtime::Chip& gpu = chip(memory_.device());
  const Tiling tiling = filter_tiling(rows_, out.sizes[1], gpu);
  Window shifted = part;
  for (size_t dim = 0; dim < part.rank(); ++dim)
    shifted.padding[dim] = window_.padding[dim] - part.padding[dim];
  kFilterGrid.launch({std::min(blocks_of(rows_, out.sizes[1], tiling), gpu.processors)}, rows_,
                     filters, bias, out, window_arguments(shifted, grid_, grid_, ir::i32),
                     grid_arguments(),
                     Argument(product(part.size) * ceil_div(rows_.sizes[3], tiling.depth), ir::i32),
                     tiling, window_.is_strided());
}

Tensor PaddedRows::correlate(const Tensor& output) const {
  const int64_t groups = rows_.sizes[0];
  const auto rank = static_cast<int64_t>(window_.rank());
  const PaddedRows grads(output, groups, Window(window_.op, rank, {1}, {1}, {0}, {1}),
                         grid_.list().last(rank));
  const int64_t channels = grads.rows_.sizes[3];
  const int64_t depth = rows_.sizes[3];
  const int64_t taps = product(window_.size);
  const runtime::Chip& gpu = chip(output.device());

  Tiling tiling{64, side_for(depth, 128), side_for(channels, 128), 4};
  if (tiling.channels == 128) tiling.warps = 8;
  if (tiling.channels + tiling.depth <= kLine) tiling.rows = 128;
  // Small blocks share a multiprocessor.
  const int64_t resident = tiling.warps == 8 ? 1 : 3;
  tiling.stages = stages_for(int64_t{tiling.channels + tiling.depth} * tiling.rows,
                             (gpu.near_bytes - 4096) / resident);
  const int64_t blocks =
      groups * taps * ceil_div(channels, tiling.channels) * ceil_div(depth, tiling.depth);
  const int64_t wanted = std::max<int64_t>(resident * gpu.processors / blocks, 1);
  const int64_t chunk = round_up(ceil_div(rows_.sizes[2], wanted), int64_t{4} * tiling.rows);
  const int64_t chunks = ceil_div(rows_.sizes[2], chunk);
  Tensor sums = Tensor::empty({chunks, groups, taps, channels, depth}, ir::f32, output.device());
  Window shifted = window_;
  shifted.padding = Shape(rank, 0);
  kCorrelateGrids.launch({chunks * blocks}, rows_, grads.rows_, sums,
                         window_arguments(shifted, grid_, grid_, ir::i32), grid_arguments(), chunk,
                         tiling, window_.is_strided());
  return sums;
}

}  // namespace rushlight::ops
