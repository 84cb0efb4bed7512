"""How `multiprocessing` pickles a tensor: its storage goes as the descriptor of a segment."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler as ForkingPickler
from typing import Any
from weakref import WeakKeyDictionary

from rushlight import _C
from rushlight._C import Tensor, UntypedStorage
from rushlight._unsupported import refuse
from rushlight.multiprocessing._segments import share
from rushlight.storage import TypedStorage

Reduction = tuple[Callable[..., Any], tuple[Any, ...]]

_FORKSERVER_DESCRIPTORS = 200  # It passes at most 253 to a new process, and needs some itself.
_KERNEL_WAIT_SECONDS = 1.0


class _Passage:
    """Is unpickled as the storage."""

    def __init__(self, storage: UntypedStorage, may_inherit: bool = True) -> None:
        self.storage, self.may_inherit = storage, may_inherit

    def __reduce__(self) -> Reduction:
        from multiprocessing import resource_sharer

        wrap: Any = reduction.DupFd if self.may_inherit else resource_sharer.DupFd
        return _receive, (wrap(_C.segment_descriptor(self.storage)),)


# For each process being started, its storages. It must not inherit a descriptor twice.
_passages: WeakKeyDictionary[Any, dict[int, _Passage]] = WeakKeyDictionary()


def _receive(handle: Any) -> UntypedStorage:
    descriptor = handle.detach()
    try:
        return _C.map_segment(descriptor, keep_descriptor=True)
    finally:
        os.close(descriptor)


def _movable(storage: UntypedStorage) -> UntypedStorage:
    """`storage` or, if its address must stay, a copy."""
    # A queue pickles on a thread of its own, while the sender may be running a kernel.
    deadline = time.monotonic() + _KERNEL_WAIT_SECONDS
    while _C.is_address_in_use(storage):
        if time.monotonic() > deadline:
            warnings.warn(
                "a tensor whose memory a NumPy array uses is sent as a copy; to share it, call "
                "share_memory_() before numpy()",
                stacklevel=1,
            )
            return storage.clone()
        time.sleep(0.0005)
    return storage


def reduce_storage(storage: UntypedStorage) -> Reduction:
    if storage.device.type == "cuda":
        refuse("sending a CUDA tensor to another process (send tensor.cpu() instead)")
    if storage.device.type in _C.plugin_device_types():
        refuse(f"sending a tensor on {storage.device} to another process (send tensor.cpu())")
    if storage.device.type == "meta" or not storage.nbytes():
        return UntypedStorage, (storage.nbytes(), storage.device)
    if _C.segment_descriptor(storage) < 0:
        share(storage := _movable(storage))
    if (starting := get_spawning_popen()) is None:
        return _Passage(storage).__reduce__()
    known = _passages.setdefault(starting, {})
    may_inherit = starting.method != "forkserver" or len(known) < _FORKSERVER_DESCRIPTORS
    return _same, (known.setdefault(storage._cdata, _Passage(storage, may_inherit)),)


def _same(storage: UntypedStorage) -> UntypedStorage:
    return storage


def rebuild_typed_storage(storage: UntypedStorage, dtype: _C.dtype) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype)


def reduce_typed_storage(storage: TypedStorage) -> Reduction:
    return rebuild_typed_storage, (storage.untyped(), storage.dtype)


def reduce_tensor(tensor: Tensor) -> Any:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "a non-leaf tensor that requires grad cannot be sent to another process, since its "
            "graph stays behind; call detach() first"
        )
    return tensor.__reduce_ex__(2)


# Parameters and other subclasses pickle themselves in terms of these.
ForkingPickler.register(Tensor, reduce_tensor)
ForkingPickler.register(TypedStorage, reduce_typed_storage)
ForkingPickler.register(UntypedStorage, reduce_storage)
