// Reduce, Scan and Gather: the instructions that move elements along one axis.

#include <utility>

#include "rushlight/compiler/simt/lowering.h"

namespace rushlight::compiler::simt {
namespace {

/// The tiles that a Reduce or Scan combines together. They share a layout and registers.
using Tuple = std::vector<Fragment>;

/// Folds tuples in half, one index bit at a time.
class Combiner {
 public:
  Combiner(Lowering& lowering, const ir::Instruction& instruction)
      : layout(lowering.plan.layout(instruction.operands[0])),
        axis(dimension_bits(lowering.type(instruction.operands[0]).shape,
                            instruction.attributes[0])),
        lowering_(lowering),
        region_(instruction.regions[0]) {
    for (const Value operand : instruction.operands)
      operands.push_back(lowering.expanded(operand, layout));
  }

  /// For each register of `right`.
  Tuple combine(const Tuple& left, const Tuple& right) const {
    Tuple result = right;
    for (const Bits index : indices(right[0].registers)) {
      for (size_t i = 0; i < left.size(); ++i) {
        lowering_.define(region_.arguments[i], Fragment(left[i].at(index)));
        lowering_.define(region_.arguments[left.size() + i], Fragment(right[i].at(index)));
      }
      lowering_.lower(region_.body);
      for (size_t i = 0; i < left.size(); ++i)
        result[i].at(index) = lowering_.scalar(region_.yields[i]);
    }
    return result;
  }

  /// The elements without `bit` and those with it, both in every thread that had either. Unless
  /// `ordered`, some lanes get the two the other way round.
  std::pair<Tuple, Tuple> halves(const Tuple& tuple, Bits bit, bool ordered) const {
    Emitter& emit = lowering_.emit;
    std::pair<Tuple, Tuple> result;
    for (Fragment low : tuple) {
      if (const Bits apart = low.layout.covered() & ~lanes(low.layout); (apart & bit) != 0) {
        // One trip through shared memory serves up to 32 warps along the axis.
        Bits served = apart & axis;
        while (std::popcount(served) > kLaneBits) served &= ~std::bit_floor(served);
        low = lowering_.move.convert(low, low.layout.within(~served));
      }
      Fragment high = low.sliced(bit, bit);
      if ((low.registers & bit) != 0) {
        low = low.sliced(bit, 0);
      } else {
        const Bits distance = thread_bit(low.layout, bit);
        const Value is_low = ordered ? emit.thread_lacks(distance) : emit.truth(true);
        for (size_t i = 0; i < low.values.size(); ++i) {
          const Value own = low.values[i];
          const Value other = emit.shuffle(own, distance);
          low.values[i] = emit.select(is_low, own, other);
          high.values[i] = emit.select(is_low, other, own);
        }
        low.layout = high.layout = low.layout.within(~bit);
      }
      result.first.push_back(low);
      result.second.push_back(high);
    }
    return result;
  }

  /// Whether lanes that swap the operands are sure to get the same bits. They must, since all
  /// threads have to agree on a branch.
  bool is_symmetric() const { return region_.body.size() == 1 && region_.yields.size() == 1; }

  /// The index bits that the threads of one of the target's warps differ in.
  Bits lanes(const Layout& of) const {
    return merged(List<Bits>(of.threads).first(log2_of(lowering_.plan.target().warp_size)));
  }

  static Bits thread_bit(const Layout& layout, Bits bit) {
    return BitMap{List<Bits>(layout.threads)}.inverse()(bit);
  }

  const Layout layout;
  const Bits axis;
  Tuple operands;

