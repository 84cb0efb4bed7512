#pragma once

#include <string>

namespace rushlight {

/// The linker's hash, in hexadecimal, of the loaded library or program that holds `address`. Empty
/// if it has none.
std::string build_id(const void* address);

}  // namespace rushlight
