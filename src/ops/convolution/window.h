#pragma once

// What convolutions and pools share: a window that slides over the last dimensions of a tensor.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// Each member has an entry for each dimension that the window slides over.
struct Window {
  /// Raises for a size, stride or dilation below 1, or negative padding. One number stands for all
  /// `rank` dimensions.
  Window(std::string_view op, int64_t rank, IntList size, IntList stride, IntList padding,
         IntList dilation);

  size_t rank() const { return size.size(); }
  bool is_strided() const { return stride != Shape(rank(), 1); }
  /// How many elements lie from the first tap to the last.
  int64_t span(size_t dim) const { return dilation[dim] * (size[dim] - 1) + 1; }
  /// How many places the window has over the last dimensions of `input`. With `ceil_mode` the last
  /// may hang over the end. Raises if there is none.
  Shape places(IntList input, bool ceil_mode = false) const;

  std::string_view op;
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
};

/// `values` with an entry for each of `rank` dimensions, none below `least`.
Shape per_dimension(std::string_view op, std::string_view name, IntList values, int64_t rank,
                    int64_t least);

/// One dimension of a window, inside a kernel.
struct WindowAxis {
  Tile input;
  Tile output;
  Tile size;
  Tile stride;
  Tile padding;
  Tile dilation;
};

using WindowArguments = SmallVector<Argument, 18>;

/// 32 bits if they can index `channels` planes of `input`, which is quicker, and else 64.
DType window_index_type(const Window& window, IntList input, int64_t channels);
/// What `window_axes` reads, as numbers of `dtype`.
WindowArguments window_arguments(const Window& window, IntList input, IntList output, DType dtype);
inline WindowArguments window_arguments(const Window& window, IntList input, IntList output,
                                        int64_t channels) {
  return window_arguments(window, input, output, window_index_type(window, input, channels));
}
std::vector<WindowAxis> window_axes(List<Tile> arguments);

/// The coordinates of a row-major `index`. The first is not wrapped, so its size is not read.
Tiles unravel(Tile index, List<Tile> sizes);
/// Whether 0 <= index < size.
Tile is_within(const Tile& index, const Tile& size);

}  // namespace rushlight::ops
