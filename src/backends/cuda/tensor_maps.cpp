#include "rushlight/backends/cuda/tensor_maps.h"

#include <bit>

namespace rushlight::cuda {

EncodedMap encode(const Driver& calls, const compiler::simt::TensorMap& map,
                  const ir::Slot* arguments, DevicePointer anchor) {
  constexpr int kTf32 = 11;
  constexpr std::array kUnsignedTypes{0, 1, 2, 4};
  constexpr int kFetch128Bytes = 2;
  const auto extents = map.extents(arguments);
  invariant(extents.has_value(), "a kernel was launched with an array that its map refuses");
  EncodedMap encoded{};
  const auto log2 = [](int64_t value) { return std::countr_zero(static_cast<uint64_t>(value)); };
  const std::array<int64_t, 4> sizes{extents->sizes[0], extents->sizes[1],
                                     int64_t{1} << (kFarShift - kNearShift),
                                     int64_t{1} << (64 - kFarShift)};
  const std::array<int64_t, 3> strides{extents->stride_bytes, int64_t{1} << kNearShift,
                                       int64_t{1} << kFarShift};
  const std::array<int32_t, 4> box{static_cast<int32_t>(map.box[0]),
                                   static_cast<int32_t>(map.box[1]), 1, 1};
  const std::array<int32_t, 4> steps{1, 1, 1, 1};
  const Status status = calls.TensorMapEncodeTiled(
      &encoded, map.rounds_to_tf32 ? kTf32 : kUnsignedTypes[log2(map.element_bytes)], sizes.size(),
      anchor, sizes.data(), strides.data(), box.data(), steps.data(), 0,
      map.is_swizzled() ? log2(map.row_bytes() / 16) : 0, kFetch128Bytes, 0);
  check(status, "describing an array");
  return encoded;
}

}  // namespace rushlight::cuda
