#pragma once

#include <vector>

#include "rushlight/ir/function.h"

namespace rushlight::compiler::serial {

/// Whether one element of the results follows from single elements of the operands, so that it can
/// be computed where it is needed.
constexpr bool is_formula(ir::Opcode opcode) { return opcode <= ir::Opcode::Gather; }

/// For each value, whether it is a tile that is kept in memory. These are the results of all but
/// formulas, and those formulas that would otherwise be computed too often.
std::vector<bool> plan_storage(const ir::Function& function);

}  // namespace rushlight::compiler::serial
