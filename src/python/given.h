#pragma once

#include "rushlight/python/object.h"

namespace rushlight::python {

/// The arguments of a vectorcall.
struct Given {
  PyObject* const* values;
  size_t positional;
  PyObject* keywords = nullptr;  ///< The names of the values after the positional ones.

  size_t keyword_count() const { return keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0; }
  PyObject* keyword(size_t i) const { return PyTuple_GET_ITEM(keywords, i); }

  /// Sets an item of `dict` for each keyword.
  void put_keywords_in(const Object& dict) const {
    for (size_t i = 0; i < keyword_count(); ++i) {
      checked(PyDict_SetItem(dict.get(), keyword(i), values[positional + i]));
    }
  }
};

}  // namespace rushlight::python
