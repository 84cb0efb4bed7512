#pragma once

#include <string>

#include "rushlight/ir/function.h"

namespace rushlight::ir {

struct PrintOptions {
  bool locations = false;
};

/// The text form, which docs/ir.md describes. Values are numbered in the order of their
/// definitions, so the text does not depend on how the function was built. The function need not be
/// valid: a value that is used before its definition prints as "%?".
std::string print(const Function& function, PrintOptions options = {});

}  // namespace rushlight::ir
