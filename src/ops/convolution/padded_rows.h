#pragma once

// Convolutions that a GPU's copy engine can feed. The source is copied into a grid with a row of
// channels for each pixel, and with the padding in place. The pixels that one tap meets are then
// consecutive rows, shifted by the tap. A stride sorts the pixels into one grid for each remainder,
// or "phase". Results are worked out for the whole grid, and those on its padding are dropped.

#include <optional>

#include "rushlight/ops/convolution/window.h"

namespace rushlight::ops {

class PaddedRows {
 public:
  /// `planes` for a `window` that has these `places`. Gives nothing if the chip or the type does
  /// not suit, or if most of the grid would be padding. 32 bits must index both the planes and the
  /// result.
  static std::optional<PaddedRows> of(const Tensor& planes, int64_t groups, const Window& window,
                                      IntList places, int64_t result_channels);

  /// `part` has the window's stride, and reaches no further. Its dilation may be negative.
  /// `filters` is [groups, taps..., source's channels, channels], `bias` [groups, channels] and
  /// `out` [groups, channels, batch, places...].
  void filter(const Window& part, const Strided& filters, const Strided& bias,
              const Strided& out) const;

  /// The gradient of the weight as [parts, groups, taps, output's channels, source's channels],
  /// whose parts must be added.
  Tensor correlate(const Tensor& output) const;

 private:
  PaddedRows(const Tensor& planes, int64_t groups, Window window, IntList lengths);

  /// The phases along each dimension, the batch, and the length along each dimension.
  SmallVector<Argument, 7> grid_arguments() const;

  Window window_;
  Shape grid_;
  Tensor memory_;
  Strided rows_ = Tensor();  ///< [groups, phases, rows, channels]
};

}  // namespace rushlight::ops
