#pragma once

// The outermost dispatch layer: `__torch_function__` on subclasses, other objects and modes. This
// only detects it; `rushlight.overrides` does the rest.

#include "rushlight/python/arguments.h"

namespace rushlight::python {

/// Whether a mode is active, or an argument, or an item of one, overrides `__torch_function__`.
bool is_intercepted(const Given& given);
/// Hands the call of `function` to whatever overrides it.
Object intercept(PyObject* function, const Given& given);

}  // namespace rushlight::python
