#pragma once

// The skeleton of every elementwise kernel: broadcasting, strides and threads.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// Computes a block of results. Kernels are specialised on its address, so it must live for good.
class Mapping {
 public:
  virtual ~Mapping() = default;

  /// `inputs` are as they were loaded or passed, and undefined for an absent operand. Outside the
  /// tensors they hold 1, which keeps checks for a zero divisor quiet. `common` is whatever was
  /// given to `map_into`.
  virtual Tile map(List<Tile> inputs, DType common, DType result) const = 0;
};

/// The inputs of a Mapping, in order. It borrows the tensors.
struct MapOperands {
  enum Kind : uint8_t { kAbsent = 1, kTensor, kNumber };

  void add(const Tensor& tensor) {
    tensors.push_back(&tensor);
    note(kTensor);
  }
  void add(Argument number) {
    numbers.push_back(number);
    note(kNumber);
  }
  void note(Kind kind) { kinds |= uint64_t{kind} << (2 * count++); }

  SmallVector<const Tensor*, 4> tensors;
  SmallVector<Argument, 4> numbers;
  uint64_t kinds = 0;  ///< Two bits for each operand.
  int count = 0;
};

/// Fills `out`. The tensors must broadcast to its shape, and may overlap it in any way.
void map_into(const Tensor& out, const Mapping& mapping, DType common, const MapOperands& operands);

}  // namespace rushlight::ops
