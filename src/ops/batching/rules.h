#pragma once

#include "rushlight/tensor/batch.h"
#include "rushlight/tensor/operator.h"

namespace rushlight::ops {

/// A call to be made once for all the examples of one `vmap`.
struct BatchedCall {
  const Operator& op;
  List<Box> arguments;
  bool in_place;
  int64_t level;
  int64_t size;

  /// `tensor` with the examples as its first dimension.
  Tensor shown(const Tensor& tensor) const { return show_batch_dim(tensor, level, size); }
  bool differs(const Tensor& tensor) const { return is_batched_at(tensor, level); }
  /// Calls the op on other arguments. In place, there are no results.
  Tensors run(List<Box> others) const;
};

/// The results, with the examples as their first dimension; or nothing if no rule covers the call.
std::optional<Tensors> apply_batching_rule(const BatchedCall& call);

/// How many calls have had to loop over the examples.
int64_t batching_fallback_count();

}  // namespace rushlight::ops
