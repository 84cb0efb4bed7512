#pragma once

// Elementwise functions that loop until every element is done: series, and rejection sampling.

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {

/// Applies `formula` to the broadcast `inputs`, in blocks so short that a slow element holds up few
/// others. It gets one-dimensional tiles: u64 for a tensor of that type, and otherwise f64. Beyond
/// the tensors they hold 1. Kernels are specialised on its address, so it must live for good.
Tensor map_iteratively(std::string_view op, const Formula& formula, TensorList inputs,
                       DType result);

/// Runs `body` for as long as any element of `pending` is true. `body` must assign it.
void repeat_while_any(const ir::Var& pending, FunctionRef<void()> body);

}  // namespace rushlight::ops
