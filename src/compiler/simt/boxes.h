#pragma once

// Block accesses that the copy engine makes.

#include "rushlight/compiler/simt/fragment.h"
#include "rushlight/compiler/simt/plan.h"

namespace rushlight::compiler::simt {

/// How a block access maps onto the copy engine.
///
/// The host must know the stride. It need not know a size: the map then has the size of one box,
/// and the box slides over its end by as much as it should be clipped.
struct BoxPlan {
  /// Nothing if the engine cannot make `access`.
  static std::optional<BoxPlan> of(const ir::Function& function, const Plan& plan,
                                   const ir::Instruction& access);

  /// Has each program of a pair load half the boxes, for both. Returns whether they can.
  bool share();
  /// Makes this the plan for a piece of the block, of at most `bytes`, in which every thread of
  /// `threads` has a part. Returns whether there is such a piece.
  bool cut(const Layout& threads, int64_t bytes);

  /// Appends a LoadBox or StoreBox for each box of the block. `scalars` are the operands of
  /// `access`, and `barrier` is that of a load.
  void copy(Emitter& emit, List<Value> scalars, const SharedTile& tile, Value barrier) const;

  TensorMap map;
  int64_t number = 0;  ///< Of the map, in its program.
  Shape shape;
  Bits between_pieces = 0;  ///< The bits of the block's index that `cut` took away.
  size_t inner = 0;         ///< The contiguous dimension.
  std::array<bool, 2> slides{};
  std::array<bool, 2> may_start_early{};
  bool shared = false;
  SharedLayout layout;
};

}  // namespace rushlight::compiler::simt
