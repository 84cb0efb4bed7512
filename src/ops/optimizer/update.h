#pragma once

// The skeleton of an update that reads and overwrites several tensors of one shape in one pass.

#include "rushlight/ops/kernel.h"

namespace rushlight::ops {

/// One block of an update, as a rule sees it.
struct UpdateBlock {
  /// One for each tensor, in the compute type of the first. The rule assigns those it changes.
  Tiles values;
  /// In the same type.
  List<Tile> numbers;
  /// Tensors of one element, without dimensions, which the rule loads or stores itself.
  List<Array> scalars;
  uint32_t options;
};

/// Kernels are specialised on a rule's address, so it must live for good.
struct UpdateRule {
  std::string_view name;
  void (*apply)(UpdateBlock& block);
};

struct Update {
  /// An undefined tensor gives an undefined value.
  TensorList tensors;
  /// How many of the tensors, from the first, are overwritten.
  size_t written;
  List<double> numbers;
  TensorList scalars;
  /// Kernels are specialised on these bits.
  uint32_t options = 0;
};

/// Raises unless all `lists` have one length, and the items at each place are floats of one shape
/// on one device. Done first, this keeps a bad item from leaving the others half updated.
void check_update_lists(std::string_view op, List<TensorList> lists);

/// Tensors that are laid out like the first take one pass; any other is copied as well.
void run_update(const UpdateRule& rule, const Update& update);

}  // namespace rushlight::ops
