#pragma once

// Part of `simplify`: its algebra.

#include "rushlight/compiler/passes/value_table.h"

namespace rushlight::passes {

/// The value of the simplest known form of `expression`, whose operands are simplified already.
ir::Value fold(ValueTable& table, Expression expression);

/// A constant of any shape, as a scalar and its broadcast.
ir::Value fold_constant(ValueTable& table, const ir::Type& type, ir::Bits bits);

}  // namespace rushlight::passes
