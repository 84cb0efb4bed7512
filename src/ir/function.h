#pragma once

#include <string>
#include <vector>

#include "rushlight/base/dtype.h"
#include "rushlight/base/error.h"
#include "rushlight/base/function_ref.h"
#include "rushlight/base/shape.h"
#include "rushlight/ir/opcode.h"

namespace rushlight::ir {

/// The most elements in one tile.
inline constexpr int64_t kMaxTileElements = 1 << 20;

/// A tile of values, or of pointers to values. A scalar has an empty shape. Sizes are positive;
/// GPU lowering takes only powers of two.
struct Type {
  DType element = DType::Float32;
  bool pointer = false;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t count() const { return product(shape); }
  bool is_scalar() const { return shape.empty(); }
  Type with_shape(IntList other) const { return {element, pointer, other}; }
  Type with_element(DType other) const { return {other, false, shape}; }
  friend bool operator==(const Type&, const Type&) = default;
};

/// "f32", "*bf16", "i32[16, 64]"
std::string to_string(const Type& type);

/// An SSA value: an index into Function::types.
struct Value {
  int32_t id = -1;

  explicit operator bool() const { return id >= 0; }
  friend bool operator==(Value, Value) = default;
};

using Values = SmallVector<Value, 4>;

struct Location {
  const char* file = "";  ///< Must live as long as the process.
  int32_t line = 0;
  int32_t column = 0;
};

struct Instruction;

/// A sequence of instructions, which may use any value defined before it in an enclosing region.
struct Region {
  Values arguments;
  std::vector<Instruction> body;
  Values yields;
};

/// Opcode documents the operands, attributes and regions of each kind.
struct Instruction {
  Opcode opcode = Opcode::Constant;
  Values results;
  Values operands;
  SmallVector<int64_t, 2> attributes;
  std::vector<Region> regions;
  std::string text;
  Location location;

  Value result() const { return results[0]; }
};

/// The operands of a BlockLoad or BlockStore, by name.
struct BlockAccess {
  explicit BlockAccess(const Instruction& access)
      : rank((access.operands.size() - 2) / 3),
        base(access.operands[0]),
        value(access.operands[1]),
        sizes(access.operands.list().slice(2, rank)),
        strides(access.operands.list().slice(2 + rank, rank)),
        offsets(access.operands.list().last(rank)) {}

  size_t rank;
  Value base;
  Value value;  ///< The padding of a load, or the tile of a store.
  List<Value> sizes;
  List<Value> strides;
  List<Value> offsets;
};

struct Options {
  int32_t warps = 4;   ///< Warps in a GPU thread block.
  int32_t stages = 2;  ///< How deep a GPU may pipeline the loads that feed a dot.
  /// Promises that when a store overlaps a tile that was loaded earlier and is still in use, each
  /// element overwrites its own position (as `x += y` does). A CPU may then stream loads into
  /// stores without holding the whole tile.
  bool streaming = false;

  friend bool operator==(const Options&, const Options&) = default;
};

/// A kernel. One program runs it for each point of a grid, in any order.
struct Function {
  std::string name;
  Options options;
  Region body;  ///< Its arguments are the kernel's parameters, all scalars. It yields nothing.
  std::vector<Type> types;

  /// The reference lasts until the next `add_value`.
  const Type& type(Value value) const { return types[value.id]; }
  Value add_value(Type type) {
    types.push_back(std::move(type));
    return {static_cast<int32_t>(types.size() - 1)};
  }
};

/// How many programs run along each axis.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;

  int64_t count() const { return x * y * z; }
};

/// One kernel argument: the bits of the value or pointer, in the low bytes.
using Slot = uint64_t;

/// The first failed Assert of a launch.
struct Fault {
  int64_t assertion = 0;  ///< 0 if none failed; otherwise 1 + its place in `assertions`.
  int64_t values[3] = {};
};

/// What to raise when an Assert fails.
struct Assertion {
  ErrorKind kind;
  std::string message;

  [[noreturn]] void raise(const Fault& fault) const;
};

/// Every Assert in `function`, in the order of `walk`.
std::vector<Assertion> assertions(const Function& function);

/// Raises NotImplementedError, naming the source line, for an instruction that `runner` cannot run.
[[noreturn]] void refuse(const Instruction& instruction, std::string_view runner);

/// Visits every instruction in text order, each before those in its regions.
void walk(const Region& region, FunctionRef<void(const Instruction&)> visit);

}  // namespace rushlight::ir
