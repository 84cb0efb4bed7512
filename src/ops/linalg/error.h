#pragma once

#include "rushlight/base/error.h"

namespace rushlight::ops {

/// A matrix whose values rule out what was asked of it. Python sees `linalg.LinAlgError`.
class LinAlgError final : public Error {
 public:
  explicit LinAlgError(std::string message) : Error(RuntimeError, std::move(message)) {}
  const char* what() const noexcept override;
};

}  // namespace rushlight::ops
