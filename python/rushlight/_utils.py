"""The functions by which PyTorch's pickles rebuild tensors. Stored files name them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from rushlight import _C
from rushlight._C import Tensor, UntypedStorage
from rushlight.storage import STORAGE_CLASSES, TypedStorage


def reduce_tensor(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """The function and the arguments that rebuild the values of `tensor`."""
    geometry = (tuple(tensor.shape), tensor.stride(), tensor.requires_grad)
    if tensor.is_meta:
        return _rebuild_meta_tensor_no_storage, (tensor.dtype, *geometry)
    view: tuple[Any, ...] = (tensor.storage_offset(), *geometry, OrderedDict())
    pending = [{"conj": True}] if tensor.is_conj() else [{"neg": True}] if tensor.is_neg() else []
    if tensor.dtype in STORAGE_CLASSES:
        return _rebuild_tensor_v2, (tensor.storage(), *view, *pending)
    return _rebuild_tensor_v3, (tensor.untyped_storage(), *view, tensor.dtype, *pending)


def _holds_ints(items: object) -> bool:
    return isinstance(items, (tuple, list)) and all(isinstance(each, Integral) for each in items)


def _rebuild_tensor_v3(
    storage: TypedStorage | UntypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: object,
    dtype: _C.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    # These come from a file, and a product with a list or a tensor can be of any size.
    if not (_holds_ints(size) and _holds_ints(stride) and _holds_ints([storage_offset])):
        raise TypeError("the sizes, strides and offset of a tensor must be integers")
    if not isinstance(dtype, _C.dtype):
        raise TypeError(f"a tensor needs a dtype, but got {type(dtype).__name__}")
    memory = storage.untyped()
    last = storage_offset + sum((count - 1) * step for count, step in zip(size, stride))
    if all(size) and (last + 1) * dtype.itemsize > memory.nbytes():
        raise RuntimeError(f"a tensor of shape {list(size)} overruns its {memory.nbytes()} bytes")
    tensor = _C.functions["empty"](0, dtype=dtype, device=memory.device)
    tensor.set_(memory, storage_offset, size, stride)
    # PyTorch may store a tensor with a pending negation or conjugation.
    pending = metadata or {}
    tensor = -tensor if pending.get("neg") else tensor
    tensor = tensor.conj() if pending.get("conj") else tensor
    return tensor.requires_grad_(requires_grad)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool = False,
    backward_hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    view = (storage, storage_offset, size, stride)
    return _rebuild_tensor_v3(*view, requires_grad, backward_hooks, storage.dtype, metadata)


_rebuild_tensor = _rebuild_tensor_v2


def _rebuild_meta_tensor_no_storage(
    dtype: _C.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool
) -> Tensor:
    tensor = _C.functions["empty_strided"](size, stride, dtype=dtype, device="meta")
    return tensor.requires_grad_(requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: object) -> Tensor:
    from rushlight.nn.parameter import Parameter

    return Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: object, state: dict[str, Any]
) -> Tensor:
    parameter = _rebuild_parameter(data, requires_grad, backward_hooks)
    vars(parameter).update(state)
    return parameter
