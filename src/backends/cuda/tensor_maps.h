#pragma once

// A kernel's tensor maps do not depend on where its arrays are. Each has two more dimensions, whose
// strides reach every 16-byte boundary of the address space, so a copy names its array by place.
// They count from an anchor.

#include <array>

#include "rushlight/backends/cuda/driver.h"
#include "rushlight/compiler/simt/tensor_map.h"

namespace rushlight::cuda {

/// The strides of those dimensions, as powers of two.
inline constexpr int kNearShift = 4;
inline constexpr int kFarShift = 35;

/// So much memory must be mapped at the anchor. The engine touches the 128 KB there in place of the
/// rows of a box that lie outside its array.
inline constexpr size_t kAnchorBytes = 256 << 10;

/// A kernel's parameter.
struct alignas(64) EncodedMap {
  std::array<uint64_t, 16> words;
};

/// The map must take the `arguments`.
EncodedMap encode(const Driver& calls, const compiler::simt::TensorMap& map,
                  const ir::Slot* arguments, DevicePointer anchor);

}  // namespace rushlight::cuda
