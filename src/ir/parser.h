#pragma once

#include <string_view>

#include "rushlight/ir/function.h"

namespace rushlight::ir {

/// Reads what `print` writes. Values may also have names, such as "%sum", and "//" starts a
/// comment. Raises ValueError with the line and column of malformed text. The result is not
/// verified.
Function parse(std::string_view text);

}  // namespace rushlight::ir
