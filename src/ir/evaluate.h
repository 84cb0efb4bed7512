#pragma once

// The meaning of every elementwise instruction and atomic update, one scalar at a time. The
// interpreter, constant folding and the GPU simulator share it.

#include <cstring>

#include "rushlight/ir/function.h"

namespace rushlight::ir {

/// One scalar or pointer, zero-extended. An i1 is 0 or 1.
using Bits = uint64_t;

/// Takes an instruction's operands in order, and ignores those that it lacks.
using Evaluator = Bits (*)(Bits, Bits, Bits);

/// The function for an elementwise `opcode`, or null if the opcode does not take these types.
/// `operand` is the type of the last operand. `result` matters only to Convert, and to Offset,
/// where it is the type pointed to. `attribute` matters only to Math.
Evaluator evaluator(Opcode opcode, DType operand, DType result, int64_t attribute = 0);
Evaluator evaluator(const Function& function, const Instruction& instruction);

/// The function from (old value, operand, expected value) to the value left in memory, or null if
/// `kind` does not take `dtype`. CompareExchange compares bits.
Evaluator atomic_evaluator(AtomicKind kind, DType dtype);

/// The canonical form of a value of `dtype` that lies in the low bytes of `bits`.
constexpr Bits truncate_bits(uint64_t bits, DType dtype) {
  if (size_of(dtype) >= 8) return bits;
  const Bits low = bits & ((Bits{1} << (8 * size_of(dtype))) - 1);
  return dtype == DType::Bool ? static_cast<Bits>(low != 0) : low;
}

/// The value of an integer or i1. A u64 wraps.
constexpr int64_t integer_value(Bits bits, DType dtype) {
  const int64_t unused = is_signed(dtype) ? 64 - 8 * size_of(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

/// Reads one element from memory of any alignment.
inline Bits load_bits(const void* address, DType dtype) {
  const auto read = [address](auto word) {
    std::memcpy(&word, address, sizeof(word));
    return Bits{word};
  };
  switch (size_of(dtype)) {
    case 1: return truncate_bits(read(uint8_t{}), dtype);
    case 2: return read(uint16_t{});
    case 4: return read(uint32_t{});
    default: return read(uint64_t{});
  }
}

inline void store_bits(void* address, Bits bits, DType dtype) {
  const auto write = [address](auto word) { std::memcpy(address, &word, sizeof(word)); };
  switch (size_of(dtype)) {
    case 1: return write(static_cast<uint8_t>(bits));
    case 2: return write(static_cast<uint16_t>(bits));
    case 4: return write(static_cast<uint32_t>(bits));
    default: return write(bits);
  }
}

/// How many times a For with these bounds runs. The counter never wraps.
constexpr uint64_t trip_count(int64_t start, int64_t stop, int64_t step) {
  if (step == 0 || (step > 0 ? start >= stop : start <= stop)) return 0;
  const uint64_t distance = static_cast<uint64_t>(stop) - static_cast<uint64_t>(start);
  const auto stride = static_cast<uint64_t>(step);
  return (step > 0 ? (distance - 1) / stride : (-distance - 1) / -stride) + 1;
}

}  // namespace rushlight::ir
