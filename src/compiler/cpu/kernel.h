#pragma once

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

  const ir::Type& type(ir::Value value) const { return function.type(value); }

  /// A scalar that the program has not reached yet is computed on the spot.
  Value scalar(ir::Value value);
  Index index(ir::Value value) { return code.index(scalar(value)); }
  void bind(ir::Value value, Value scalar) { scalars_[value.id] = std::move(scalar); }
  /// Evaluates a source or elementwise instruction on scalars.
  Value compute(const ir::Instruction& instruction);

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
  /// How evaluating `value` reads the views that `matches` accepts. Its fused pointer loads are
  /// offered as an empty view.
  Reading reading(ir::Value value, FunctionRef<bool(const View&)> matches) const;
  Reading reading(ir::Value value, const View& buffer) const;

 private:
  struct Reservation {
    int64_t begin;
    int64_t end;
    int until;
  };

  Values scalars_;
  std::vector<View> views_;
  std::vector<Reservation> reservations_;  ///< In order of address.
  int64_t scratch_bytes_ = 0;
};

}  // namespace rushlight::compiler::cpu
