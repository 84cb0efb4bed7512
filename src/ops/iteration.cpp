#include "rushlight/ops/iteration.h"

namespace rushlight::ops {

void Iteration::add(IntList operand_sizes, IntList operand_strides) {
  Shape own(sizes.size());
  const size_t missing = sizes.size() - operand_sizes.size();
  for (size_t i = 0; i < operand_sizes.size(); ++i) {
    if (operand_sizes[i] != 1) own[missing + i] = operand_strides[i];
  }
  strides.push_back(std::move(own));
}

void Iteration::swap_dims(int64_t a, int64_t b) {
  std::swap(sizes[a], sizes[b]);
  for (Shape& own : strides) std::swap(own[a], own[b]);
}

void Iteration::sort_by(size_t operand) {
  const Shape& key = strides[operand];
  for (int64_t i = 1; i < rank(); ++i) {
    for (int64_t j = i; j > 0 && key[j - 1] < key[j]; --j) swap_dims(j - 1, j);
  }
}

void Iteration::collapse() {
  size_t kept = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    bool merges = kept > 0;
    for (const Shape& own : strides) merges = merges && own[kept - 1] == own[i] * sizes[i];
    const size_t to = merges ? kept - 1 : kept++;
    sizes[to] = merges ? sizes[to] * sizes[i] : sizes[i];
    for (Shape& own : strides) own[to] = own[i];
  }
  sizes.resize(kept);
  for (Shape& own : strides) own.resize(kept);
}

void Iteration::pad_to(int64_t rank) {
  while (this->rank() < rank) {
    sizes.insert_at(0, 1);
    for (Shape& own : strides) own.insert_at(0, 0);
  }
}

}  // namespace rushlight::ops
