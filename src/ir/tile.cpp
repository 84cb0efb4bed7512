#include "rushlight/ir/tile.h"

#include <algorithm>
#include <optional>

#include "rushlight/ir/builder.h"
#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/idioms.h"

namespace rushlight::ir {
namespace {

Tile constant(uint64_t bits, DType dtype) {
  return emit(Opcode::Constant, {dtype}, {}, {static_cast<int64_t>(truncate_bits(bits, dtype))});
}

/// Unlike tensors, tiles mix any two integer types: the wider wins, or else the unsigned.
DType promote(DType a, DType b) {
  if (!is_integer(a) || !is_integer(b)) return promote_types(a, b);
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_signed(a) ? b : a;
}

DType common_type(List<Operand> operands) {
  std::optional<DType> common;
  for (const Operand& operand : operands) {
    if (operand.is_number()) continue;
    const DType dtype = operand.tile().dtype();
    common = common ? promote(*common, dtype) : dtype;
  }
  for (const Operand& operand : operands) {
    if (operand.is_number() && (!common || operand.category() > category(*common))) {
      common = operand.tile().dtype();
    }
  }
  return common.value_or(f32);
}

Tiles broadcast_together(Tiles tiles) {
  Shape shape;
  for (const Tile& tile : tiles) shape = broadcast_shapes(shape, tile.shape());
  for (Tile& tile : tiles) tile = tile.broadcast(shape);
  return tiles;
}

Tiles combining(Opcode opcode, List<Tile> tiles, int64_t axis, bool reverse, Combine combine) {
  Builder& builder = Builder::current();
  const Tiles operands = broadcast_together(tiles);
  if (operands.empty() || operands[0].type().is_scalar()) {
    fail<ValueError>("{} needs a tile with at least one dimension", name(opcode));
  }
  Shape shape = operands[0].shape();
  Instruction instruction{.opcode = opcode, .operands = values_of(operands)};
  instruction.attributes.push_back(wrap_dim(axis, static_cast<int64_t>(shape.size())));
  if (opcode == Opcode::Scan) {
    instruction.attributes.push_back(static_cast<int64_t>(reverse));
  } else {
    shape.erase_at(instruction.attributes[0]);
  }

  std::vector<Type> scalars;
  std::vector<Type> results;
  for (size_t i = 0; i < 2 * operands.size(); ++i) {
    scalars.push_back({operands[i % operands.size()].dtype()});
  }
  for (const Tile& operand : operands) results.push_back(operand.type().with_shape(shape));
  const Tiles arguments = tiles_of(builder.open_region(scalars));
  const Tiles yields =
      combine(arguments.list().first(operands.size()), arguments.list().last(operands.size()));
  instruction.regions.push_back(builder.close_region(values_of(yields)));
  return tiles_of(builder.append(std::move(instruction), results));
}

void emit_effect(Opcode opcode, List<Tile> operands) {
  Builder::current().append({.opcode = opcode, .operands = values_of(operands)}, {});
}

/// (pointers, mask, values...) of one shape, with the values in the pointers' type.
Tiles access_operands(const Tile& pointers, const Operand& mask, List<Operand> values) {
  Builder::current().location = mask.location();
  Tiles operands{pointers, mask.to(i1)};
  for (const Operand& value : values) operands.push_back(value.to(pointers.dtype()));
  return broadcast_together(operands);
}

Tile emit_access(Opcode opcode, const Tiles& operands, IntList attributes = {}) {
  return emit(opcode, operands.back().type(), operands, attributes);
}

Tile extreme(IntList shape, DType dtype, bool high) {
  if (is_float(dtype)) {
    const double magnitude =
        info(dtype).specials == Specials::Ieee ? kInfinity : largest_float(dtype);
    if (!high && !is_signed(dtype)) return full(shape, 0, dtype);
    return full(shape, high ? magnitude : -magnitude, dtype);
  }
  if (dtype == i1) return full(shape, high, dtype);
  if (is_complex(dtype)) fail<NotImplementedError>("numbers of {} have no order", dtype);
  const uint64_t low = is_signed(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0;
  return constant(high ? ~low : low, dtype).broadcast(shape);
}

}  // namespace

Type Tile::type() const {
  invariant(defined(), "a kernel used an undefined tile");
  return Builder::current().function().type(value_);
}
DType Tile::dtype() const { return type().element; }
Shape Tile::shape() const { return type().shape; }

Tile Tile::to(DType dtype) const {
  const Type from = type();
  invariant(!from.pointer, "a kernel did arithmetic on a pointer");
  return from.element == dtype ? *this : emit(Opcode::Convert, from.with_element(dtype), {*this});
}

Tile Tile::bitcast(DType dtype) const {
  Type result = type();
  if (std::exchange(result.element, dtype) == dtype) return *this;
  return emit(Opcode::Bitcast, result, {*this});
}

Tile Tile::broadcast(IntList shape) const {
  const Type from = type();
  if (from.shape.list() == shape) return *this;
  Shape padded = from.shape;
  while (!padded.empty() && padded.size() < shape.size()) padded.insert_at(0, 1);
  const Tile source = reshape(padded);
  return padded.list() == shape ? source
                                : emit(Opcode::Broadcast, from.with_shape(shape), {source});
}

Tile Tile::reshape(IntList shape) const {
  const Type from = type();
  return from.shape.list() == shape ? *this
                                    : emit(Opcode::Reshape, from.with_shape(shape), {*this});
}

Tile Tile::permute(IntList order) const {
  const Type from = type();
  if (std::ssize(order) != from.rank()) {
    fail<ValueError>("cannot permute {} by {}: each dimension needs one axis", from, order);
  }
  Shape axes;
  Shape shape;
  for (const int64_t axis : order) {
    axes.push_back(wrap_dim(axis, from.rank()));
    shape.push_back(from.shape[axes.back()]);
  }
  return emit(Opcode::Permute, from.with_shape(shape), {*this}, axes);
}

Tile Tile::unsqueeze(int64_t axis) const {
  Shape sizes = shape();
  sizes.insert_at(wrap_dim(axis, static_cast<int64_t>(sizes.size()) + 1), 1);
  return reshape(sizes);
}

Tile Operand::tile() const {
  if (!is_number()) return tile_;
  if (category_ != Category::Integer) return to(category_ == Category::Bool ? i1 : f32);
  return to(std::in_range<int32_t>(integer_) ? i32 : i64);
}

Tile Operand::to(DType dtype) const {
  if (!is_number()) return tile_.to(dtype);
  if (is_complex(dtype)) return to(real_type(dtype)).to(dtype);
  if (is_float(dtype)) return constant(encode_float(real_, dtype), dtype);
  if (dtype == i1) return constant(static_cast<uint64_t>(real_ != 0), dtype);
  return category_ == Category::Float ? to(f64).to(dtype) : constant(integer_, dtype);
}

Tile emit(Opcode opcode, const Type& result, List<Tile> operands, IntList attributes) {
  Instruction instruction{
      .opcode = opcode, .operands = values_of(operands), .attributes = attributes};
  return Tile(Builder::current().append(std::move(instruction), {result})[0]);
}

Tile elementwise(Opcode opcode, List<Operand> operands, IntList attributes) {
  Builder::current().location = operands[0].location();
  const DType dtype = common_type(operands);
  Tiles tiles;
  for (const Operand& operand : operands) tiles.push_back(operand.to(dtype));
  tiles = broadcast_together(tiles);
  const DType element = opcode == Opcode::Abs ? real_type(dtype) : dtype;
  const Type result = tiles[0].type().with_element(is_comparison(opcode) ? i1 : element);
  return emit(opcode, result, tiles, attributes);
}

Tile parameter(DType dtype) { return Tile(Builder::current().parameter({dtype})); }
Tile pointer_parameter(DType pointee) {
  return Tile(Builder::current().parameter({pointee, true}));
}
Tile program_id(int axis) { return emit(Opcode::ProgramId, {i32}, {}, {axis}); }
Tile num_programs(int axis) { return emit(Opcode::NumPrograms, {i32}, {}, {axis}); }
Tile arange(int64_t count) { return emit(Opcode::Arange, {i32, false, {count}}, {}); }

Tile full(IntList shape, const Operand& value, DType dtype) {
  return value.to(dtype).broadcast(shape);
}
Tile lowest(IntList shape, DType dtype) { return extreme(shape, dtype, false); }
Tile highest(IntList shape, DType dtype) { return extreme(shape, dtype, true); }

Tile operator+(const Operand& a, const Operand& b) {
  if (a.is_number() || !a.tile().type().pointer) return elementwise(Opcode::Add, {a, b});
  Builder::current().location = a.location();
  const Tile count = b.tile();
  const Tiles operands =
      broadcast_together({a.tile(), count.dtype() == i32 ? count : count.to(i64)});
  return emit(Opcode::Offset, operands[0].type(), operands);
}

Tile where(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  Builder::current().location = condition.location();
  const bool pointers = !if_true.is_number() && if_true.tile().type().pointer;
  const DType dtype = common_type({if_true, if_false});
  const Tiles operands =
      broadcast_together({condition.to(i1), pointers ? if_true.tile() : if_true.to(dtype),
                          pointers ? if_false.tile() : if_false.to(dtype)});
  return emit(Opcode::Select, operands[1].type(), operands);
}

Tile multiple_of(const Tile& x, int64_t factor) {
  return factor > 1 ? emit(Opcode::MultipleOf, x.type(), {x}, {factor}) : x;
}

Tile join(const Tile& a, const Tile& b) {
  const Tiles operands = broadcast_together({a, b});
  Type result = operands[0].type();
  result.shape.push_back(2);
  return emit(Opcode::Join, result, operands);
}

std::pair<Tile, Tile> split(const Tile& x) {
  Type half = x.type();
  invariant(!half.is_scalar(), "split needs a last dimension of size 2");
  half.shape.pop_back();
  const Values results =
      Builder::current().append({.opcode = Opcode::Split, .operands = {x.value()}}, {half, half});
  return {Tile(results[0]), Tile(results[1])};
}

Tile gather(const Tile& source, const Tile& indices, int64_t axis) {
  return emit(Opcode::Gather, source.type().with_shape(indices.shape()), {source, indices.to(i32)},
              {wrap_dim(axis, source.type().rank())});
}

Tile dot(const Tile& a, const Tile& b, const Tile& accumulator, DotPrecision precision) {
  return emit(Opcode::Dot, accumulator.type(), {a, b, accumulator},
              {static_cast<int64_t>(precision)});
}

Tiles reduce(List<Tile> tiles, int64_t axis, Combine combine) {
  return combining(Opcode::Reduce, tiles, axis, false, combine);
}

Tiles scan(List<Tile> tiles, int64_t axis, Combine combine, bool reverse) {
  return combining(Opcode::Scan, tiles, axis, reverse, combine);
}

Tile reduce(const Tile& x, int64_t axis, Opcode opcode) {
  return reduce(Tiles{x}, axis, [&](List<Tile> left, List<Tile> right) {
    return Tiles{elementwise(opcode, {left[0], right[0]})};
  })[0];
}

Tile load(const Tile& pointers, const Operand& mask, const Operand& other) {
  return emit_access(Opcode::Load, access_operands(pointers, mask, {other}));
}

void store(const Tile& pointers, const Operand& values, const Operand& mask) {
  emit_effect(Opcode::Store, access_operands(pointers, mask, {values}));
}

Tile atomic(AtomicKind kind, const Tile& pointers, const Operand& values, const Operand& mask) {
  return emit_access(Opcode::Atomic, access_operands(pointers, mask, {values}),
                     {static_cast<int64_t>(kind)});
}

Tile compare_exchange(const Tile& pointers, const Operand& expected, const Operand& values,
                      const Operand& mask) {
  return emit_access(Opcode::Atomic, access_operands(pointers, mask, {values, expected}),
                     {static_cast<int64_t>(AtomicKind::CompareExchange)});
}

void barrier() { emit_effect(Opcode::Barrier, {}); }

void check(const Tile& condition, ErrorKind kind, std::string_view message, List<Operand> values) {
  Tiles operands{condition};
  for (const Operand& value : values) operands.push_back(value.to(i64));
  Builder::current().append({.opcode = Opcode::Assert,
                             .operands = values_of(broadcast_together(operands)),
                             .attributes = {kind},
                             .text = std::string(message)},
                            {});
}

}  // namespace rushlight::ir
