#pragma once

#include <unordered_set>

#include "rushlight/compiler/simt/lowering.h"

namespace rushlight::compiler::simt {

/// Copies the blocks that a For loop loads for its dots into a ring of slots in shared memory, some
/// rounds before they are needed. It takes the loads whose place follows from the counter, in a
/// loop that writes no memory.
///
///   fill                      start the copies of the first rounds
///   for each round:
///     wait for its copies; barrier; start those of a later round; run the dots
///   drain
class Pipeline {
 public:
  Pipeline(Lowering& lowering, const ir::Instruction& loop);

  bool active() const { return !loads_.empty(); }
  /// Gives the first slot's number, which the loop carries.
  Value fill();
  /// Lowers the loop's body, and gives the next slot's number.
  Value lower_round(Value counter, Value slot);
  /// The loop's results must be defined.
  void drain();

 private:
  using Predictions = std::unordered_map<int32_t, Value>;

  bool is_predictable(Value value) const;
  bool can_prefetch(const ir::Instruction& load) const;
  void find_overlapped_dot();
  Value predict(Value value, Predictions& known);
  SharedTile slot_of(size_t load, Value slot);
  void start_copies(Value counter, int64_t rounds_ahead, Value slot);

  Lowering& lowering_;
  const ir::Instruction& loop_;
  const ir::Region& body_;
  std::unordered_set<int32_t> inside_;  ///< The values that the loop defines.
  std::vector<const ir::Instruction*> loads_;
  std::vector<SharedTile> rings_;
  int64_t distance_;  ///< How many rounds ahead copies start.
  const ir::Instruction* overlapped_dot_ = nullptr;
  Value accumulator_;  ///< The result of the loop that `overlapped_dot_` gives.
};

}  // namespace rushlight::compiler::simt
