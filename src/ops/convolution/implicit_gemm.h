#pragma once

// Convolutions as matrix products whose second factor, the patches under the window, is gathered a
// block at a time and never stored. The three functions are each other's derivatives. They hand
// shapes with many channels on to pixel_rows.h, and those with few in each group to depthwise.h
// on a CPU and to thin_groups.h on a GPU.

#include "rushlight/ops/convolution/window.h"

namespace rushlight::ops {

/// Checked shapes, named as for the forward direction. The one to be computed is not empty.
struct Convolution {
  Shape input;   ///< [batch, in channels, ...]
  Shape weight;  ///< [out channels, in channels / groups, ...]
  Shape output;  ///< [batch, out channels, ...]
  Window window;
  int64_t groups;
};

/// In both, `bias` may be undefined.
Tensor convolve(const Convolution& shapes, const Tensor& input, const Tensor& weight,
                const Tensor& bias);
Tensor convolve_transposed(const Convolution& shapes, const Tensor& output, const Tensor& weight,
                           const Tensor& bias);
/// The gradient of the weight, given that of the output.
Tensor correlate(const Convolution& shapes, const Tensor& input, const Tensor& output);

}  // namespace rushlight::ops
