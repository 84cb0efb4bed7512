#include "rushlight/tensor/stride_order.h"

#include <algorithm>
#include <optional>

namespace rushlight {
namespace {

/// Whether dimension `a` belongs further out than `b`, if any guide says.
std::optional<bool> is_outer(int64_t a, int64_t b, IntList sizes, List<IntList> guides) {
  for (const IntList strides : guides) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] != strides[b]) return strides[a] > strides[b];
    if (sizes[a] > sizes[b]) return true;
  }
  return std::nullopt;
}

}  // namespace

Shape dense_strides_like_all(IntList sizes, List<IntList> guides) {
  // The relation is not transitive, so the result depends on this way of sorting.
  Shape innermost_first;
  for (auto dim = static_cast<int64_t>(sizes.size()); dim-- > 0;) {
    size_t place = innermost_first.size();
    innermost_first.push_back(dim);
    for (size_t other = place; other-- > 0;) {
      const std::optional<bool> moves = is_outer(innermost_first[other], dim, sizes, guides);
      if (!moves) continue;
      if (!*moves) break;
      std::swap(innermost_first[other], innermost_first[std::exchange(place, other)]);
    }
  }
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : innermost_first) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

}  // namespace rushlight
