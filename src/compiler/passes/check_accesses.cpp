#include "rushlight/compiler/passes/check_accesses.h"

#include <map>

#include "rushlight/compiler/passes/pointer_origins.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/idioms.h"
#include "rushlight/ir/queries.h"
#include "rushlight/ir/tile.h"

// Each i32, i64 and pointer has a shadow: an i32 tile with the line on which a computation that it
// rests on overflowed, or 0. Shadows that reach no access are dead code.

namespace rushlight::passes {
namespace {

using namespace ir;

bool has_shadow(const Type& type) {
  return type.pointer || type.element == i32 || type.element == i64;
}

/// Where the i32 result of `op` differs from the true one. Undefined if it cannot.
Tile overflows(const Instruction& op, List<Tile> operands, const Tile& result) {
  if (result.type().pointer || result.dtype() != i32) return {};
  switch (op.opcode) {
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Mul:
    case Opcode::Shl:
      return elementwise(op.opcode, {operands[0].to(i64), operands[1].to(i64)}) != result.to(i64);
    case Opcode::Convert:
      return operands[0].dtype() == i64 ? operands[0] != result.to(i64) : Tile();
    default: return {};
  }
}

class Checker {
 public:
  Checker(const Function& old, List<std::string> names)
      : old_(old),
        names_(names),
        origins_(pointer_origins(old)),
        builder_(old.name, old.options),
        values_(old.types.size()),
        shadows_(old.types.size()) {}

  Function run() {
    const Values& parameters = old_.body.arguments;
    for (const Value parameter : parameters) {
      values_[parameter.id] = Tile(builder_.parameter(old_.type(parameter)));
    }
    for (int32_t i = 0; i < std::ssize(parameters); ++i) {
      if (!old_.type(parameters[i]).pointer) continue;
      memories_[i] = {values_[parameters[i].id], parameter(i64), parameter(i64)};
    }
    for (const Instruction& op : old_.body.body) visit(op);
    return builder_.finish();
  }

 private:
  struct Memory {
    Tile pointer;
    Tile start;
    Tile bytes;
  };

  Tile shadow(Value value) const {
    const Tile& known = shadows_[value.id];
    return known.defined() ? known : zeros(old_.type(value).shape, i32);
  }

  /// The new values, and then the shadows of the last `carried` of them.
  Values uses(List<Value> values, size_t carried = 0) const {
    Values result;
    for (const Value value : values) result.push_back(values_[value.id].value());
    for (const Value value : values.last(carried)) {
      if (has_shadow(old_.type(value))) result.push_back(shadow(value).value());
    }
    return result;
  }

  std::vector<Type> types(List<Value> values, size_t carried) const {
    std::vector<Type> result;
    for (const Value value : values) result.push_back(old_.type(value));
    for (const Value value : values.last(carried)) {
      if (has_shadow(old_.type(value))) result.push_back(old_.type(value).with_element(i32));
    }
    return result;
  }

  void define(List<Value> values, size_t carried, List<Value> fresh) {
    const Value* next = fresh.begin();
    for (const Value value : values) values_[value.id] = Tile(*next++);
    for (const Value value : values.last(carried)) {
      if (has_shadow(old_.type(value))) shadows_[value.id] = Tile(*next++);
    }
  }

  void visit(const Instruction& op) {
    builder_.origin = &op.location;
    Tiles operands;
    for (const Value operand : op.operands) operands.push_back(values_[operand.id]);
    switch (op.opcode) {
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic: {
        Values masked = uses(op.operands);
        masked[1] = allowed(op, operands[0], operands[1], shadow(op.operands[0])).value();
        return copy(op, masked);
      }
      case Opcode::BlockLoad:
      case Opcode::BlockStore: return block_access(op);
      default: break;
    }
    copy(op, uses(op.operands, is_loop(op.opcode) ? op.results.size() : 0));
    if (op.regions.empty() && !op.results.empty() && has_shadow(old_.type(op.result()))) {
      follow(op, operands);
    }
  }

  void copy(const Instruction& op, const Values& operands) {
    const size_t carried = is_control_flow(op.opcode) ? op.results.size() : 0;
    Instruction fresh{
        .opcode = op.opcode, .operands = operands, .attributes = op.attributes, .text = op.text};
    for (const Region& region : op.regions) {
      const size_t taken = op.opcode == Opcode::If ? 0 : carried;
      define(region.arguments, taken, builder_.open_region(types(region.arguments, taken)));
      for (const Instruction& inner : region.body) visit(inner);
      const bool decides = op.opcode == Opcode::While && &region == op.regions.data();
      fresh.regions.push_back(builder_.close_region(uses(region.yields, decides ? 0 : carried)));
    }
    builder_.origin = &op.location;
    define(op.results, carried, builder_.append(std::move(fresh), types(op.results, carried)));
  }

