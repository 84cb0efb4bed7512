#include "rushlight/compiler/cpu/kernel.h"

#include <algorithm>
#include <cstddef>
#include <set>

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/entry.h"
#include "rushlight/compiler/cpu/transpose.h"

namespace rushlight::compiler::cpu {

using ir::Opcode;

/// Buffers up to this size go on the stack, from where LLVM may move them to registers.
constexpr int64_t kMostStackBytes = 512;
/// They are never reused, so a kernel with very many keeps the rest in scratch memory.
constexpr int64_t kMostStackBuffers = 1024;

Kernel::Kernel(const ir::Function& function, const Target& target)
    : function(function),
      plan(function),
      code(target),
      scalars_(function.types.size()),
      views_(function.types.size()) {}

Value Kernel::scalar(ir::Value value) {
  if (scalars_[value.id]) return scalars_[value.id];
  Known known;
  return work_out(value, known, [&](ir::Value part) {
    return scalars_[part.id] ? std::optional(scalars_[part.id]) : std::nullopt;
  });
}

Value Kernel::work_out(ir::Value root, Known& known,
                       FunctionRef<std::optional<Value>(ir::Value)> given) {
  // An unrolled loop makes chains that are too long for recursion.
  for (std::vector<ir::Value> pending{root}; !pending.empty();) {
    const ir::Value next = pending.back();
    if (known.contains(next.id)) {
      pending.pop_back();
    } else if (const std::optional<Value> supplied = given(next)) {
      if (!*supplied) return {};
      known[next.id] = *supplied;
    } else {
      const ir::Instruction& definition = *plan[next].definition;
      Values operands;
      for (const ir::Value operand : definition.operands) {
        if (!known.contains(operand.id)) break;
        operands.push_back(known[operand.id]);
      }
      if (operands.size() < definition.operands.size()) {
        pending.push_back(definition.operands[operands.size()]);
      } else {
        known[next.id] = compute(definition, operands);
      }
    }
  }
  return known[root.id];
}

Value Kernel::compute(const ir::Instruction& instruction) {
  Values operands;
  for (const ir::Value operand : instruction.operands) operands.push_back(scalar(operand));
  return compute(instruction, operands);
}

Value Kernel::compute(const ir::Instruction& instruction, List<Value> operands) {
  if (instruction.opcode == Opcode::ProgramId) {
    return {{"i32"}, format("%id{}", instruction.attributes[0])};
  }
  if (instruction.opcode == Opcode::NumPrograms) {
    const auto offset = offsetof(Launch, grid) + instruction.attributes[0] * sizeof(int64_t);
    return code.cast("trunc", launch_word(offset).value(), {"i32"});
  }
  return evaluate(code, function, instruction, operands, 0);
}

Index Kernel::launch_word(size_t offset) {
  const Value word = code.address(DType::UInt8, {{"ptr"}, "%launch"}, static_cast<int64_t>(offset));
  return code.index(code.emit({"i64"}, "load i64, {}, !invariant.load !{{}}", word));
}

Index Kernel::runs() {
  Index count = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    count = count * launch_word(offsetof(Launch, grid) + axis * sizeof(int64_t));
  }
  for (const Loop& loop : loops) {
    const Index stride = max(max(loop.step, 0 - loop.step), 1);
    count =
        count * code.index(code.binary("udiv", (loop.span + stride - 1).value(), stride.value()));
  }
  return count;
}

Value Kernel::predict(ir::Value value, Known& known) {
  const int start = plan.time(*loops.back().instruction);
  return work_out(value, known, [&](ir::Value part) -> std::optional<Value> {
    if (plan[part].time < start) return scalar(part);
    const ir::Instruction* definition = plan[part].definition;
    if (definition == nullptr || !ir::is_elementwise(definition->opcode)) return Value{};
    return std::nullopt;
  });
}

Kernel::Known Kernel::next_counter() {
  const ir::Value counter = loops.back().instruction->regions[0].arguments[0];
  const Index next = index(counter) + loops.back().step;
  return {{counter.id, code.cast("trunc", next.value(), scalar(counter).type)}};
}

