"""Interception below autograd exists only so that imports succeed."""

from rushlight._unsupported import unsupported

TorchDispatchMode = unsupported("utils._python_dispatch.TorchDispatchMode")


def is_traceable_wrapper_subclass(t: object) -> bool:
    return hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")
