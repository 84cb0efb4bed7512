#pragma once

// The skeleton of every random op: where the bits come from, and which element gets them.

#include "rushlight/ops/kernel.h"
#include "rushlight/tensor/box.h"

namespace rushlight::ops {

/// Turns random bits into samples. Kernels are specialised on its address, so it must live for
/// good.
struct Distribution {
  std::string_view name;
  /// `draws` are u32 or u64, and there is one sample for each.
  Tiles (*transform)(List<Tile> draws, List<Tile> numbers, DType result);
  /// How many draws are transformed together: 1 or 2.
  int32_t group = 1;
};

struct Sampling {
  const Distribution& distribution;
  /// Whether a draw has 64 bits rather than 32.
  bool wide;
  SmallVector<Argument, 2> numbers;
  /// On the CPU, how far apart the two draws of a group are, and its two samples. There the number
  /// of samples must be a multiple of twice this.
  int32_t spacing = 1;
};

/// Fills `out`, of any strides, in the order in which its elements lie in memory. A null
/// `generator` means the default one. A meta tensor draws nothing.
void sample_into(const Tensor& out, const Sampling& sampling, Generator* generator);

/// The elements of a dense tensor as one row, in the order in which they lie in memory.
Tensor in_memory_order(const Tensor& dense);

/// Uniform on [0, 1): an f32 from a u32, or an f64 from a u64.
Tile unit_interval(const Tile& draw);

/// Raises unless `dtype` is a float.
void check_float_samples(std::string_view op, DType dtype);

}  // namespace rushlight::ops
