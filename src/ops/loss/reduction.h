#pragma once

#include "rushlight/ops/reduction/sum.h"

namespace rushlight::ops {

/// How the losses of a batch are combined, numbered as in PyTorch's schemas.
enum class LossReduction : uint8_t { None, Mean, Sum };

inline LossReduction loss_reduction(int64_t code) {
  if (code < 0 || code > 2) {
    fail("a loss's reduction must be 0 (none), 1 (mean) or 2 (sum), but got {}", code);
  }
  return static_cast<LossReduction>(code);
}

inline Tensor reduce_loss(const Tensor& losses, int64_t code) {
  const LossReduction reduction = loss_reduction(code);
  if (reduction == LossReduction::None) return losses;
  return reduction == LossReduction::Mean ? mean(losses) : sum(losses);
}

}  // namespace rushlight::ops
