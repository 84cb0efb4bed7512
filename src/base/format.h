#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "rushlight/base/small_vector.h"

namespace rushlight {

/// "[2, 3]"
std::string to_string(List<int64_t> values);

namespace detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

template <class... Args>
std::string format_printable(std::string_view pattern, const Args&... args) {
  return fmt::vformat(pattern, fmt::make_format_args(args...));
}

}  // namespace detail

/// {fmt} formatting that also takes any type with a `to_string` overload.
template <class... Args>
std::string format(std::string_view pattern, const Args&... args) {
  return detail::format_printable(pattern, detail::printable(args)...);
}

}  // namespace rushlight
