#pragma once

// On a 9.0 chip a block gets one more warp, the feeder. It runs the kernel's control flow and the
// scalar code that places its loads, and has the copy engine fill rings of slots in shared memory.
// The other warps wait for a slot, use it and hand it back. So they compute no addresses, meet at
// no barrier, and find the first blocks of a loop waiting when they enter it.

#include <unordered_set>

#include "rushlight/compiler/simt/boxes.h"

namespace rushlight::compiler::simt {

/// The ways to be faster at the price of shared memory.
struct Ambition {
  /// The copy engine stores blocks from shared memory. Those in a loop either have room there for
  /// the whole block, or take turns with room for two pieces.
  enum class Stores : uint8_t { Whole, InPieces, ByThreads };

  int32_t stages = 1;
  /// Whether loads that go to registers are made ahead of time too, in loops that have a dot.
  bool prefetches_all = true;
  Stores stores = Stores::Whole;
};

inline constexpr int64_t kPieceBytes = 16 << 10;

/// Loads that follow each other with no dot between them, and so arrive together.
struct Channel {
  std::vector<const ir::Instruction*> loads;
  /// A dot before them, if the warps are to wait for the slot right after starting that. A wait
  /// cuts the code in two, and the chip's compiler overlaps work only within each part.
  const ir::Instruction* opener = nullptr;
  /// The instruction of their region after which nothing reads their slot.
  const ir::Instruction* last_use = nullptr;
  /// The one after which nothing touches any of their slots.
  const ir::Instruction* end = nullptr;
  /// Whether anything but a GroupMma reads their slot.
  bool read_by_threads = false;
  int64_t slots = 1;
  /// The channel whose ring they use: their own, or that of a loop whose first or last round they
  /// are.
  size_t ring = 0;
  /// The loops and branches around them, the outermost first.
  std::vector<const ir::Instruction*> parents;
};

/// Which accesses the copy engine makes, and what the feeder must run for that.
struct FeedPlan {
  FeedPlan(const ir::Function& function, const Plan& plan, const Target& target,
           const Ambition& ambition);

  /// Whether the feeder runs `instruction`.
  bool runs(const ir::Instruction& instruction) const { return feeder.contains(&instruction); }
  bool needs(Value value) const { return needed[value.id]; }

  std::vector<Channel> channels;  ///< If there is none, there is no feeder.
  std::unordered_map<const ir::Instruction*, BoxPlan> boxes;
  /// The stores among them, and whether each is in a loop.
  std::vector<std::pair<const ir::Instruction*, bool>> stores;
  /// How many batches of stores may be unfinished when one of them starts again.
  int64_t stores_between = 0;
  bool in_pieces = false;  ///< Whether those in loops go out that way.
  /// The dots that make one instruction with the dot right before them. They have the same A, and
  /// their blocks of B lie side by side in a slot, so A is read once and the width may be any.
  std::unordered_set<const ir::Instruction*> joined;
  std::unordered_set<const ir::Instruction*> feeder;
  std::vector<bool> needed;
  /// Whether the other warps need so many registers that the feeder must give up its own.
  bool short_of_registers = false;
  /// How many blocks should share the registers of a multiprocessor.
  int32_t resident = 1;
  bool paired = false;  ///< See pairing.h.
};

}  // namespace rushlight::compiler::simt