std::optional<Index> Kernel::drift(ir::Value value, int depth) {
  if (loops.empty() || depth == 0) return std::nullopt;
  if (plan[value].time < plan.time(*loops.back().instruction)) return 0;
  const ir::Type& own = type(value);
  if (!own.pointer && own.element != DType::Int32 && own.element != DType::Int64)
    return std::nullopt;
  if (own.is_scalar() && !own.pointer) {
    Known known = next_counter();
    const Value next = predict(value, known);
    return next ? std::optional(code.index(next) - index(value)) : std::nullopt;
  }
  const ir::Instruction* definition = plan[value].definition;
  if (definition == nullptr) return std::nullopt;
  const Opcode opcode = definition->opcode;
  if (opcode == Opcode::Arange) return 0;
  const bool sums = opcode == Opcode::Add || opcode == Opcode::Offset;
  if (!sums && opcode != Opcode::Mul && opcode != Opcode::Convert && !is_rearrangement(opcode)) {
    return std::nullopt;
  }
  std::optional<Index> first = drift(definition->operands[0], depth - 1);
  if (definition->operands.size() == 1 || !first) return first;
  const std::optional<Index> second = drift(definition->operands[1], depth - 1);
  if (!second) return std::nullopt;
  if (sums) return *first + *second;
  if (first->is(0) && second->is(0)) return 0;
  const Value factor = find_splat(definition->operands[1]);
  return factor && second->is(0) ? std::optional(*first * code.index(factor)) : std::nullopt;
}

Value Kernel::upcoming(const ir::Instruction& load) {
  if (loops.empty()) return {};
  Known known = next_counter();
  const ir::BlockAccess access(load);
  Value pointer = predict(access.base, known);
  for (size_t i = 0; i < access.rank && pointer; ++i) {
    const Value offset = predict(access.offsets[i], known);
    if (!offset) return {};
    pointer =
        code.address(type(load.result()), pointer, code.index(offset) * index(access.strides[i]));
  }
  return pointer;
}

View Kernel::find_view(ir::Value value) const {
  const ir::Instruction* definition = plan[value].definition;
  if (view(value) || definition == nullptr ||
      (definition->opcode != Opcode::Permute && definition->opcode != Opcode::Reshape)) {
    return view(value);
  }
  const View source = find_view(definition->operands[0]);
  if (!source) return {};
  View result = source;
  result.axes.assign(type(value).rank(), {});
  const Shape followed = followed_dimensions(function, *definition);
  Flag present = true;
  for (size_t i = 0; i < followed.size(); ++i) {
    if (followed[i] >= 0) {
      result.axes[followed[i]] = source.axes[i];
    } else if (!source.axes[i].valid.is(1)) {
      present = present & source.axes[i].valid.contains(0);
    }
  }
  result.axes[0].valid.end = pick(present, result.axes[0].valid.end, 0);
  return result;
}

View Kernel::block(const ir::Instruction& access) {
  const ir::BlockAccess operands(access);
  const bool loads = access.opcode == Opcode::BlockLoad;
  const ir::Type& tile = type(loads ? access.result() : operands.value);
  View view{.element = tile, .padding = loads ? scalar(operands.value) : Value{}};
  Index start = 0;
  for (size_t i = 0; i < operands.rank; ++i) {
    const int64_t size = tile.shape[i];
    const Index offset = index(operands.offsets[i]);
    const Index stride = index(operands.strides[i]);
    const Interval valid{distance(offset, 0, size),
                         distance(offset, index(operands.sizes[i]), size)};
    view.axes.push_back({.size = size, .stride = stride, .valid = valid, .settled = valid.end});
    start = start + offset * stride;
  }
  view.pointer = code.address(view.element, scalar(operands.base), start);
  return view;
}

Value Kernel::find_splat(ir::Value value) {
  if (type(value).is_scalar()) return scalar(value);
  const ir::Instruction* definition = plan[value].definition;
  if (definition == nullptr) return {};
  if (definition->opcode == Opcode::Constant) return compute(*definition);
  return is_rearrangement(definition->opcode) ? find_splat(definition->operands[0]) : Value{};
}

