#pragma once

// The small value types that describe a tensor: dtype, device, layout, memory_format and Size.

#include "rushlight/python/bind.h"

namespace rushlight::python {

/// Whether `cast<DType>` takes this object.
bool is_dtype_like(PyObject* object);
/// Whether `cast<Device>` takes objects of this type.
bool is_device_like(PyObject* object);
bool is_memory_format(PyObject* object);
bool is_size(PyObject* object);
Object to_python(MemoryFormat format);

/// `torch.strided`, the only layout that tensors have.
Object strided_layout();
/// Raises unless `layout` is None or strided.
void check_layout(PyObject* layout);

}  // namespace rushlight::python
