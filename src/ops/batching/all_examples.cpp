// How Python code checks its arguments inside `vmap`, where one example's flag cannot be read.

#include "rushlight/ops/reduction/truth.h"
#include "rushlight/tensor/batch.h"

namespace rushlight::ops {
namespace {

Tensor all_of_every_example(const Tensor& flags) {
  if (flags.dtype() != DType::Bool) fail("_is_all_true takes bools, but got {}", flags.dtype());
  Tensor whole = flags;
  while (is_batched(whole)) {
    const BatchDim dim = batch_dims(whole).back();
    whole = show_batch_dim(whole, dim.level, dim.size);
  }
  return all(whole);
}

}  // namespace

const Op<Tensor(const Tensor&)> is_all_true{"_is_all_true(Tensor self) -> Tensor",
                                            {.composed = all_of_every_example}};

}  // namespace rushlight::ops
