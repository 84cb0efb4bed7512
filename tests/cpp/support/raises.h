#pragma once

#include <gtest/gtest.h>

#include "rushlight/base/error.h"
#include "rushlight/base/function_ref.h"

namespace rushlight::test {

/// Whether `action` raises an Error of this kind, with `part` in its message.
inline testing::AssertionResult raises(ErrorKind kind, std::string_view part,
                                       FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.kind() == kind && message.find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "raised kind " << static_cast<int>(error.kind()) << ": " << message;
  }
  return testing::AssertionFailure() << "did not raise '" << part << "'";
}

}  // namespace rushlight::test
