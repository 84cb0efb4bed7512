#include "rushlight/compiler/simt/fragment.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

/// Larger tiles change layout a part at a time, to leave shared memory for other blocks.
constexpr int64_t kExchangeBytes = 32 << 10;

/// Whether `bits` count the consecutive elements of aligned runs.
bool is_run(const SharedLayout& layout, List<Bits> bits, int64_t element_bytes) {
  const auto within = static_cast<Bits>((element_bytes << bits.size()) - 1);
  for (size_t i = 0; i < bits.size(); ++i) {
    if (layout.offsets(bits[i]) != element_bytes << i) return false;
  }
  const auto& images = layout.offsets.images;
  return std::count_if(images.begin(), images.end(),
                       [&](Bits image) { return (image & within) != 0; }) == std::ssize(bits);
}

/// The longest run of `registers` that one access can move.
BitList vector_bits(const SharedTile& tile, Bits registers) {
  BitList bits;
  for (int64_t bytes = size_of(tile.dtype); bytes < kVectorBytes; bytes *= 2) {
    bits.push_back(tile.layout.bit_at(bytes) & registers);
    if (!is_run(tile.layout, bits, size_of(tile.dtype))) {
      bits.pop_back();
      break;
    }
  }
  return bits;
}

/// How one instruction fills some of a thread's registers from shared memory.
struct Read {
  Op op = Op::LoadShared;
  bool transposed = false;
  BitList registers;  ///< In the order of the elements that it gives.
  Layout addresses;   ///< The element that each thread points to.
};

Read plain_read(const SharedTile& tile, const Layout& layout, Bits registers) {
  return {Op::LoadShared, false, vector_bits(tile, registers), layout};
}

/// A LoadMatrix if `layout` has the pattern of one, and otherwise a vector load.
Read choose_read(const SharedTile& tile, const Layout& layout, const BitList& registers) {
  const int64_t bytes = size_of(tile.dtype);
  const auto& lane = layout.threads;
  const Read plain = plain_read(tile, layout, merged(registers));
  Read matrix{Op::LoadMatrix, false, plain.registers, layout};
  BitList row = plain.registers;
  row.append({lane[0], lane[1]});
  if ((bytes << plain.registers.size()) == 4 && is_run(tile.layout, row, bytes)) {
    std::copy_n(&lane[2], 3, matrix.addresses.threads.begin());
  } else if (bytes == 2 && !registers.empty() && is_run(tile.layout, {&lane[2], 3}, bytes)) {
    matrix = {Op::LoadMatrix, true, {registers[0]}, layout};
    std::copy_n(std::array{registers[0], lane[0], lane[1]}.begin(), 3,
                matrix.addresses.threads.begin());
  } else {
    return plain;
  }
  // The last two lane bits choose among the matrices.
  for (const int t : {3, 4}) {
    const auto* next = std::find_if(registers.begin(), registers.end(), [&](Bits bit) {
      return (bit & merged(matrix.registers)) == 0;
    });
    matrix.addresses.threads[t] = next != registers.end() ? *next : 0;
    if (next != registers.end()) matrix.registers.push_back(*next);
  }
  return matrix;
}

}  // namespace

Fragment::Fragment(const Layout& layout, Bits registers, FunctionRef<Value(Bits)> element)
    : layout(layout), registers(registers) {
  for (const Bits index : indices(registers)) values.push_back(element(index));
}

Values Fragment::gather(Bits origin, List<Bits> offsets) const {
  Values elements;
  for (const Bits offset : offsets) elements.push_back(at(origin | offset));
  return elements;
}

void Fragment::scatter(Bits origin, List<Bits> offsets, List<Value> elements) {
  for (size_t i = 0; i < offsets.size(); ++i) at(origin | offsets[i]) = elements[i];
}

Fragment Fragment::mapped(const BitMap& map) const {
  const BitMap back = map.inverse();
  return {layout.mapped(map), map(registers), [&](Bits index) { return at(back(index)); }};
}

Fragment Fragment::sliced(Bits fixed, Bits index) const {
  return {layout, registers & ~fixed, [&](Bits rest) { return at(rest | (index & fixed)); }};
}

SharedTile SharedTile::mapped(const BitMap& map) const {
  SharedTile result = *this;
  result.layout.offsets = map.inverse();
  for (Bits& image : result.layout.offsets.images) image = layout.offsets(image);
  return result;
}

Fragment Mover::convert(const Fragment& fragment, const Layout& layout) {
  return fragment.layout.contains(layout) ? narrow(fragment, layout) : exchange(fragment, layout);
}