  /// Sets the shadows of the results. Bitwise operations drop them, as hashes wrap on purpose.
  void follow(const Instruction& op, List<Tile> operands) {
    using enum Opcode;
    Tile& result = shadows_[op.result().id];
    switch (op.opcode) {
      case Select:
        result = where(operands[0], shadow(op.operands[1]), shadow(op.operands[2]));
        return;
      case Broadcast:
      case Reshape:
      case Permute:
      case Join:
      case Split:
      case Gather: return rearrange(op);
      case Add:
      case Sub:
      case Mul:
      case Shl:
      case Neg:
      case Div:
      case Min:
      case Max:
      case Convert:
      case Bitcast:
      case Offset:
      case MultipleOf: break;
      default: return;
    }
    if (const Tile wrapped = overflows(op, operands, values_[op.result().id]); wrapped.defined()) {
      result = where(wrapped, std::max(op.location.line, 1), 0);
    }
    for (const Value operand : op.operands) {
      const Tile& earlier = shadows_[operand.id];
      if (!earlier.defined()) continue;
      result = result.defined() ? where(earlier != 0, earlier, result) : earlier;
    }
  }

  void rearrange(const Instruction& op) {
    Instruction twin{.opcode = op.opcode, .attributes = op.attributes};
    for (const Value operand : op.operands) twin.operands.push_back(shadow(operand).value());
    if (op.opcode == Opcode::Gather) twin.operands[1] = values_[op.operands[1].id].value();
    const std::vector<Type> results(op.results.size(), old_.type(op.result()).with_element(i32));
    const Values fresh = builder_.append(std::move(twin), results);
    for (size_t i = 0; i < fresh.size(); ++i) shadows_[op.results[i].id] = Tile(fresh[i]);
  }

  void block_access(const Instruction& op) {
    const BlockAccess block(op);
    const bool loads = op.opcode == Opcode::BlockLoad;
    const Shape shape = old_.type(loads ? op.result() : block.value).shape;
    Tile pointers = values_[block.base.id].broadcast(shape);
    Tile mask = full(shape, true, i1);
    Tile overflow = shadow(block.base);
    for (size_t i = 0; i < block.rank; ++i) {
      Shape along(block.rank, 1);
      along[i] = shape[i];
      const Tile index = values_[block.offsets[i].id] + arange(shape[i]).reshape(along);
      pointers = pointers + index * values_[block.strides[i].id];
      mask = mask & (index >= 0) & (index < values_[block.sizes[i].id]);
      overflow = maximum(overflow, maximum(shadow(block.offsets[i]), shadow(block.strides[i])));
    }
    mask = allowed(op, pointers, mask, overflow.broadcast(shape));
    if (loads) {
      values_[op.result().id] = load(pointers, mask, values_[block.value.id]);
    } else {
      store(pointers, values_[block.value.id], mask);
    }
  }

  /// Reports the elements of `mask` that must not be accessed, and returns the others.
  Tile allowed(const Instruction& op, const Tile& pointers, const Tile& mask,
               const Tile& overflow) const {
    const Origins& origins = origins_[op.operands[0].id];
    const bool known = !origins.empty() && !origins.contains(kUnknownOrigin);
    std::string target;
    for (const int32_t origin : origins) {
      if (origin == kUnknownOrigin) continue;
      target += format("{}'{}'", target.empty() ? "" : " or ", names_[origin]);
    }
    const bool stores = op.opcode == Opcode::Store || op.opcode == Opcode::BlockStore;
    const std::string_view verb = stores ? "stores to" : "updates";
    const std::string what =
        format("{}:{}: kernel '{}' {} {}", op.location.file, op.location.line, old_.name,
               is_load(op.opcode) ? "loads from" : verb, target.empty() ? "an address" : target);
    check(~mask | (overflow == 0), OverflowError,
          what + " at an offset that overflowed 32 bits on line {}. Convert to tl.int64 first.",
          {overflow});
    const Tile exact = mask & (overflow == 0);
    if (!known) return exact;

    const int64_t width = size_of(pointers.dtype());
    const Tile address = address_of(pointers);
    Tile inside = zeros({}, i1);
    for (const int32_t origin : origins) {
      const Memory& memory = memories_.at(origin);
      const Tile distance = address - memory.start;
      inside = inside | ((distance >= 0) & (distance <= memory.bytes - width));
    }
    if (origins.size() > 1) {
      check(~exact | inside, IndexError, what + " out of bounds");
    } else {
      const Memory& memory = memories_.at(*origins.begin());
      const Tile first = address_of(memory.pointer);
      check(~exact | inside, IndexError,
            what + " out of bounds: element {} is not in its storage, which spans [{}, {})",
            {(address - first) / width, (memory.start - first) / width,
             (memory.start + memory.bytes - first) / width});
    }
    return exact & inside;
  }

  const Function& old_;
  List<std::string> names_;
  std::vector<Origins> origins_;
  Builder builder_;
  std::vector<Tile> values_;
  std::vector<Tile> shadows_;  ///< Undefined where nothing can have overflowed.
  std::map<int32_t, Memory> memories_;
};

}  // namespace

Function check_accesses(const Function& function, List<std::string> names) {
  return Checker(function, names).run();
}

}  // namespace rushlight::passes
