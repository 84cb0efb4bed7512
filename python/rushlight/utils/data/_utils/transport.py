"""How the tensors of a batch get from a worker to its loader.

A worker lends segments of shared memory. Both processes keep them mapped, and the loader returns
each once no tensor uses it, so in a steady state no page is allocated, zeroed or faulted in. A
segment's descriptor is closed as soon as it is mapped, so batches that are kept cost none.
"""

from __future__ import annotations

import io
import math
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakSet

import rushlight
from rushlight import _C, Tensor, UntypedStorage
from rushlight._storage_methods import _as_bytes
from rushlight.multiprocessing._segments import new_segment
from rushlight.multiprocessing.reductions import ForkingPickler, reduce_tensor
from rushlight.serialization._format import bytes_of
from rushlight.utils.data._utils.channel import Channel

_INLINE_BYTES = 4096  # Up to this, a copy in the message is quicker, and smaller than a page.
_ALIGNMENT = 64
_IDLE_BATCHES = 16  # A segment that goes unused for so long is freed.
_MAX_WATCHED = 256  # A loader looks for the return of so many segments; it keeps older ones.

# Where a storage is: its bytes; or a segment (None for the parcel's own), an offset and a size.
Place = bytes | tuple[int | None, int, int]


@dataclass
class Parcel:
    pickled: bytes  # Refers to each storage by its index in `places`.
    places: list[Place]
    own_segment: int | None  # Holds the storages that had to be copied.
    freed: list[int]  # Segments that the worker has given up.


@dataclass
class _Segment:
    number: int
    memory: UntypedStorage
    is_lent: bool = False
    last_used: int = 0


def _reduce_compactly(tensor: Tensor) -> Any:
    """A row of a large tensor does not take the whole along."""
    storage = tensor.untyped_storage()
    spare = storage.nbytes() - 2 * tensor.numel() * tensor.element_size()
    if spare <= _INLINE_BYTES or tensor.requires_grad or _C.segment_descriptor(storage) >= 0:
        return reduce_tensor(tensor)
    vars(compact := tensor.clone()).update(vars(tensor))
    return reduce_tensor(compact)


