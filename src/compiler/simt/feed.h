#pragma once

#include "rushlight/compiler/simt/feed_plan.h"

namespace rushlight::compiler::simt {

class Lowering;

/// Writes both ends of the channels of a FeedPlan. Each slot has two barriers: a phase of one
/// ends when the slot is full, and of the other when every warp has handed it back.
class Feed {
 public:
  Feed(Lowering& lowering, const Target& target, const Ambition& ambition);

  /// Lowers the kernel: once for the feeder, if there is one, and once for the other warps.
  void lower_kernel();
  void describe(Program& program) const;

  bool exists() const { return !plan_.channels.empty(); }
  /// Whether the feeder's part is being lowered.
  bool is_feeder() const { return is_feeder_; }
  /// Whether the part being lowered lacks this.
  bool skips(const ir::Instruction& instruction) const {
    return is_feeder_ && !plan_.runs(instruction);
  }
  bool skips(Value value) const { return is_feeder_ && !plan_.needs(value); }
  bool moves(const ir::Instruction& access) const { return plan_.boxes.contains(&access); }

  /// Whether `dot` makes one instruction with the one before it.
  bool joins_previous(const ir::Instruction* dot) const { return plan_.joined.contains(dot); }

  /// An access that it `moves`.
  void lower(const ir::Instruction& access);
  /// Waits for the slot, if any, that `dot` is the opener of.
  void open_after(const ir::Instruction& dot);
  /// Ends the threads' reads of the slots that `instruction` is the last to use. Gives the barriers
  /// to arrive at, once it has finished.
  Values end_reads(const ir::Instruction& instruction);
  /// Keeps other buffers out of the rings that were in use until `finished`.
  void keep_rings(const ir::Instruction& finished);
  /// How many channels are directly in the body of `loop`.
  size_t channels_in(const ir::Instruction& loop) const;
  /// The places in their rings of the channels within `control`, which it must carry.
  std::vector<Value*> cursors_within(const ir::Instruction& control);

 private:
  struct Ring {
    std::vector<SharedTile> tiles;  ///< The loads in the first slot, one after another.
    int64_t slot_bytes = 0;
    int64_t first_barrier = 0;
    /// Counts through the slots twice, so that it tells the parity of the phase too.
    Value cursor;
  };

  void allocate();
  void lower_role(bool feeder);
  void in_first_warp(FunctionRef<void()> body);
  Value barrier(const Ring& ring, Value slot, bool full);
  void open_slot(size_t channel);
  void store(const ir::Instruction& store);
  void store_pieces(size_t number);
  /// Waits until all but `unfinished` batches have been read from shared memory, or `written` too.
  void await_stores(int64_t unfinished, bool written);
  /// Starts a batch that stores `values` by way of `tile`.
  void send(const ir::Instruction& store, const Fragment& values, const SharedTile& tile,
            List<Value> scalars);
  void finish_store(const SharedTile& tile);
  int32_t feeder_warps() const;

  Lowering& lowering_;
  Emitter& emit_;
  const FeedPlan plan_;
  std::vector<Ring> rings_;           ///< One for each channel, and empty if that uses another.
  Values slots_;                      ///< The one that each channel has open.
  std::vector<SharedTile> outgoing_;  ///< One for each store.
  SharedTile barriers_{};
  int64_t pieces_sent_ = 0;
  bool is_feeder_ = false;
};

}  // namespace rushlight::compiler::simt
