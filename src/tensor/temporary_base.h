#pragma once

#include "rushlight/tensor/tensor.h"

namespace rushlight {

/// Makes an op's result its own base, if it is a view of something that only the op has seen.
/// Otherwise, after a write, the gradients of its views would go round it to that hidden base.
/// Any history that it has must be up to date.
inline void forget_temporary_base(const Tensor& result) {
  TensorImpl& impl = *result.impl();
  if (impl.base && impl.base->references == 1 && impl.references == 1 &&
      (impl.base->layers & ~impl.layers) == 0 && result.is_dense()) {
    impl.base = {};
  }
}

}  // namespace rushlight
