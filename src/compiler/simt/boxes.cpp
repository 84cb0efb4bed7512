#include "rushlight/compiler/simt/boxes.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

constexpr int64_t kLongestSide = 256;
constexpr int64_t kSwizzledRowBytes = 128;
/// A swizzle repeats after this many rows.
constexpr int64_t kFewestRows = 8;

/// Appends the steps that give `value`, and returns whether the host can take them.
bool trace(const ir::Function& function, const Plan& plan, Value value, Formula& formula) {
  using Kind = Formula::Step::Kind;
  const ir::Type& type = function.type(value);
  if (!type.is_scalar() || type.pointer || !is_integer(type.element)) return false;
  Formula::Step step{Kind::Constant, Opcode::Constant, type.element, type.element, 0};
  const ir::Instruction* definition = plan[value].definition;
  if (definition == nullptr) {
    const Values& parameters = function.body.arguments;
    step.kind = Kind::Argument;
    step.number = std::find(parameters.begin(), parameters.end(), value) - parameters.begin();
    if (step.number == std::ssize(parameters)) return false;
  } else if (definition->opcode == Opcode::Constant) {
    step.number = definition->attributes[0];
  } else if (definition->opcode == Opcode::MultipleOf) {
    return trace(function, plan, definition->operands[0], formula);
  } else {
    step.opcode = definition->opcode;
    if ((step.opcode < Opcode::Neg || step.opcode > Opcode::Shr) && step.opcode != Opcode::Convert)
      return false;
    for (const Value operand : definition->operands) {
      if (!trace(function, plan, operand, formula)) return false;
    }
    step.kind = definition->operands.size() == 1 ? Kind::Unary : Kind::Binary;
    step.operand = function.type(definition->operands.back()).element;
  }
  if (formula.count == formula.steps.size()) return false;
  formula.steps[formula.count++] = step;
  return true;
}

/// Whether only dots that take tf32 use `value`. Tensor cores would cut off the bits that the
/// engine can round.
bool is_only_tf32(const ir::Function& function, const Plan& plan, Value value) {
  bool only = function.type(value).element == DType::Float32 && plan[value].is_only_shared();
  ir::walk(function.body, [&](const ir::Instruction& dot) {
    if (dot.opcode == Opcode::Dot && plan.reads(dot, value))
      only = only && plan.dot(dot).unit != DotPlan::Unit::Thread;
  });
  return only;
}

}  // namespace

std::optional<BoxPlan> BoxPlan::of(const ir::Function& function, const Plan& plan,
                                   const ir::Instruction& access) {
  const bool loading = access.opcode == Opcode::BlockLoad;
  if (!loading && access.opcode != Opcode::BlockStore) return std::nullopt;
  const ir::BlockAccess block(access);
  const ir::Type& type = accessed_type(function, access);
  const int64_t bytes = size_of(type.element);
  const Contiguity memory = plan.contiguity(access);
  if (block.rank > 2 || (bytes << memory.vector) != kVectorBytes ||
      type.count() * bytes < kSwizzledRowBytes ||
      (loading && plan.facts(block.value).constant != 0)) {
    return std::nullopt;
  }

  BoxPlan result{.map = {.element_bytes = bytes,
                         .sizes = {Formula(), Formula::constant(1)},
                         .stride = Formula::constant(0)},
                 .shape = type.shape,
                 .inner = (memory.order[0] & dimension_bits(type.shape, 0)) != 0 ? 0U : 1U};
  TensorMap& map = result.map;
  const int64_t length = type.shape[result.inner];
  if (block.rank == 1) {
    map.box[0] = std::min(length, kLongestSide);
    result.layout = SharedLayout::packed(memory.order, bytes);
  } else {
    const size_t outer = 1 - result.inner;
    map.box = {std::min(length, kSwizzledRowBytes / bytes),
               std::min(type.shape[outer], kLongestSide)};
    map.stride = {};
    if (map.box[1] < kFewestRows || !trace(function, plan, block.strides[outer], map.stride))
      return std::nullopt;
    result.layout = SharedLayout::matrix(dimension_bits(type.shape, result.inner),
                                         dimension_bits(type.shape, outer), bytes);
  }
  map.rounds_to_tf32 = loading && is_only_tf32(function, plan, access.result());

  for (size_t side = 0; side < block.rank; ++side) {
    const size_t dim = side ^ result.inner;
    const Facts& size = plan.facts(block.sizes[dim]);
    map.sizes[side] = {};
    result.slides[side] = size.constant > TensorMap::kLargestSize ||
                          !trace(function, plan, block.sizes[dim], map.sizes[side]);
    if (result.slides[side]) map.sizes[side] = Formula::constant(map.box[side]);
    // Only a load from an array of known size may start before it, or end within a vector.
    result.may_start_early[side] = !plan.facts(block.offsets[dim]).magnitude;
    const bool plain =
        !result.may_start_early[side] && (side == 1 || size.multiple * bytes >= kVectorBytes);
    if (!plain && (result.slides[side] || !loading)) return std::nullopt;
  }
  return result;
}

