#pragma once

#include <string>

#include "rushlight/compiler/cpu/target.h"
#include "rushlight/ir/function.h"

namespace rushlight::compiler::cpu {

struct Lowered {
  std::string text;  ///< An LLVM module that defines the function of entry.h.
  int64_t scratch_bytes = 0;
  int64_t instructions = 0;  ///< Of the tile IR.
};

/// Takes a function that has been through the passes, with `capabilities(target)`.
Lowered lower(const ir::Function& function, const Target& target);

}  // namespace rushlight::compiler::cpu
