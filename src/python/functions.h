#pragma once

// Ops as Python callables.

#include "rushlight/python/arguments.h"

namespace rushlight::python {

/// A function that calls this very op, whether or not it is listed.
Object function_of(const Operator& op, bool in_place);

/// Calls the method `name` of Tensor on behalf of an operator such as `+`. The first operand need
/// not be a tensor. Returns NotImplemented if the operands do not suit it.
class OperatorSymbol {
 public:
  constexpr OperatorSymbol(const char* name) : name_(name) {}
  PyObject* operator()(List<PyObject*> operands);

 private:
  const char* name_;
  PyObject* function_ = nullptr;
};

}  // namespace rushlight::python