 private:
  Lowering& lowering_;
  const ir::Region& region_;
};

}  // namespace

void lower_reduce(Lowering& lowering, const ir::Instruction& reduce) {
  const Combiner combiner(lowering, reduce);
  const Layout& layout = combiner.layout;
  Tuple total = combiner.operands;
  const Bits lanes = combiner.lanes(layout);
  for (const Bits level : {~layout.covered(), lanes, layout.covered() & ~lanes}) {
    for (const Bits bit : each_bit(combiner.axis & level)) {
      const auto [low, high] = combiner.halves(total, bit, !combiner.is_symmetric());
      total = combiner.combine(low, high);
    }
  }
  const BitMap drop_axis =
      BitMap{each_bit(lowering.bits(reduce.operands[0]) & ~combiner.axis)}.inverse();
  for (size_t i = 0; i < total.size(); ++i)
    lowering.define(reduce.results[i], total[i].mapped(drop_axis));
}

// After each bit, `prefix` is the scan within runs that are twice as long, and `total` has the sum
// of each run.
void lower_scan(Lowering& lowering, const ir::Instruction& scan) {
  Emitter& emit = lowering.emit;
  const Combiner combiner(lowering, scan);
  const bool reverse = scan.attributes[1] != 0;
  Tuple prefix = combiner.operands;
  Tuple total = combiner.operands;
  for (const Bits bit : each_bit(combiner.axis)) {
    auto [earlier, later] = combiner.halves(total, bit, true);
    if (reverse) std::swap(earlier, later);
    total = combiner.combine(earlier, later);

    for (Fragment& part : earlier) part = lowering.move.convert(part, combiner.layout);
    const Tuple extended = combiner.combine(earlier, prefix);
    const Bits thread = Combiner::thread_bit(combiner.layout, bit);
    for (const Bits index : indices(prefix[0].registers)) {
      const Value is_low = thread != 0 ? emit.thread_lacks(thread) : emit.truth((index & bit) == 0);
      const Value is_later = reverse ? is_low : emit.negate(is_low);
      for (size_t i = 0; i < prefix.size(); ++i) {
        prefix[i].at(index) = emit.select(is_later, extended[i].at(index), prefix[i].at(index));
      }
    }
  }
  for (size_t i = 0; i < prefix.size(); ++i) lowering.define(scan.results[i], prefix[i]);
}

void lower_gather(Lowering& lowering, const ir::Instruction& gather) {
  Emitter& emit = lowering.emit;
  const Value source = gather.operands[0];
  const DType dtype = lowering.dtype(source);
  const Shape& shape = lowering.type(source).shape;
  const auto axis = static_cast<size_t>(gather.attributes[0]);
  const Layout layout = lowering.plan.layout(gather.result());
  const Fragment picks = lowering.get(gather.operands[1], layout);
  const Fragment elements = lowering.get(source);
  SharedTile tile = lowering.move.allocate(
      dtype, SharedLayout::packed(each_bit(index_bits(shape)), size_of(dtype)));
  lowering.move.write(tile, elements);
  lowering.move.announce(Touch::Kind::ReadShared, tile);

  // Seen from the result's indices, with the axis left out.
  const BitList from = each_bit(index_bits(shape) & ~dimension_bits(shape, axis));
  const BitList to = each_bit(lowering.bits(gather.result()) &
                              ~dimension_bits(lowering.type(gather.result()).shape, axis));
  BitMap rename{BitList(log2_of(product(shape)))};
  for (size_t i = 0; i < from.size(); ++i) rename.images[log2_of(from[i])] = to[i];
  tile = tile.mapped(rename);

  const Value stride = emit.u32(size_of(dtype) * product(shape.list().drop_front(axis + 1)));
  lowering.define(
      gather.result(),
      {layout, lowering.bits(gather.result()) & ~layout.covered(), [&](Bits index) {
         Value pick = emit.binary(ir::Opcode::Max, picks.at(index), emit.constant(DType::Int32, 0));
         pick = emit.binary(ir::Opcode::Min, pick, emit.constant(DType::Int32, shape[axis] - 1));
         const Address line = lowering.move.address(tile, layout, index);
         const Value address =
             emit.add(line.value, emit.multiply(emit.convert(pick, kU32), stride));
         return emit.from_words(
             emit.append(Op::LoadShared, word_types(size_of(dtype)), {address}, {line.offset}),
             dtype)[0];
       }});
}

}  // namespace rushlight::compiler::simt
