#pragma once

// A program may give its threads small stacks, and LLVM and Eigen do not look before they use one.

#include <cstddef>

#include "rushlight/base/function_ref.h"

namespace rushlight {

/// The bytes of this thread's stack that are still free, or SIZE_MAX if that cannot be told.
size_t stack_left();

/// Calls `body` on this thread with at least `bytes` of stack: a new one, if too little is left.
/// `body` must not run an interpreter's code, which may depend on where its stack is.
void with_stack(size_t bytes, FunctionRef<void()> body);

}  // namespace rushlight
