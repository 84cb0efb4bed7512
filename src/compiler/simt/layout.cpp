#include "rushlight/compiler/simt/layout.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

/// One pass over all the banks of shared memory.
constexpr int64_t kBankRowBytes = 128;
constexpr int64_t kBankBytes = 4;

/// Appends those of `candidates` that `order` lacks, until it holds `limit` bits.
void extend(BitList& order, List<Bits> candidates, size_t limit) {
  for (const Bits bit : candidates) {
    if (order.size() < limit && bit != 0 && (merged(order) & bit) == 0) order.push_back(bit);
  }
}

}  // namespace

Bits merged(List<Bits> bits) {
  Bits all = 0;
  for (const Bits some : bits) all |= some;
  return all;
}

BitList each_bit(Bits bits) {
  BitList list;
  for (; bits != 0; bits &= bits - 1) list.push_back(lowest_bit(bits));
  return list;
}

std::vector<Bits> combinations(List<Bits> bits) {
  std::vector<Bits> sums(size_t{1} << bits.size());
  for (size_t i = 1; i < sums.size(); ++i) sums[i] = sums[i & (i - 1)] ^ bits[std::countr_zero(i)];
  return sums;
}

Bits compress(Bits index, Bits mask) {
  Bits result = 0;
  for (Bits place = 1; mask != 0; mask &= mask - 1, place <<= 1) {
    if ((index & lowest_bit(mask)) != 0) result |= place;
  }
  return result;
}

Bits dimension_bits(IntList shape, size_t dim) {
  return static_cast<Bits>((shape[dim] - 1) * product(shape.drop_front(dim + 1)));
}

Bits BitMap::operator()(Bits index) const {
  Bits image = 0;
  for (; index != 0; index &= index - 1) {
    const auto bit = static_cast<size_t>(std::countr_zero(index));
    if (bit < images.size()) image ^= images[bit];
  }
  return image;
}

BitMap BitMap::inverse() const {
  BitMap result{BitList(std::bit_width(merged(images)))};
  for (size_t bit = 0; bit < images.size(); ++bit) {
    if (images[bit] != 0) result.images[log2_of(images[bit])] = Bits{1} << bit;
  }
  return result;
}

BitMap BitMap::identity(IntList shape) { return {each_bit(index_bits(shape))}; }

BitMap BitMap::embedding(IntList small, IntList large) {
  Bits kept = 0;
  for (size_t dim = 0; dim < small.size(); ++dim) {
    if (small[dim] > 1) kept |= dimension_bits(large, dim);
  }
  return {each_bit(kept)};
}

BitMap BitMap::of(const ir::Function& function, const ir::Instruction& rearrangement) {
  const Shape& from = function.type(rearrangement.operands[0]).shape;
  const Shape& to = function.type(rearrangement.result()).shape;
  switch (rearrangement.opcode) {
    case ir::Opcode::Broadcast: return embedding(from, to);
    case ir::Opcode::Join: return {each_bit(index_bits(from) << 1)};
    case ir::Opcode::Permute: {
      BitMap backwards;
      for (size_t dim = to.size(); dim-- > 0;) {
        const int64_t source = wrap_dim(rearrangement.attributes[dim], std::ssize(from));
        backwards.images.append(each_bit(dimension_bits(from, source)));
      }
      return backwards.inverse();
    }
    default: return identity(from);
  }
}

Layout Layout::mapped(const BitMap& map) const {
  Layout result = *this;
  for (Bits& bit : result.threads) bit = map(bit);
  return result;
}

Layout Layout::within(Bits bits) const {
  Layout result = *this;
  for (Bits& bit : result.threads) bit &= bits;
  return result;
}

Bits Layout::idle(int thread_bits) const {
  Bits bits = 0;
  for (int t = 0; t < thread_bits; ++t) {
    if (threads[t] == 0) bits |= Bits{1} << t;
  }
  return bits;
}

bool Layout::contains(const Layout& other) const {
  for (int t = 0; t < kMaxThreadBits; ++t) {
    if (threads[t] != 0 && threads[t] != other.threads[t]) return false;
  }
  return true;
}

