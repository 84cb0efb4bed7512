"""Segments: files in memory that have no name, and so vanish with their last user."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight import _C
from rushlight._C import UntypedStorage


@contextmanager
def new_segment(nbytes: int) -> Iterator[int]:
    """The descriptor of a new segment. A mapping of it outlives the `with` statement."""
    descriptor = os.memfd_create("rushlight")
    try:
        os.ftruncate(descriptor, nbytes)
        yield descriptor
    finally:
        os.close(descriptor)


def share(storage: UntypedStorage) -> None:
    """Moves a CPU storage to a segment of its own, unless it has one."""
    if storage.nbytes() and _C.segment_descriptor(storage) < 0:
        with new_segment(storage.nbytes()) as descriptor:
            _C.move_to_segment(storage, descriptor)
