#pragma once

#include "rushlight/autograd/node.h"

namespace rushlight::autograd {

struct BackwardOptions {
  bool retain_graph = false;
  bool create_graph = false;
  /// If not empty, only the gradients of these are computed.
  TensorList inputs;
  /// Whether gradients are added to `grad`, rather than returned.
  bool accumulate = true;
  /// Called between nodes. It may raise to stop the pass.
  void (*poll)() = nullptr;
};

/// Runs the backward pass from `roots` on the calling thread. An undefined seed stands for 1, and
/// needs a root of one element. Unless it accumulates, it returns a gradient for each of the
/// inputs, undefined for one that the roots do not depend on.
Tensors backward(TensorList roots, TensorList seeds, const BackwardOptions& options = {});

/// `gradient`, or a copy of it if it is broadcast. Derivatives such as that of `mean` pass on
/// broadcast gradients, which a program's own code may hand to a kernel, view or overwrite.
Tensor written_out(const Tensor& gradient);

/// Whether the innermost backward pass of this thread sends a gradient to `node`.
bool will_execute(const Node& node);

/// For a node that is applied after it has released what it saved.
[[noreturn]] void fail_second_pass(const Node& node);

}  // namespace rushlight::autograd
