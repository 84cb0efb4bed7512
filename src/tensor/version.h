#pragma once

#include "rushlight/tensor/tensor.h"

namespace rushlight {

/// Counts a change that did not go through `Tensor::begin_write`, such as one of shape, strides or
/// memory, since a backward pass that saved the tensor would now read other values from it.
inline void count_change(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  (impl.version ? impl.version->count : impl.storage->version)
      .fetch_add(1, std::memory_order_relaxed);
}

}  // namespace rushlight
