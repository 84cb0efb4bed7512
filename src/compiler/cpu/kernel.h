#pragma once

#include <map>

#include "rushlight/compiler/cpu/plan.h"
#include "rushlight/compiler/cpu/view.h"

namespace rushlight::compiler::cpu {

/// A kernel that is being lowered: the code so far, and where each IR value is to be found.
class Kernel {
 public:
  Kernel(const ir::Function& function, const Target& target);

  const ir::Function& function;
  const Plan plan;
  Code code;
  /// The plan's time of the instruction or yield that is being lowered.
  int now = 0;

  struct Loop {
    const ir::Instruction* instruction;
    Index step;
    Index span;  ///< How far the counter has to go.
  };
  /// The For instructions that are being lowered, the innermost last.
  std::vector<Loop> loops;

  const ir::Type& type(ir::Value value) const { return function.type(value); }

  /// A scalar that the program has not reached yet is computed on the spot.
  Value scalar(ir::Value value);
  Index index(ir::Value value) { return code.index(scalar(value)); }
  void bind(ir::Value value, Value scalar) { scalars_[value.id] = std::move(scalar); }
  /// Evaluates a source or elementwise instruction on scalars.
  Value compute(const ir::Instruction& instruction);

  /// A 64-bit member of the Launch.
  Index launch_word(size_t offset);
  /// About how often the code that is being lowered runs, in all programs together.
  Index runs();
  /// By how many elements all of a tile of pointers or indices will have moved by the next round of
  /// the innermost loop, if that is known.
  std::optional<Index> drift(ir::Value value, int depth = 8);
  /// Where a BlockLoad starts in the next round of the innermost loop; empty if that is not known.
  Value upcoming(const ir::Instruction& load);

  /// Empty for a tile that is neither in a buffer nor a block load.
  const View& view(ir::Value value) const { return views_[value.id]; }
  void bind(ir::Value value, View view) { views_[value.id] = std::move(view); }
  /// As `view`, but it also sees through permutations and dimensions of size 1.
  View find_view(ir::Value value) const;
  /// The block that a BlockLoad or BlockStore accesses.
  View block(const ir::Instruction& access);
  /// The scalar that fills a tile, if it is known to have one.
  Value find_splat(ir::Value value);

  /// How much of each dimension is needed.
  Indices extents(ir::Value value);

  /// Scratch memory that lasts until the time `until`, or for this instruction alone.
  Value allocate(int64_t bytes, int until = 0);
  View buffer(const ir::Type& type, int until = 0);
  /// A buffer for this instruction that is contiguous along `axis` and roomy.
  View roomy_buffer(Element element, IntList shape, int64_t axis);
  int64_t scratch_bytes() const { return scratch_bytes_; }

  enum class Reading : uint8_t { None, InPlace, Rearranged };
  /// Visits each view that evaluating `value` reads. A fused pointer load is given as an empty
  /// view.
  void each_source(ir::Value value, FunctionRef<void(const View&, Reading)> visit) const;
  Reading reading(ir::Value value, const View& buffer) const;

 private:
  struct Reservation {
    int64_t begin;
    int64_t end;
    int until;
  };

  using Known = std::map<int32_t, Value>;

  Value compute(const ir::Instruction& instruction, List<Value> operands);
  /// Computes `root` and what it rests on, each once, and adds them to `known`. `given` may supply
  /// a scalar instead, or an empty one to give up.
  Value work_out(ir::Value root, Known& known, FunctionRef<std::optional<Value>(ir::Value)> given);
  Known next_counter();
  /// A scalar in the next round of the innermost loop; empty if that is not known.
  Value predict(ir::Value value, Known& known);

  Values scalars_;
  std::vector<View> views_;
  std::vector<Reservation> reservations_;  ///< In order of address.
  int64_t scratch_bytes_ = 0;
  int64_t stack_buffers_ = 0;
};

}  // namespace rushlight::compiler::cpu