bool BoxPlan::share() {
  if (shape.size() == 1) return false;
  if (product(shape) == map.box[0] * map.box[1]) {
    if (map.box[1] == kFewestRows) return false;
    map.box[1] /= 2;
    if (slides[1]) map.sizes[1] = Formula::constant(map.box[1]);
  }
  shared = true;
  return true;
}

bool BoxPlan::cut(const Layout& threads, int64_t bytes) {
  if (layout.bytes() <= bytes) return true;
  if (shape.size() == 1) return false;
  const Shape whole = shape;
  const size_t outer = 1 - inner;
  const auto halve = [&](size_t dim, int64_t least) {
    const Bits top = lowest_bit(dimension_bits(whole, dim)) * static_cast<Bits>(shape[dim] / 2);
    if (shape[dim] <= least || (top & threads.covered()) != 0) return false;
    shape[dim] /= 2;
    between_pieces |= top;
    return true;
  };
  while (product(shape) * map.element_bytes > bytes) {
    if (!halve(outer, kFewestRows) && !halve(inner, map.box[0])) return false;
  }
  map.box[1] = std::min(map.box[1], shape[outer]);
  if (slides[1]) map.sizes[1] = Formula::constant(map.box[1]);
  layout = SharedLayout::matrix(dimension_bits(shape, inner), dimension_bits(shape, outer),
                                map.element_bytes);
  return true;
}

void BoxPlan::copy(Emitter& emit, List<Value> scalars, const SharedTile& tile,
                   Value barrier) const {
  const size_t rank = shape.size();
  Bits between_boxes = 0;
  for (size_t side = 0; side < rank; ++side) {
    const BitList along = each_bit(dimension_bits(shape, side ^ inner));
    between_boxes |= merged(along.list().drop_front(log2_of(map.box[side])));
  }
  // The second program of a pair takes the boxes with this bit.
  const Bits partners = shared ? std::bit_floor(between_boxes) : 0;
  const Value second = emit.convert(emit.both(emit.scalar(Opcode::ProgramId, DType::Int32, {}, {0}),
                                              emit.constant(DType::Int32, 1)),
                                    kU32);
  const auto if_second = [&](int64_t amount) { return emit.multiply(second, emit.u32(amount)); };
  for (const Bits corner : indices(between_boxes & ~partners)) {
    Value start = scalars[0];
    Value filled = emit.truth(true);
    std::array<Value, 2> place{emit.i64(0), emit.i64(0)};
    for (size_t side = 0; side < rank; ++side) {
      const size_t dim = side ^ inner;
      const Value box = emit.i64(map.box[side]);
      const Value size = scalars[2 + dim];
      const Bits along = dimension_bits(shape, dim);
      const Value own = emit.convert(if_second(compress(partners, along)), kI64);
      const Value offset =
          emit.add(emit.add(scalars[2 + 2 * rank + dim], own), emit.i64(compress(corner, along)));
      Value inside = emit.less(offset, size);
      if (slides[side]) {
        place[side] =
            emit.subtract(box, emit.binary(Opcode::Min, emit.subtract(size, offset), box));
        const Value stride = emit.multiply(scalars[2 + rank + dim], emit.i64(map.element_bytes));
        start = emit.add(start, emit.multiply(emit.subtract(offset, place[side]), stride));
      } else {
        place[side] = offset;
      }
      if (may_start_early[side]) {
        // One comparison checks both ends.
        const Value before = emit.i64(map.box[side] - 1);
        const Value reach =
            emit.select(emit.less(emit.i64(0), size), emit.add(size, before), emit.i64(0));
        inside = emit.less(emit.convert(emit.add(offset, before), DType::UInt64),
                           emit.convert(reach, DType::UInt64));
      }
      filled = emit.both(filled, inside);
    }
    Values operands{emit.add(tile.base, if_second(layout.offsets(partners))), filled, start,
                    emit.convert(place[0], DType::Int32), emit.convert(place[1], DType::Int32)};
    if (barrier) operands.push_back(barrier);
    emit.append(barrier ? Op::LoadBox : Op::StoreBox, {}, operands,
                {layout.offsets(corner), number, static_cast<int64_t>(shared)});
  }
}

}  // namespace rushlight::compiler::simt
