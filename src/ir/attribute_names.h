#pragma once

#include <string_view>

#include "rushlight/ir/opcode.h"

namespace rushlight::ir {

/// The word for attribute 0 of `opcode` in the text form. Empty if that attribute is a plain
/// number, or if `value` is none of its enumerators, which count up from zero.
std::string_view attribute_name(Opcode opcode, int64_t value);

}  // namespace rushlight::ir