Indices Kernel::extents(ir::Value value) {
  Indices extents;
  for (const Need& need : plan[value].needs) {
    const int64_t size = type(value).shape[extents.size()];
    Index extent = need.all ? size : 0;
    for (size_t i = 0; i < need.bounds.size() && !need.all; ++i) {
      const Index offset = index(need.bounds[i].offset);
      const Index wanted = distance(offset, index(need.bounds[i].size), size);
      extent = i == 0 ? wanted : max(extent, wanted);
    }
    extents.push_back(extent);
  }
  return extents;
}

Value Kernel::allocate(int64_t bytes, int until) {
  // The slack is for a vector of the widest elements that is read past the end.
  const int64_t slack = 4 * code.target().vector_bytes;
  if (bytes <= kMostStackBytes && stack_buffers_++ < kMostStackBuffers) {
    const int64_t lines = ceil_div(bytes + slack, kScratchAlignment);
    return code.allocate({format("[{} x {}]", lines, Type{"i8", kScratchAlignment})});
  }
  std::erase_if(reservations_, [&](const Reservation& taken) { return taken.until < now; });
  bytes = round_up(bytes, kScratchAlignment);
  int64_t begin = 0;
  auto next = reservations_.begin();
  for (; next != reservations_.end() && next->begin < begin + bytes; ++next) begin = next->end;
  reservations_.insert(next, {begin, begin + bytes, std::max(until, now)});
  scratch_bytes_ = std::max(scratch_bytes_, begin + bytes + slack);
  // Always a new name, since buffers are told apart by their pointers.
  return code.emit({"ptr"}, "getelementptr i8, ptr %scratch, i64 {}", begin);
}

View Kernel::buffer(const ir::Type& type, int until) {
  const Element element = type;
  return {.element = element,
          .pointer = allocate(type.count() * element.bytes(), until),
          .axes = dense_axes(type.shape),
          .scratch = true};
}

View Kernel::roomy_buffer(Element element, IntList shape, int64_t axis) {
  View view{.element = element, .scratch = true, .roomy = true};
  const int64_t side = square_side(code, element);
  int64_t count = shape[axis] == 1 ? 1 : round_up(shape[axis], side);
  // Rows that are a multiple of 1 KiB apart would share a few sets of the cache.
  if (count * element.bytes() % 1024 == 0) count += kScratchAlignment / element.bytes();
  view.axes.resize(shape.size());
  for (int64_t i = std::ssize(shape) - 1; i >= 0; --i) {
    view.axes[i] = {.size = shape[i], .stride = i == axis ? 1 : count};
    if (i != axis) count *= shape[i] < 4 ? shape[i] : round_up(shape[i], side);
  }
  view.pointer = allocate(count * element.bytes());
  return view;
}

void Kernel::each_source(ir::Value value, FunctionRef<void(const View&, Reading)> visit) const {
  std::set<std::pair<int32_t, Reading>> seen;
  std::vector<std::pair<ir::Value, Reading>> pending = {{value, Reading::InPlace}};
  while (!pending.empty()) {
    const auto [next, how] = pending.back();
    pending.pop_back();
    if (type(next).is_scalar() || !seen.emplace(next.id, how).second) continue;
    if (view(next)) {
      // Scratch memory that is not the tile's own is that of a tile of another shape.
      visit(view(next), plan[next].buffered || !view(next).scratch ? how : Reading::Rearranged);
      continue;
    }
    const ir::Instruction& definition = *plan[next].definition;
    if (definition.opcode == Opcode::Load) visit({}, how);
    for (const ir::Value operand : definition.operands) {
      pending.emplace_back(operand,
                           is_rearrangement(definition.opcode) ? Reading::Rearranged : how);
    }
  }
}

Kernel::Reading Kernel::reading(ir::Value value, const View& buffer) const {
  Reading found = Reading::None;
  each_source(value, [&](const View& view, Reading how) {
    if (view.pointer == buffer.pointer) found = std::max(found, how);
  });
  return found;
}

}  // namespace rushlight::compiler::cpu
