"""A group of ranks, and the handle to one of its operations."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rushlight import _C, Tensor
from rushlight._unsupported import refuse
from rushlight.distributed._options import Options
from rushlight.distributed._options import ReduceOp as ReduceOp

if TYPE_CHECKING:
    from rushlight.distributed._rendezvous import Place
    from rushlight.distributed._stores import Store
    from rushlight.futures import Future


class _Collected(threading.local):
    works: list[Work] | None = None  # Inside `_coalescing_manager`.


_collected = _Collected()


class Work:
    """An operation under way. Its tensors may be used once `wait` has returned, or `is_completed`
    has been true."""

    def __init__(self, handles: Sequence[Any], results: Sequence[Tensor]) -> None:
        self._handles, self._results = handles, list(results)
        self._sender = -1
        self._future: Future[list[Tensor]] | None = None
        if _collected.works is not None:
            _collected.works.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """If `timeout` passes first this raises, and the operation goes on."""
        seconds = timeout.total_seconds() if timeout else None
        for handle in self._handles:
            self._sender = handle.wait(seconds)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not all(handle.is_done() for handle in self._handles):
            return False
        self.exception()
        return True

    def exception(self) -> Exception | None:
        """What it has failed with so far."""
        try:
            for handle in self._handles:
                if handle.is_done():
                    self._sender = handle.wait()
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        """Within the group, the rank that a finished receive got its message from."""
        if self._sender < 0:
            raise RuntimeError("only a receive that has been waited for has a source rank")
        return self._sender

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        """A future of the output tensors. Its callbacks run on a thread of their own."""
        from rushlight.futures import Future

        if self._future is None:
            self._future = future = Future[list[Tensor]]()

            def complete() -> None:
                try:
                    results = self.result()
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(results)

            threading.Thread(target=complete, name="Work future", daemon=True).start()
        return self._future


@contextmanager
def _coalescing_manager(
    group: Any = None, device: Any = None, async_ops: bool = False
) -> Iterator[Work]:
    """The operations in here start one by one, as ever. What this gives waits for them all."""
    handles: list[Any] = []
    together, outer, works = Work(handles, []), _collected.works, list[Work]()
    _collected.works = works
    try:
        yield together
    finally:
        _collected.works = outer
        handles += [handle for work in works for handle in work._handles]
    if not async_ops:
        together.wait()


def _listed(tensors: Any) -> list[Tensor]:
    """The methods of a group take a tensor or a list, and either may be inside a list of one."""
    if isinstance(tensors, Tensor):
        return [tensors]
    is_nested = len(tensors) == 1 and not isinstance(tensors[0], Tensor)
    return [*(tensors[0] if is_nested else tensors)]


class ProcessGroup:
    """Made by `init_process_group` and `new_group`, whose members all connect to one another."""

    def __init__(
        self,
        store: Store,
        ranks: Sequence[int],
        own_rank: int,
        place: Place,
        backend: str,
        timeout: timedelta,
        join_timeout: timedelta,
        name: str,
        description: str,
    ) -> None:
        from rushlight.distributed._backends import uses_nccl
        from rushlight.distributed._rendezvous import gather
        from rushlight.distributed._stores import seconds_of

        self._store, self._ranks, self._rank = store, list(ranks), ranks.index(own_rank)
        self._backend, self._timeout, self._uses_nccl = backend, timeout, uses_nccl(backend)
        self.group_name, self.group_desc = name, description
        self.bound_device_id: Any = None
        if self._uses_nccl and place.is_one_host:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")

        def introduce(addresses: list[bytes]) -> list[bytes]:
            store.set(f"addresses {own_rank}", b",".join(each.hex().encode() for each in addresses))
            rows = gather(store, {rank: f"addresses {rank}" for rank in ranks}, join_timeout)
            return [bytes.fromhex(row.split(b",")[self._rank].decode()) for row in rows]

        seconds = seconds_of(timeout)
        self._core = _C.Group(
            self._rank, len(ranks), *place[:2], seconds, self._uses_nccl, introduce
        )
        # The rank that serves the store must not leave while others still read it.
        self._start("barrier", timeout=seconds_of(join_timeout)).wait()

    def _start(
        self,
        kind: str,
        inputs: Sequence[Tensor] = (),
        outputs: Sequence[Tensor] = (),
        op: ReduceOp | None = None,
        root: int = -1,
        timeout: float | None = None,
    ) -> Any:
        if op is ReduceOp.PREMUL_SUM:
            refuse("torch.distributed.ReduceOp.PREMUL_SUM")
        if op is not None and not isinstance(op, ReduceOp):
            raise TypeError(f"{kind}: op must be a ReduceOp, not {type(op).__name__}")
        return self._core.start(kind, inputs, outputs, op.name if op else "", root, timeout)

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return len(self._ranks)

    def name(self) -> str:
        return self._backend

    def get_group_store(self) -> Store:
        return self._store

    def _call(self, kind: str, inputs: Any, outputs: Any, *settings: Any, **named: Any) -> Work:
        """A setting is an Options, a reduction, a root, a timeout or None."""
        options = Options()
        for each in [*settings, *named.values()]:
            if isinstance(each, Options):
                options = replace(each)
            elif isinstance(each, ReduceOp):
                options.reduceOp = each
            elif isinstance(each, timedelta):
                options.timeout = each
            elif each is not None:
                options.rootRank = operator.index(each)
        given, filled, is_root = _listed(inputs), _listed(outputs), options.rootRank == self._rank
        results = filled
        if kind == "broadcast":
            given, filled = (given, []) if is_root else ([], filled)
        elif kind == "reduce" and not is_root:
            filled = []
        seconds = options.timeout.total_seconds() if options.timeout else None
        started = self._start(kind, given, filled, options.reduceOp, options.rootRank, seconds)
        return Work([started], results)

    def allreduce(self, tensors: Any, *settings: Any, **named: Any) -> Work:
        return self._call("all_reduce", tensors, tensors, *settings, **named)

    def broadcast(self, tensors: Any, *settings: Any, **named: Any) -> Work:
        return self._call("broadcast", tensors, tensors, *settings, **named)

    def reduce(self, tensors: Any, *settings: Any, **named: Any) -> Work:
        return self._call("reduce", tensors, tensors, *settings, **named)

    def allgather(self, outputs: Any, inputs: Any, *settings: Any, **named: Any) -> Work:
        return self._call("all_gather", inputs, outputs, *settings, **named)

    def gather(self, outputs: Any, inputs: Any, *settings: Any, **named: Any) -> Work:
        return self._call("gather", inputs, outputs, *settings, **named)

    def scatter(self, outputs: Any, inputs: Any, *settings: Any, **named: Any) -> Work:
        return self._call("scatter", inputs, outputs, *settings, **named)

    def reduce_scatter(self, outputs: Any, inputs: Any, *settings: Any, **named: Any) -> Work:
        return self._call("reduce_scatter", inputs, outputs, *settings, **named)

    def alltoall(self, outputs: Any, inputs: Any, *settings: Any, **named: Any) -> Work:
        return self._call("all_to_all", inputs, outputs, *settings, **named)

    def barrier(self, *settings: Any, **named: Any) -> Work:
        return self._call("barrier", [], [], *settings, **named)

    def send(self, tensors: Any, dstRank: int, tag: int) -> Work:
        return Work([self._core.send(*_listed(tensors), dstRank, tag)], _listed(tensors))

    def recv(self, tensors: Any, srcRank: int | None, tag: int) -> Work:
        return Work([self._core.receive(*_listed(tensors), srcRank, tag)], _listed(tensors))

    def __reduce__(self) -> Any:
        raise TypeError("a ProcessGroup cannot be pickled")

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self

    def __repr__(self) -> str:
        return f"<ProcessGroup {self.group_name!r} of ranks {self._ranks}>"
