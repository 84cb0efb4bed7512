#pragma once

// A tile's sizes are powers of two, so the row-major index of an element is a string of bits.
// Layouts, rearrangements and swizzles are all linear maps over such bits, with xor as the sum.

#include <array>
#include <bit>
#include <vector>

#include "rushlight/compiler/simt/program.h"

namespace rushlight::compiler::simt {

/// An index, or a set of index bits.
using Bits = uint32_t;
/// Single bits, in an order that matters.
using BitList = SmallVector<Bits, 20>;

constexpr int log2_of(int64_t power_of_2) {
  return std::countr_zero(static_cast<uint64_t>(power_of_2));
}
constexpr Bits lowest_bit(Bits bits) { return bits & (0 - bits); }
Bits merged(List<Bits> bits);
/// Lowest first.
BitList each_bit(Bits bits);
/// Every sum of `bits`: entry i has bits[j] wherever i has bit j.
std::vector<Bits> combinations(List<Bits> bits);
/// The bits of `index` that `mask` selects, moved down side by side.
Bits compress(Bits index, Bits mask);

inline Bits index_bits(IntList shape) { return static_cast<Bits>(product(shape) - 1); }
/// The index bits that count along one dimension.
Bits dimension_bits(IntList shape, size_t dim);

/// A linear map, given by the image of each bit.
struct BitMap {
  BitList images;

  Bits operator()(Bits index) const;
  /// Of a map from single bits to single bits. A bit that is no image goes to 0.
  BitMap inverse() const;

  static BitMap identity(IntList shape);
  /// From a tile to one of the same rank that is larger along some dimensions of size 1.
  static BitMap embedding(IntList small, IntList large);
  /// From the first operand of a Broadcast, Reshape, Permute or Join to its result.
  static BitMap of(const ir::Function& function, const ir::Instruction& rearrangement);
};

inline constexpr int kMaxThreadBits = 10;

/// Which thread holds which element: the index bit that each bit of the thread's number selects.
/// Threads that differ only where this is 0 hold the same elements. The index bits that no thread
/// bit selects count a thread's registers.
struct Layout {
  std::array<Bits, kMaxThreadBits> threads{};

  Bits covered() const { return merged(threads); }
  Bits lanes() const { return merged({threads.data(), kLaneBits}); }
  Layout mapped(const BitMap& map) const;
  Layout within(Bits bits) const;
  /// The thread bits, of the first `thread_bits`, that select nothing.
  Bits idle(int thread_bits) const;
  /// Whether each thread has all that it holds in `other`.
  bool contains(const Layout& other) const;
  friend bool operator==(const Layout&, const Layout&) = default;
};

/// How a tile lies in global memory.
struct Contiguity {
  BitList order;        ///< All index bits, by how far they move the address, as far as is known.
  int consecutive = 0;  ///< How many of the first ones count consecutive elements.
  int vector = 0;       ///< How many of the first ones a single access may cover.

  /// The first bits of `order` that one access by a thread with these registers covers.
  BitList vector_bits(Bits registers) const;
};

/// The layout whose warps access memory in the longest runs.
Layout coalesced(const Contiguity& memory, int thread_bits);

/// Where each element of a tile is in shared memory: a map from its index to a byte offset.
struct SharedLayout {
  BitMap offsets;
  int64_t element_bytes = 1;

  /// The index bits that have an offset.
  Bits stored() const;
  int64_t bytes() const { return element_bytes << std::popcount(stored()); }
  /// The index bit whose offset is `offset`, or 0.
  Bits bit_at(Bits offset) const;

  /// Elements side by side, in the order of `bits`.
  static SharedLayout packed(List<Bits> bits, int64_t element_bytes);
  /// For passing the elements that `bits` count from one layout to another, in wide accesses
  /// and without bank conflicts.
  static SharedLayout between(const Layout& from, const Layout& to, Bits bits,
                              int64_t element_bytes);
  /// The swizzle that matrix instructions read: rows of at most 128 bytes along `inner`.
  static SharedLayout matrix(Bits inner, Bits outer, int64_t element_bytes);
};

}  // namespace rushlight::compiler::simt
