#pragma once

// The state of one kernel's lowering, and the parts that each family of opcodes adds to it.

#include "rushlight/compiler/simt/feed.h"

namespace rushlight::compiler::simt {

/// A dot whose GroupMma batches have been started but not waited for.
struct RunningDot {
  Value result;
  int64_t batches;
  std::array<SharedTile, 2> operands;
  Values releases;  ///< The phase barriers to arrive at once it is done.
};

/// Gives an operand in a layout, less the bits that it does not vary along.
using Source = FunctionRef<Fragment(Value, const Layout&)>;

class Lowering {
 public:
  Lowering(const ir::Function& function, const Target& target, const Ambition& ambition);

  [[nodiscard]] Program run();
  void lower(List<ir::Instruction> instructions);

  const ir::Type& type(Value value) const { return function.type(value); }
  /// How a register holds the elements of `value`.
  DType dtype(Value value) const { return type(value).pointer ? kI64 : type(value).element; }
  Bits bits(Value value) const { return index_bits(type(value).shape); }

  void define(Value value, Fragment fragment);
  Value scalar(Value value) const { return versions_[value.id][0].values[0]; }
  /// In whichever layout it has.
  Fragment get(Value value);
  /// In `layout`, less the bits that it does not vary along.
  Fragment get(Value value, const Layout& layout);
  /// In exactly `layout`, with a register for each element.
  Fragment expanded(Value value, const Layout& layout);

  /// The operands of an access, with nothing for a tile.
  Values scalar_operands(const ir::Instruction& access) const;
  /// A Source of the values as they are now.
  auto present() {
    return [this](Value value, const Layout& layout) { return get(value, layout); };
  }
  /// An instruction up to Permute, in `layout`.
  Fragment compute(const ir::Instruction& instruction, const Layout& layout, Source source);
  /// Defines the result of a load whose tile has arrived in shared memory.
  void take_from_slot(const ir::Instruction& load, const SharedTile& tile);

  /// One element of a Constant, ProgramId, NumPrograms or elementwise instruction.
  Value element(const ir::Instruction& instruction, List<Value> operands);

  /// Waits for the dot that gives `value`, if it is running, and for those before it.
  void finish_dot(Value value);
  void finish_dots();
  /// Makes the operands that are being copied, in all but the last `later` batches, readable.
  void finish_copies(int64_t later = 0);

  /// Runs `body` in a new region, after which the layouts that it gave to values are forgotten.
  Region in_region(Emitter::Scope scope, List<DType> arguments,
                   FunctionRef<Values(const Values&)> body);

  const ir::Function& function;
  const Ambition ambition;
  const Plan plan;
  Emitter emit;
  Mover move;
  Feed feed;
  /// Where the loads that a Pipeline has made are in this round.
  std::unordered_map<const ir::Instruction*, SharedTile> prefetched;
  /// The dot operands that are in shared memory already.
  std::unordered_map<int32_t, SharedTile> staged;
  /// Whether some of them are still on their way there.
  bool copying = false;
  /// The oldest first. Each is waited for only when its result is needed, so other work overlaps
  /// it.
  std::vector<RunningDot> running;
  /// The parameters that FaultParameters describes.
  Values fault_parameters;

 private:
  void lower(const ir::Instruction& instruction);
  void lower_or_take(const ir::Instruction& instruction);
  void start_copy(const ir::Instruction& load);
  void assemble(const ir::Instruction& instruction);
  void join(const ir::Instruction& instruction);
  void split(const ir::Instruction& instruction);

  /// Each value in the layouts that it has been needed in, its own first.
  std::vector<std::vector<Fragment>> versions_;
  /// The values that gained a version, in order.
  std::vector<Value> trail_;
  std::vector<std::string> assembly_;
};

/// For, While and If.
void lower_control(Lowering& lowering, const ir::Instruction& instruction);

/// A Load or BlockLoad in `layout`, which reads nothing unless `wanted`.
Fragment read_global(Lowering& lowering, const ir::Instruction& load, const Layout& layout,
                     Source source, Value wanted);
/// Starts to copy the tile of such a load to `tile`, or zeros unless `wanted`.
void copy_to_shared(Lowering& lowering, const ir::Instruction& load, const SharedTile& tile,
                    Source source, Value wanted);

void lower_load(Lowering& lowering, const ir::Instruction& load);
void lower_store(Lowering& lowering, const ir::Instruction& store);
void lower_atomic(Lowering& lowering, const ir::Instruction& atomic);
void lower_assert(Lowering& lowering, const ir::Instruction& assertion);
/// Tells `synchronize` of a load or store in `layout`.
void announce_global(Lowering& lowering, const ir::Instruction& access, const Layout& layout);

/// The parts of those for blocks. `scalars` stand in for the operands of `load`.
Fragment read_block(Lowering& lowering, const ir::Instruction& load, const Layout& layout,
                    List<Value> scalars, Value wanted);
void copy_block(Lowering& lowering, const ir::Instruction& load, const Layout& layout,
                List<Value> scalars, Value wanted, const SharedTile& tile);
void lower_block_store(Lowering& lowering, const ir::Instruction& store);

void lower_reduce(Lowering& lowering, const ir::Instruction& reduce);
void lower_scan(Lowering& lowering, const ir::Instruction& scan);
void lower_gather(Lowering& lowering, const ir::Instruction& gather);

void lower_dot(Lowering& lowering, const ir::Instruction& dot);
/// Replaces `sums` by their final values, once at most `unfinished` batches are left.
void await_groups(Emitter& emit, Fragment& sums, int64_t unfinished);
/// Room in shared memory for `copies` of a dot's operand.
SharedTile allocate_operand(Lowering& lowering, Value operand, int64_t copies = 1);
/// Writes a dot's operand to shared memory.
SharedTile stage_operand(Lowering& lowering, Value operand);
/// Waits until at most `unfinished` batches of this thread's copies of operands are left.
void await_copies(Lowering& lowering, int64_t unfinished);

}  // namespace rushlight::compiler::simt
