#pragma once

// Short forms for the compiler's own use of ir/tile.h.

#include "rushlight/ir/tile.h"

namespace rushlight::ir {

inline Values values_of(List<Tile> tiles) {
  Values values;
  for (const Tile& tile : tiles) values.push_back(tile.value());
  return values;
}

inline Tiles tiles_of(List<Value> values) {
  Tiles tiles;
  for (const Value value : values) tiles.push_back(Tile(value));
  return tiles;
}

/// As i64.
inline Tile address_of(const Tile& pointers) {
  return emit(Opcode::Bitcast, pointers.type().with_element(i64), {pointers});
}

/// The unsigned integers that memory would hold for `x`.
inline Tile bits_of(const Tile& x) {
  return x.dtype() == i1 ? x.to(DType::UInt8) : x.bitcast(unsigned_type(size_of(x.dtype())));
}

/// A scalar: whether a mask of any shape is true somewhere.
inline Tile is_any_set(const Tile& mask) {
  return mask.type().is_scalar() ? mask : max(mask.reshape({mask.type().count()}));
}

}  // namespace rushlight::ir
