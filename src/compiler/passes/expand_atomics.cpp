#include "rushlight/compiler/passes/expand_atomics.h"

#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/ir/control.h"
#include "rushlight/ir/idioms.h"
#include "rushlight/ir/queries.h"

namespace rushlight::passes {
namespace {

using namespace ir;

Tile from_bits(const Tile& word, DType dtype) {
  const Tile bits = word.to(unsigned_type(size_of(dtype)));
  return dtype == i1 ? bits.to(i1) : bits.bitcast(dtype);
}

Tile updated(AtomicKind kind, const Tile& old, const Tile& value, const Tile& expected) {
  if (const auto opcode = combining_opcode(kind)) return elementwise(*opcode, {old, value});
  if (kind == AtomicKind::Exchange) return value;
  return where(bits_of(old) == bits_of(expected), value, old);
}

Tile expand(const Instruction& op, List<Tile> operands) {
  const DType dtype = operands[2].dtype();
  const int64_t bytes = size_of(dtype);
  const DType word = bytes == 8 ? u64 : u32;
  const Type words_type = operands[2].type().with_element(word);
  const Tile address = address_of(operands[0]);
  const Tile within = bytes < 4 ? address & 3 : zeros(words_type.shape, i64);
  const Tile pointers = emit(Opcode::Bitcast, {word, true, words_type.shape}, {address - within});
  const Tile shift = (within * 8).to(word);
  Shape attributes = op.attributes.list();
  attributes[0] = static_cast<int64_t>(AtomicKind::CompareExchange);

  // A wrong first guess only costs a round, which then gives the right one.
  Var seen = zeros(words_type.shape, word);
  Var pending = operands[1];
  repeat_while([&] { return is_any_set(pending); },
               [&] {
                 const Tile old_bits = (seen >> shift).to(unsigned_type(bytes));
                 const Tile next =
                     updated(static_cast<AtomicKind>(op.attributes[0]), from_bits(old_bits, dtype),
                             operands[2], operands.back());
                 const Tile wanted = seen ^ (old_bits ^ bits_of(next)).to(word) << shift;
                 const Tile found = emit(Opcode::Atomic, words_type,
                                         {pointers, pending, wanted, seen}, attributes);
                 const Tile is_stale = pending & (found != seen);
                 seen = where(pending, found, seen);
                 pending = is_stale;
               });
  return from_bits(seen >> shift, dtype);
}

}  // namespace

Function expand_atomics(const Function& function) {
  return rewrite(function, [](const Instruction& op, List<Tile> operands) -> std::optional<Tiles> {
    if (op.opcode != Opcode::Atomic) return std::nullopt;
    const DType dtype = operands[2].dtype();
    if (is_integer(dtype) && size_of(dtype) >= 4) return std::nullopt;
    return Tiles{expand(op, operands)};
  });
}

}  // namespace rushlight::passes
