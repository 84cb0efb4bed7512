#pragma once

#include "rushlight/base/stack.h"
#include "rushlight/python/object.h"

namespace rushlight::python {

/// Raises RecursionError if the thread's stack is nearly full. The interpreter only counts calls,
/// which is not enough on a small stack or under a raised limit.
inline void require_stack(const char* nested) {
  constexpr size_t kLeastStack = size_t{1} << 16;
  if (stack_left() >= kLeastStack) return;
  PyErr_Format(PyExc_RecursionError, "nested %s have used up the thread's stack", nested);
  throw_python_error();
}

}  // namespace rushlight::python
