"""Memory that the ranks of one host share: files without names, or CUDA IPC.

A rank writes only to windows of its own, and the others' kernels read them there. A window is
written again once the boards show that all have read it, so neither side waits for that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight.deep_ep._meetings import TICKET, Boards

ADDRESS = 2 + TICKET  # The length of what `Windows.take` says to the other ranks.


class _Window:
    def __init__(self, device: Any, size: int, first_use: int) -> None:
        try:
            self.memory, key = _C.create_window(device, size)
        except rushlight.OutOfMemoryError:
            rushlight.cuda.empty_cache()
            self.memory, key = _C.create_window(device, size)
        self.ticket = [size, *key]
        self.first_use = self.last_use = first_use
        # The smaller one before it, which the other ranks close when they first meet this.
        self.replaced: _Window | None = None


class Windows:
    """This rank's windows on one device, and those of the others that it has open."""

    def __init__(self, device: Any, rank: int, boards: Boards) -> None:
        self.device, self.boards, self._rank = device, boards, rank
        self._own: list[_Window] = []
        self._theirs: dict[tuple[int, int], tuple[int, Tensor]] = {}
        boards.kept.append(self._own)

    def take(self, size: int) -> tuple[Tensor, list[int]]:
        """Memory for the rows of the next meeting, and its address for `read`."""
        read, number = self.boards.read_by_all(), self.boards.count + 1
        free = [slot for slot, each in enumerate(self._own) if each.last_use <= read]
        for slot in free:
            self._own[slot].replaced = None
        large = [slot for slot in free if len(self._own[slot].memory) >= size]
        slot = (large or free or [len(self._own)])[0]
        if not large:
            made = _Window(self.device, max(size + size // 4, 1 << 16), number)
            made.replaced = self._own[slot] if free else None
            self._own[slot : slot + 1] = [made]
        window = self._own[slot]
        window.last_use = self.boards.offered = number
        return window.memory, [slot, window.first_use, *window.ticket]

    def read(self, rank: int, address: Sequence[int]) -> Tensor:
        slot, first_use, size, *key = address
        if rank == self._rank:
            return self._own[slot].memory
        if self._theirs.get((rank, slot), [None])[0] != first_use:
            try:
                self._theirs[rank, slot] = first_use, _C.open_window(self.device, size, key)
            except RuntimeError as error:
                raise RuntimeError(f"deep_ep cannot read rank {rank}'s rows: {error}") from None
        return self._theirs[rank, slot][1]

    def close(self) -> None:
        self._theirs.clear()
