"""Moving rows between ranks: through memory that they share, or else through their process group.

Either way the ranks meet once, and each one's header says how many rows it has for whom.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.deep_ep._kernels import Rows, copy_rows
from rushlight.deep_ep._meetings import Boards, Meeting, meet_in_group, share
from rushlight.deep_ep._windows import ADDRESS, Windows

_DTYPES = {each: number for number, each in enumerate(rushlight._C.dtypes.values())}
_ALIGNMENT = 64
_MOST_MATRICES = 4
_serials = count(1)


def runs(starts: Sequence[int], lengths: Sequence[int], device: Any, step: int = 1) -> Tensor:
    """The numbers from each start on, one run after another."""
    shifts = [start - done * step for start, done in zip(starts, accumulate(lengths, initial=0))]
    pair = rushlight.tensor([shifts, lengths], dtype=rushlight.int64, device=device)
    total = sum(lengths)
    spread = pair[0].repeat_interleave(pair[1], output_size=total)
    return spread + rushlight.arange(0, total * step, step, device=device)


@dataclass
class Cargo:
    """`sent[j]` rows of each matrix go to rank j. `rows` lists them by destination, unless they
    are the first ones in order."""

    matrices: Sequence[Tensor]
    rows: Tensor | None
    sent: list[int]
    # Whether a row may go to several ranks. In shared memory it is still written once.
    is_repeated: bool
    # What must be the same on all ranks: the kind of call, and the number of its handle or 0.
    call: int
    handle: int
    note: Sequence[int] = ()
    # Whether the matrices may change before the rows are received.
    is_late: bool = False


class Header(NamedTuple):
    serial: int  # No other exchange of its process has this.
    length: int
    sent: list[int]
    note: list[int]


class Shipment(ABC):
    """An exchange whose rows this rank has handed over."""

    def __init__(self, exchange: Exchange, cargo: Cargo, address: Sequence[int]) -> None:
        self._exchange, self._cargo, self._rank = exchange, cargo, exchange.group.rank()
        self.device, matrices = cargo.matrices[0].device, cargo.matrices
        kinds = [n for x in matrices for n in (x.shape[1], _DTYPES[x.dtype], x.is_cpu)]
        kinds += [-1] * (3 * _MOST_MATRICES - len(kinds))
        self._agreed = [cargo.call, cargo.handle, *kinds]
        own = [next(_serials), len(matrices[0]), *cargo.sent, *map(int, cargo.note)]
        self._meeting = exchange.meet([*address, *self._agreed, *own])
        self._told: list[list[int]] = []

    @cached_property
    def headers(self) -> list[Header]:
        """Waits for all ranks to have sent. If they disagree, each raises."""
        self._told = self._meeting()
        end, ranks = ADDRESS + len(self._agreed), len(self._told)
        for rank, each in enumerate(self._told):
            if (theirs := each[ADDRESS:end]) != self._agreed:
                raise RuntimeError(self._disagreement(rank, theirs))
            if len(each) != len(self._told[self._rank]):
                raise RuntimeError(f"rank {rank} has another number of experts")
        rests = [each[end:] for each in self._told]
        return [Header(serial, n, rest[:ranks], rest[ranks:]) for serial, n, *rest in rests]

    def _disagreement(self, rank: int, theirs: list[int]) -> str:
        if theirs[:1] != self._agreed[:1]:
            return f"rank {rank} has made another kind of call, or is on another type of device"
        if theirs[1] != self._agreed[1]:
            return "the ranks' handles come from different dispatches"
        own = ", ".join(f"{x.shape[1]} of {x.dtype} on {x.device}" for x in self._cargo.matrices)
        return f"the ranks' rows differ in width, dtype or device; here: {own}"

    @cached_property
    def received(self) -> list[int]:
        return [each.sent[self._rank] for each in self.headers]

    @abstractmethod
    def arrived(self) -> tuple[list[list[Tensor]], Tensor]:
        """Waits. Returns the tables of each matrix, and the `Rows.codes` of what has arrived, in
        the order of the senders. They are valid until `close`."""

    @abstractmethod
    def close(self) -> None:
        """Call it in the order of the exchanges, also after an error."""

    def _wait_for_kernels(self) -> None:
        if self.device.type == "cuda":
            rushlight.cuda.current_stream(self.device).synchronize()


class _ThroughGroup(Shipment):
    """The sizes must be known first, so this waits for the headers. The rows then travel alone."""

    def __init__(self, exchange: Exchange, cargo: Cargo) -> None:
        super().__init__(exchange, cargo, [0] * ADDRESS)
        packed = [self._packed(x) for x in cargo.matrices]
        self._tables = [x.new_empty(sum(self.received), x.shape[1]) for x in packed]
        self._works: list[Any] = [
            dist.all_to_all_single(table, x, self.received, cargo.sent, exchange.group, True)
            for table, x in zip(self._tables, packed)
        ]
        if cargo.is_late:
            self._wait_for_kernels()

    def _packed(self, x: Tensor) -> Tensor:
        cargo, total = self._cargo, sum(self._cargo.sent)
        if cargo.rows is None and not cargo.is_late:
            return x[:total]
        copy_rows(packed := x.new_empty(total, x.shape[1]), None, Rows([x], cargo.rows), total)
        return packed

    def arrived(self) -> tuple[list[list[Tensor]], Tensor]:
        for work in self._works:
            work.wait()
        codes = rushlight.arange(sum(self.received), device=self.device)
        return [[each] for each in self._tables], codes

    def close(self) -> None:
        if self._cargo.is_late:  # The results are then ready for any stream.
            self._wait_for_kernels()


class _ThroughWindows(Shipment):
    """A window holds the matrices one after another, and then the list of repeated rows."""

    def __init__(self, exchange: Exchange, cargo: Cargo, windows: Windows) -> None:
        self._cargo, self._windows, self.device = cargo, windows, windows.device
        rank, ranks, total = exchange.group.rank(), len(cargo.sent), sum(cargo.sent)
        length = len(cargo.matrices[0]) if cargo.is_repeated else total
        places = self._places(length)
        memory, address = windows.take(places[-1] + (8 * total if cargo.is_repeated else 0))
        rows = None if cargo.is_repeated else cargo.rows
        # What a rank sends to itself may stay where it is.
        self._reads_in_place = rows is None and not cargo.is_late
        parts = [(0, length)]
        if self._reads_in_place and not cargo.is_repeated:
            parts = [(0, sum(cargo.sent[:rank])), (sum(cargo.sent[: rank + 1]), length)]
        for x, place in zip(cargo.matrices, places):
            width = x.shape[1] * x.itemsize
            for start, stop in parts:
                out = memory[place + start * width :]
                copy_rows(out, None, Rows([x[start:]], rows), stop - start, width)
        if cargo.is_repeated and cargo.rows is not None:
            codes = Rows([cargo.rows * ranks + rank], None)
            copy_rows(memory[places[-1] :], None, codes, 1, 8 * total)
        self._wait_for_kernels()
        super().__init__(exchange, cargo, address)
        self._number = windows.boards.count

    def _places(self, length: int) -> list[int]:
        sizes = (length * x.shape[1] * x.itemsize for x in self._cargo.matrices)
        return [*accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)]

    def arrived(self) -> tuple[list[list[Tensor]], Tensor]:
        cargo, ranks = self._cargo, len(self.headers)
        tables: list[list[Tensor]] = [[] for _ in cargo.matrices]
        starts, lists = [], []
        for rank, (header, told) in enumerate(zip(self.headers, self._told)):
            memory = self._windows.read(rank, told[:ADDRESS])
            places = self._places(header.length if cargo.is_repeated else sum(header.sent))
            is_in_place = rank == self._rank and self._reads_in_place
            for each, x, place in zip(tables, cargo.matrices, places):
                each.append(x if is_in_place else memory[place:])
            first = sum(header.sent[: self._rank])
            if cargo.is_repeated:
                lists.append(memory[places[-1] + 8 * first :][: 8 * header.sent[self._rank]])
            starts.append(first * ranks + rank)
        if cargo.is_repeated:
            return tables, rushlight.cat([each.view(rushlight.int64) for each in lists])
        return tables, runs(starts, self.received, self.device, ranks)

    def close(self) -> None:
        self._wait_for_kernels()
        self._windows.boards.acknowledge(self._number)


def _close(boards: Boards, ways: dict[Any, Windows | None]) -> None:
    used = [*filter(None, ways.values())]
    for windows in used:
        windows.close()
    # CUDA wants memory to be closed by those who opened it before it is freed.
    boards.close(any(each.device.type != "cpu" for each in used))


class Exchange:
    """Making one, and its first use of a device, wait for all ranks."""

    def __init__(self, group: Any) -> None:
        self.group, self._boards = group, Boards.connect(group)
        self._ways: dict[Any, Windows | None] = {}
        if self._boards is not None:
            cpu, cuda = rushlight.device("cpu"), rushlight.cuda
            self._ways[cpu] = Windows(cpu, group.rank(), self._boards)
            weakref.finalize(self, _close, self._boards, self._ways).atexit = False
            if all(each for (each,) in self.meet([cuda.is_initialized()])()):
                self._way(rushlight.device("cuda", cuda.current_device()))

    def meet(self, numbers: Sequence[int]) -> Meeting:
        return self._boards.meet(numbers) if self._boards else meet_in_group(self.group, numbers)

    def _way(self, device: Any) -> Windows | None:
        if self._boards is not None and device not in self._ways:
            samples, rank = share(device, 1, self.group.rank(), self.meet)[0], self.group.rank()
            self._ways[device] = Windows(device, rank, self._boards) if samples else None
            samples = samples[rank : rank + 1]
            self.meet([])()  # The others have then closed this rank's sample.
        return self._ways.get(device)

    def send(self, cargo: Cargo) -> Shipment:
        windows = self._way(cargo.matrices[0].device)
        return _ThroughWindows(self, cargo, windows) if windows else _ThroughGroup(self, cargo)
