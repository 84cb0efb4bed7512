#pragma once

// What a file that defines ops includes.

#include "rushlight/autograd/recorder.h"
#include "rushlight/tensor/op.h"

namespace rushlight::ops {

using autograd::Gradients;
using autograd::Recorder;
using autograd::Saved;

using OptionalInt = std::optional<int64_t>;
using OptionalDType = std::optional<DType>;
using OptionalFormat = std::optional<MemoryFormat>;

}  // namespace rushlight::ops
