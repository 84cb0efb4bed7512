"""Turning a list of items into a batch of tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.utils.data._utils import worker
from rushlight.utils.data._utils.containers import map_members, mapping_like, sequence_like

CollateMap = dict[Any, Callable[..., Any]]

default_collate_err_msg_format = (
    "default_collate: cannot make a batch of {}; it takes tensors, NumPy arrays, numbers and "
    "strings, and dicts and lists of them"
)

_NOT_NUMBERS = "OSU"  # NumPy's letters for objects, bytes and text.


def default_convert(data: Any) -> Any:
    """Turns the NumPy arrays and numbers in `data` into tensors."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(data, (numpy.ndarray, numpy.generic)):
        return data if data.dtype.kind in _NOT_NUMBERS else rushlight.as_tensor(data)
    return map_members(default_convert, data)


def collate(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    """Walks the items' containers together, down to the types that `collate_fn_map` knows."""
    first, known = batch[0], collate_fn_map or {}
    function = known.get(type(first))
    function = function or next((known[kind] for kind in known if isinstance(first, kind)), None)
    if function is not None:
        return function(batch, collate_fn_map=collate_fn_map)

    def merged(column: Any) -> Any:
        return collate(column, collate_fn_map=collate_fn_map)

    if isinstance(first, Mapping):
        return mapping_like(first, {key: merged([item[key] for item in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(default_collate_err_msg_format.format(type(first)))
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(f"items of a batch should be of equal size, but have {sorted(lengths)}")
    return sequence_like(first, [merged(column) for column in zip(*batch)])


def collate_tensor_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    """In a worker, stacks straight into the memory that the batch will be sent in."""
    dtype = batch[0].dtype
    if worker.outbox is not None and all(_is_plain(item, dtype) for item in batch):
        out = worker.outbox.empty((len(batch), *batch[0].shape), dtype)
        return rushlight.stack(batch, out=out)
    return rushlight.stack(batch)


def _is_plain(item: Any, dtype: rushlight.dtype) -> bool:
    return type(item) is Tensor and item.dtype is dtype and item.is_cpu and not item.requires_grad


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    if batch[0].dtype.kind in _NOT_NUMBERS:
        raise TypeError(default_collate_err_msg_format.format(f"arrays of {batch[0].dtype}"))
    return collate(list(map(rushlight.as_tensor, batch)), collate_fn_map=collate_fn_map)


def collate_numpy_scalar_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    return rushlight.as_tensor(batch)


def collate_float_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    return rushlight.tensor(batch, dtype=rushlight.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    return rushlight.tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: CollateMap | None = None) -> Any:
    return batch


default_collate_fn_map: CollateMap = {Tensor: collate_tensor_fn}
with suppress(ImportError):
    import numpy as np

    default_collate_fn_map[np.ndarray] = collate_numpy_array_fn
    default_collate_fn_map[np.bool_, np.number, np.object_] = collate_numpy_scalar_fn
default_collate_fn_map |= {float: collate_float_fn, int: collate_int_fn}
default_collate_fn_map |= dict.fromkeys((str, bytes), collate_str_fn)


def default_collate(batch: Any) -> Any:
    """Stacks numbers, arrays and tensors along a new first dimension, keeping their containers."""
    return collate(batch, collate_fn_map=default_collate_fn_map)
