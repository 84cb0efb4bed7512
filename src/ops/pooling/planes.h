#pragma once

// A pool treats each plane, the last dimensions of one channel of one image, alike.

#include "rushlight/ops/convolution/window.h"

namespace rushlight::ops {

/// A program's block. Its planes share the work of finding where each pixel's window lies.
inline constexpr int64_t kPoolPlanes = 8;
inline constexpr int64_t kPoolPixels = 128;

/// Raises unless `input` is [channels, ...] or [batch, channels, ...], with `rank` dimensions
/// after.
void check_pool_input(std::string_view op, const Tensor& input, int64_t rank);
/// The window of a pool, whose stride is its size unless given.
Window pool_window(std::string_view op, const Tensor& input, int64_t rank, IntList size,
                   IntList stride, IntList padding, IntList dilation);
/// `sizes` with other last dimensions.
Shape with_plane(IntList sizes, IntList plane);

/// A contiguous tensor, or an undefined one, as [planes, pixels].
Strided as_planes(const Tensor& dense, size_t rank);
Grid pool_grid(const Strided& out);

/// Where a program's block lies, inside a kernel.
struct PoolBlock {
  explicit PoolBlock(const Array& out);

  /// The element at `offsets` in each plane of `input`, or `other` where not `inside`.
  Tile gather(const Array& input, const Tile& offsets, const Tile& inside, double other) const;

  Tile plane;
  Tile pixel;
  Tile pixels;  ///< The index of each.
  Tile valid;
};

}  // namespace rushlight::ops
