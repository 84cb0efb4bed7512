#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Folds constants and exact identities, shares equal expressions, and removes dead code. Inlines
/// branches with a constant condition and loops that run at most once. Afterwards:
///
/// - loops and branches carry only values that change and are used;
/// - every Constant is a scalar in the kernel's outermost region, and stands on the right of an
///   Add, Mul, And, Or, Xor, Eq or Ne;
/// - elementwise work comes before a Broadcast where it can, so a tile that is the same throughout
///   is the Broadcast of a scalar;
/// - scalar code that is the same in each round of a loop or reduction stands before it.
///
/// Results do not change, except in which NaN they are and in the last bits of Math on constants.
/// Every Assert stays, in order, so that a Fault means the same before and after; one that cannot
/// fail is left with the scalar condition `true`.
[[nodiscard]] ir::Function simplify(ir::Function function);

}  // namespace rushlight::passes
