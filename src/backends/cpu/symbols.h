#pragma once

#include <string_view>

namespace rushlight::backends::cpu {

/// The address of a function that generated code may call: one of a few from the C library, or one
/// of SLEEF's, which is opened when first needed. Raises for any other name.
const void* find_symbol(std::string_view name);

}  // namespace rushlight::backends::cpu
