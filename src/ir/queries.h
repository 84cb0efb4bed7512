#pragma once

// Questions about instructions and types that several passes and lowerings ask.

#include <optional>

#include "rushlight/ir/function.h"

namespace rushlight::ir {

constexpr bool is_loop(Opcode opcode) { return opcode == Opcode::For || opcode == Opcode::While; }

/// As a value, not in memory: i1 has one.
constexpr int64_t width_in_bits(DType dtype) {
  return dtype == DType::Bool ? 1 : 8 * size_of(dtype);
}

/// What an atomic applies to the old value and its operand. Nothing for the two exchanges.
constexpr std::optional<Opcode> combining_opcode(AtomicKind kind) {
  switch (kind) {
    case AtomicKind::Add: return Opcode::Add;
    case AtomicKind::Min: return Opcode::Min;
    case AtomicKind::Max: return Opcode::Max;
    case AtomicKind::And: return Opcode::And;
    case AtomicKind::Or: return Opcode::Or;
    case AtomicKind::Xor: return Opcode::Xor;
    default: return std::nullopt;
  }
}

/// The opcode of a Reduce's region that only applies it to its two arguments, in either order.
inline std::optional<Opcode> sole_opcode(const Region& region) {
  if (region.arguments.size() != 2 || region.body.size() != 1) return std::nullopt;
  const Instruction& only = region.body[0];
  const bool plain = only.results == region.yields &&
                     (only.operands == region.arguments ||
                      only.operands == Values{region.arguments[1], region.arguments[0]});
  return plain ? std::optional(only.opcode) : std::nullopt;
}

}  // namespace rushlight::ir
