#include "rushlight/ir/array.h"

#include "rushlight/ir/builder.h"

namespace rushlight::ir {
namespace {

/// As `wrap_dim`, which would let an array without dimensions pass.
int64_t existing_dim(const Array& array, int64_t dim) {
  if (array.rank() == 0) fail<IndexError>("an array without dimensions has no dimension {}", dim);
  return wrap_dim(dim, array.rank());
}

Instruction block_access(Opcode opcode, const Array& array, const Tile& value,
                         List<Operand> offsets) {
  invariant(!offsets.empty() && offsets.size() == array.sizes.size(),
            "a block access needs one offset for each dimension");
  Builder::current().location = offsets[0].location();
  Instruction access{.opcode = opcode, .operands = {array.base.value(), value.value()}};
  for (const Tile& size : array.sizes) access.operands.push_back(size.to(i64).value());
  for (const Tile& stride : array.strides) access.operands.push_back(stride.to(i64).value());
  for (const Operand& offset : offsets) access.operands.push_back(offset.to(i64).value());
  return access;
}

}  // namespace

Tile Array::size(int64_t dim) const { return sizes[existing_dim(*this, dim)]; }
Tile Array::stride(int64_t dim) const { return strides[existing_dim(*this, dim)]; }

Array Array::select(int64_t dim, const Operand& index) const {
  dim = existing_dim(*this, dim);
  Array result = *this;
  result.base = base + index.to(i64) * stride(dim);
  result.sizes.erase_at(dim);
  result.strides.erase_at(dim);
  return result;
}

Array Array::limited(int64_t dim, const Operand& size) const {
  dim = existing_dim(*this, dim);
  Array result = *this;
  result.sizes[dim] = minimum(this->size(dim), size);
  return result;
}

Array Array::transposed() const {
  Array result = *this;
  std::swap(result.sizes[wrap_dim(-2, rank())], result.sizes.back());
  std::swap(result.strides[wrap_dim(-2, rank())], result.strides.back());
  return result;
}

Tile Array::load(List<Operand> offsets, IntList shape, const Operand& other) const {
  Instruction access = block_access(Opcode::BlockLoad, *this, other.to(dtype()), offsets);
  return Tile(Builder::current().append(std::move(access), {Type{dtype(), false, shape}})[0]);
}

void Array::store(List<Operand> offsets, const Tile& block) const {
  Builder::current().append(block_access(Opcode::BlockStore, *this, block.to(dtype()), offsets),
                            {});
}

Tile Array::pointers(List<Operand> indices) const {
  invariant(indices.size() == sizes.size(), "an array needs one index for each dimension");
  Tile result = base;
  for (size_t i = 0; i < indices.size(); ++i) result = result + indices[i].to(i64) * strides[i];
  return result;
}

}  // namespace rushlight::ir
