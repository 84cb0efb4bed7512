#include "rushlight/base/environment.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "rushlight/base/error.h"

namespace rushlight {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int64_t> environment_count(const char* name) {
  const std::optional<std::string> text = environment(name);
  if (!text) return std::nullopt;
  int64_t count = 0;
  const char* end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, count);
  if (parsed.ec != std::errc() || parsed.ptr != end || count < 0) {
    fail<ValueError>("{} must be a whole number of at least 0, but is '{}'", name, *text);
  }
  return count;
}

bool debugging(Debug level) {
  return environment_count("RUSHLIGHT_DEBUG").value_or(0) >= static_cast<int64_t>(level);
}

void debug_print(std::string_view text) {
  std::string line(text);
  if (!line.ends_with('\n')) line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace rushlight
