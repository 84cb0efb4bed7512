#pragma once

#include <optional>

#include "rushlight/ir/tile.h"

namespace rushlight::passes {

/// Given an instruction of the old function and its operands in the new one, writes what replaces
/// it in the language of ir/tile.h, and returns the results. Returns nothing to keep it.
using Rule = FunctionRef<std::optional<ir::Tiles>(const ir::Instruction&, List<ir::Tile> operands)>;

/// A copy of `function` with `rule` applied to every instruction, those in the regions of kept
/// instructions included. What the rule writes has the location of what it replaces, and is not
/// rewritten again.
[[nodiscard]] ir::Function rewrite(const ir::Function& function, Rule rule);

}  // namespace rushlight::passes