BitList Contiguity::vector_bits(Bits registers) const {
  BitList bits;
  for (int i = 0; i < vector && (order[i] & registers) != 0; ++i) bits.push_back(order[i]);
  return bits;
}

Layout coalesced(const Contiguity& memory, int thread_bits) {
  const int count = static_cast<int>(memory.order.size());
  const int vector = std::clamp(count - thread_bits, 0, memory.vector);
  const int after_lanes = std::min(count, vector + kLaneBits);
  // Warps take different rows where they can, so that reducing a row needs no shared memory.
  const int next_row = std::max(after_lanes, memory.consecutive);
  BitList bits = memory.order.list().slice(vector, after_lanes - vector);
  extend(bits, memory.order.list().drop_front(next_row), thread_bits);
  extend(bits, memory.order.list().drop_front(after_lanes), thread_bits);
  Layout layout;
  std::copy(bits.begin(), bits.end(), layout.threads.begin());
  return layout;
}

Bits SharedLayout::stored() const {
  Bits bits = 0;
  for (size_t bit = 0; bit < offsets.images.size(); ++bit) {
    if (offsets.images[bit] != 0) bits |= Bits{1} << bit;
  }
  return bits;
}

Bits SharedLayout::bit_at(Bits offset) const {
  for (size_t bit = 0; bit < offsets.images.size(); ++bit) {
    if (offsets.images[bit] == offset) return Bits{1} << bit;
  }
  return 0;
}

SharedLayout SharedLayout::packed(List<Bits> bits, int64_t element_bytes) {
  SharedLayout layout{BitMap{bits}.inverse(), element_bytes};
  for (Bits& offset : layout.offsets.images) offset *= element_bytes;
  return layout;
}

SharedLayout SharedLayout::between(const Layout& from, const Layout& to, Bits bits,
                                   int64_t element_bytes) {
  const auto bits_in = [&](int64_t bytes) -> size_t {
    return log2_of(std::max(bytes, element_bytes) / element_bytes);
  };
  // First what both sides move in one access; then whatever fills a bank.
  BitList order;
  extend(order, each_bit(bits & ~from.covered() & ~to.covered()), bits_in(kVectorBytes));
  extend(order, each_bit(bits & ~from.covered()), bits_in(kBankBytes));
  extend(order, each_bit(bits), bits_in(kBankBytes));

  // The lanes that memory serves together must fall in different banks. The writers' choose the
  // bank, and each of the readers' that is left over also flips a bank bit that no reader does.
  const size_t first_bank = order.size();
  const size_t together = bits_in(kBankRowBytes) - first_bank;
  const List<Bits> readers{to.threads.data(), std::min<size_t>(together, kLaneBits)};
  extend(order, {from.threads.data(), readers.size()}, first_bank + together);
  extend(order, readers, first_bank + together);
  extend(order, each_bit(bits), first_bank + together);
  const Bits placed = merged(order);
  Bits spare = merged(order.list().drop_front(first_bank)) & ~merged(readers);
  extend(order, each_bit(bits), std::popcount(bits));

  SharedLayout layout = packed(order, element_bytes);
  for (const Bits reader : each_bit(merged(readers) & ~placed)) {
    layout.offsets.images[log2_of(reader)] ^= layout.offsets(lowest_bit(spare));
    spare &= spare - 1;
  }
  return layout;
}

SharedLayout SharedLayout::matrix(Bits inner, Bits outer, int64_t element_bytes) {
  BitList order;
  extend(order, each_bit(inner), log2_of(kBankRowBytes / element_bytes));
  const auto row_bytes = static_cast<Bits>(element_bytes << order.size());
  order.append(each_bit(outer));
  extend(order, each_bit(inner), std::popcount(inner | outer));

  SharedLayout layout = packed(order, element_bytes);
  const Bits pieces = (row_bytes - 1) & ~static_cast<Bits>(kVectorBytes - 1);
  for (Bits& offset : layout.offsets.images) offset ^= (offset >> 3) & pieces;
  return layout;
}

}  // namespace rushlight::compiler::simt