Fragment Mover::narrow(Fragment fragment, const Layout& layout) {
  for (int t = 0; t < emit_.thread_bits(); ++t) {
    const Bits bit = layout.threads[t] & fragment.registers;
    if (bit == 0) continue;
    const Value low = emit_.thread_lacks(Bits{1} << t);
    fragment = Fragment(fragment.layout, fragment.registers & ~bit, [&](Bits index) {
      return emit_.select(low, fragment.at(index), fragment.at(index | bit));
    });
    fragment.layout.threads[t] = bit;
  }
  return fragment;
}

Fragment Mover::exchange(const Fragment& fragment, const Layout& layout) {
  const DType dtype = emit_.type(fragment.values[0]);
  const Layout target = layout.within(fragment.varying());
  Fragment result(target, fragment.varying() & ~target.covered());
  Bits part = fragment.varying();
  while ((size_of(dtype) << std::popcount(part)) > kExchangeBytes) {
    const Bits common = part & fragment.registers & result.registers;
    if (common == 0) break;
    part &= ~std::bit_floor(common);
  }
  const Bits rounds = fragment.varying() & ~part;
  const SharedTile tile =
      allocate(dtype, SharedLayout::between(fragment.layout, target, part, size_of(dtype)));
  for (const Bits round : indices(rounds)) {
    write(tile, fragment.sliced(rounds, round));
    announce(Touch::Kind::ReadShared, tile);
    const Fragment piece = read(tile, target, each_bit(result.registers & part));
    result.scatter(round, indices(piece.registers), piece.values);
  }
  return result;
}

SharedTile Mover::allocate(DType dtype, const SharedLayout& layout, int64_t copies) {
  const int64_t buffer = std::ssize(buffers_);
  buffers_.push_back({layout.bytes() * copies, std::min(layout.bytes(), kSwizzleBytes)});
  return {dtype, layout, emit_.pure(Op::SharedBase, kU32, {}, {buffer}), buffer};
}

SharedTile Mover::slot(SharedTile first, Value number, int64_t stride) {
  first.base = emit_.add(first.base, emit_.multiply(number, emit_.u32(stride)));
  first.buffer = -1;
  return first;
}

void Mover::announce(Touch::Kind kind, const SharedTile& tile) {
  if (tile.buffer >= 0) Touch{kind, tile.buffer}.emit(emit_);
}

Address Mover::address(const SharedTile& tile, const Layout& layout, Bits index) {
  const Layout offsets = layout.mapped(tile.layout.offsets);
  const Bits fixed = tile.layout.offsets(index);
  // Xor is addition in the bits that no thread sets, so those go in the instruction's constant.
  Bits swizzled = offsets.covered();
  if (tile.origin) {
    for (const Bits image : tile.layout.offsets.images)
      swizzled |= std::has_single_bit(image) ? 0 : image;
  }
  Value offset =
      emit_.binary(ir::Opcode::Xor, emit_.of_thread(offsets), emit_.u32(fixed & swizzled));
  if (tile.origin) offset = emit_.binary(ir::Opcode::Xor, offset, tile.origin);
  return {emit_.add(offset, tile.base), fixed & ~swizzled};
}

void Mover::write(const SharedTile& tile, const Fragment& fragment) {
  announce(Touch::Kind::WriteShared, tile);
  const Bits registers = tile.layout.stored() & ~fragment.layout.covered();
  Read how = plain_read(tile, fragment.layout, registers);
  if (stores_matrices_ && fragment.layout.idle(emit_.thread_bits()) == 0)
    how = choose_read(tile, fragment.layout, each_bit(registers));
  const bool matrices = how.op == Op::LoadMatrix;
  const std::vector<Bits> run = combinations(how.registers);
  for (const Bits index : indices(registers & ~merged(how.registers))) {
    const Address to = address(tile, how.addresses, index);
    Values operands{to.value};
    if (!matrices) operands.push_back(owns(fragment.layout));
    operands.append(emit_.to_words(fragment.gather(index, run)));
    emit_.append(matrices ? Op::StoreMatrix : Op::StoreShared, {}, operands,
                 {to.offset, static_cast<int64_t>(how.transposed)});
  }
}

Fragment Mover::read(const SharedTile& tile, const Layout& layout, const BitList& registers,
                     Bits origin) {
  const Read how = loads_matrices_ ? choose_read(tile, layout, registers)
                                   : plain_read(tile, layout, merged(registers));
  const std::vector<Bits> run = combinations(how.registers);
  Fragment result(layout, merged(registers));
  for (const Bits index : indices(result.registers & ~merged(how.registers))) {
    const Address from = address(tile, how.addresses, origin | index);
    const Values words =
        emit_.append(how.op, word_types(size_of(tile.dtype) * std::ssize(run)), {from.value},
                     {from.offset, static_cast<int64_t>(how.transposed)});
    result.scatter(index, run, emit_.from_words(words, tile.dtype));
  }
  return result;
}

}  // namespace rushlight::compiler::simt
