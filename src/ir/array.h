#pragma once

#include "rushlight/ir/tile.h"

namespace rushlight::ir {

/// Strided memory as a kernel sees it: a scalar base pointer, and i64 sizes and strides in
/// elements.
struct Array {
  Tile base;
  Tiles sizes;
  Tiles strides;

  DType dtype() const { return base.dtype(); }
  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  /// A dimension may count from the end.
  Tile size(int64_t dim) const;
  Tile stride(int64_t dim) const;

  /// The array without dimension `dim`, at a scalar `index` that must be in bounds.
  Array select(int64_t dim, const Operand& index) const;
  Array operator[](const Operand& index) const { return select(0, index); }
  /// The same elements, with dimension `dim` ending at `size` if that comes sooner.
  Array limited(int64_t dim, const Operand& size) const;
  /// With the last two dimensions exchanged.
  Array transposed() const;

  /// The block of `shape` that starts at `offsets`. Elements outside the array are `other`.
  Tile load(List<Operand> offsets, IntList shape, const Operand& other = 0) const;
  /// Converts `block` to the array's type, and stores the part of it that falls inside the array.
  void store(List<Operand> offsets, const Tile& block) const;

  /// Pointers to the elements at `indices`, which broadcast together and are not checked.
  Tile pointers(List<Operand> indices) const;
};

}  // namespace rushlight::ir
