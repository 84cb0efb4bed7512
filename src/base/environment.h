#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rushlight {

/// The value of an environment variable. An empty one counts as unset.
std::optional<std::string> environment(const char* name);

/// Raises ValueError if the variable is set to anything but a whole number of at least zero.
std::optional<int64_t> environment_count(const char* name);

/// The settings of RUSHLIGHT_DEBUG. Each includes those before it.
enum class Debug : uint8_t {
  Kernels = 1,  ///< A line for each kernel, with its compile time or cache hit.
  TileIR = 2,
  Code = 3,  ///< Lowered code and assembly. The kernel cache is not read.
};

/// Whether RUSHLIGHT_DEBUG asks for `level`. Reads the variable, so it is not for the warm path.
bool debugging(Debug level);

/// Writes `text` to standard error in one piece, ending it with a newline.
void debug_print(std::string_view text);

}  // namespace rushlight
