#include "rushlight/base/shape.h"

#include "rushlight/base/error.h"

namespace rushlight {

int64_t checked_product(IntList sizes) {
  if (static_cast<int64_t>(sizes.size()) > kMaxRank) {
    fail("a tensor may have at most {} dimensions, but got {}", kMaxRank, sizes.size());
  }
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) fail("shape {} has the negative dimension {}", sizes, size);
    empty |= size == 0;
    // Empty dimensions count as 1 here, so that strides cannot overflow either.
    if (__builtin_mul_overflow(count, size == 0 ? 1 : size, &count)) {
      fail("the number of elements overflows for shape {}", sizes);
    }
  }
  return empty ? 0 : count;
}

Shape contiguous_strides(IntList sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= sizes[i] > 0 ? sizes[i] : 1;
  }
  return strides;
}

Shape broadcast_shapes(IntList a, IntList b) {
  Shape result(a.size() > b.size() ? a.size() : b.size());
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t left = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t right = back <= b.size() ? b[b.size() - back] : 1;
    if (left != right && left != 1 && right != 1) {
      fail("shapes {} and {} do not broadcast: size {} must match size {} at dimension {}", a, b,
           left, right, result.size() - back);
    }
    result[result.size() - back] = left == 1 ? right : left;
  }
  return result;
}

void fail_dim(int64_t dim, int64_t rank) {
  fail<IndexError>("Dimension out of range (expected to be in range of [{}, {}], but got {})",
                   -rank, rank - 1, dim);
}

}  // namespace rushlight