class _Packer(ForkingPickler):
    """Sets aside the CPU storages that are not shared already."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.storages: dict[int, tuple[int, UntypedStorage]] = {}

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) is not UntypedStorage:
            return None
        if obj.device.type != "cpu" or _C.segment_descriptor(obj) >= 0:
            return None
        return self.storages.setdefault(obj._cdata, (len(self.storages), obj))[0]

    def reducer_override(self, obj: Any) -> Any:
        return _reduce_compactly(obj) if type(obj) is Tensor else NotImplemented


class _Unpacker(pickle.Unpickler):
    storages: list[UntypedStorage]

    def persistent_load(self, pid: int) -> UntypedStorage:
        return self.storages[pid]


class Outbox:
    """The worker's side."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers, self._batches = channel, count(), 0
        self._segments: dict[int, _Segment] = {}
        self._by_address: dict[int, _Segment] = {}

    def empty(self, shape: Sequence[int], dtype: rushlight.dtype) -> Tensor | None:
        """A tensor that can be sent without a copy; None if it is too small to gain by that."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes <= _INLINE_BYTES:
            return None
        return _as_bytes(self._lease(nbytes)[1]).view(dtype).view(shape)

    def _lease(self, nbytes: int) -> tuple[_Segment, UntypedStorage]:
        """A free segment, and the slice of it that keeps it from being leased again."""
        fitting = [each for each in self._free() if nbytes <= each.memory.nbytes() <= 4 * nbytes]
        segment = max(fitting, key=lambda each: each.last_used, default=None)
        if segment is None:
            # The spare pages suit batches of varying size, and cost nothing until they are used.
            with new_segment(nbytes + nbytes // 2) as descriptor:
                segment = _Segment(next(self._numbers), _C.map_segment(descriptor))
                self._channel.send(segment.number, descriptor)
            self._segments[segment.number] = self._by_address[segment.memory.data_ptr()] = segment
        segment.last_used = self._batches
        return segment, segment.memory[:nbytes]

    def _free(self) -> list[_Segment]:
        segments = self._segments.values()
        return [
            each for each in segments if not (each.is_lent or _C.is_address_in_use(each.memory))
        ]

    def _forget(self, number: int) -> None:
        del self._by_address[self._segments.pop(number).memory.data_ptr()]

    def settle(self, returned: list[int], kept: list[int]) -> None:
        for number in returned:
            self._segments[number].is_lent = False
            self._segments[number].last_used = self._batches
        for number in kept:
            self._forget(number)

    def pack(self, batch: Any) -> Parcel:
        packer = _Packer(pickled := io.BytesIO())
        packer.dump(batch)
        places: list[Place] = []
        lent, copies, size = [], [], 0
        for _, storage in packer.storages.values():
            nbytes, segment = storage.nbytes(), self._by_address.get(storage.data_ptr())
            if nbytes <= _INLINE_BYTES:
                places.append(bytes(bytes_of(storage)))
            elif segment is not None and not segment.is_lent:
                places.append((segment.number, 0, nbytes))
                lent.append(segment)
            else:
                places.append((None, size, nbytes))
                copies.append((size, storage))
                size += nbytes + -nbytes % _ALIGNMENT
        if copies:
            own, memory = self._lease(size)
            lent.append(own)
            for start, storage in copies:
                memory[start : start + storage.nbytes()].copy_(storage)
        for segment in lent:
            segment.is_lent = True
        return Parcel(pickled.getvalue(), places, own.number if copies else None, self._trim())

    def _trim(self) -> list[int]:
        self._batches += 1
        oldest = self._batches - _IDLE_BATCHES
        idle = [each.number for each in self._free() if each.last_used < oldest]
        for number in idle:
            self._forget(number)
        return idle


_inboxes: WeakSet[Inbox] = WeakSet()


def _keep_borrowed() -> None:
    """A forked child inherits the live batches, so they must never be overwritten."""
    for inbox in list(_inboxes):
        inbox.keep_all_but(0)


os.register_at_fork(before=_keep_borrowed)


class Inbox:
    """The loader's side."""

    def __init__(self) -> None:
        self._segments: dict[int, UntypedStorage] = {}
        self._borrowed: list[int] = []
        self._kept: list[int] = []
        _inboxes.add(self)

    def add_segment(self, number: int, descriptor: int) -> None:
        try:
            self._segments[number] = _C.map_segment(descriptor)
        finally:
            os.close(descriptor)

    def open(self, parcel: Parcel) -> pickle.Unpickler:
        """What loads the batch. Its segments go back once that and the batch are dropped."""
        for number in parcel.freed:
            del self._segments[number]
        unpacker = _Unpacker(io.BytesIO(parcel.pickled))
        unpacker.storages, numbers = [], set()
        for place in parcel.places:
            if isinstance(place, bytes):
                storage = UntypedStorage(len(place), device="cpu")
                bytes_of(storage)[:] = place
            else:
                home: Any = parcel.own_segment if place[0] is None else place[0]
                storage = self._segments[home][place[1] : place[1] + place[2]]
                numbers.add(home)
            unpacker.storages.append(storage)
        self._borrowed += numbers
        return unpacker

    def keep_all_but(self, newest: int) -> None:
        """Leaves older borrowed segments to the tensors that use them."""
        while len(self._borrowed) > newest:
            self._kept.append(number := self._borrowed.pop(0))
            del self._segments[number]

    def settle(self) -> tuple[list[int], list[int]]:
        """The segments to return, and those that never will be."""
        returned = [
            each for each in self._borrowed if not _C.is_address_in_use(self._segments[each])
        ]
        for number in returned:
            self._borrowed.remove(number)
        self.keep_all_but(_MAX_WATCHED)
        kept, self._kept = self._kept, []
        return returned, kept

    def close(self) -> None:
        self._borrowed.clear()
        self._segments.clear()
