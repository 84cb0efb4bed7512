"""The loader's side of its worker processes. It needs no thread."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing import get_context, util
from multiprocessing.process import BaseProcess
from typing import Any

from rushlight.multiprocessing.spawn import end_all, join_all, signal_name
from rushlight.utils.data._utils.channel import Channel, socket_pair
from rushlight.utils.data._utils.fetch import EXHAUSTED, Fetcher
from rushlight.utils.data._utils.serve import GRACE_SECONDS, Failure, Task, serve
from rushlight.utils.data._utils.transport import Inbox, Parcel

_LIVENESS_SECONDS = 1.0


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    channel: Channel
    inbox: Inbox = field(default_factory=Inbox)
    load: int = 0  # Its tasks in this epoch whose batches have not been handed on.
    has_more: bool = True


def _stop(workers: list[_Worker], patience: float = GRACE_SECONDS) -> None:
    for worker in workers:
        worker.channel.close()
        worker.inbox.close()
    processes = [worker.process for worker in workers]
    workers.clear()
    try:
        join_all(processes, patience)
    finally:
        end_all(processes, GRACE_SECONDS)


class Pool:
    def __init__(self, loader: Any, fetcher: Fetcher, base_seed: int) -> None:
        self._prefetch, self._timeout = loader.prefetch_factor, loader.timeout
        self._in_order, self._owner = loader.in_order, os.getpid()
        self._workers: list[_Worker] = []
        self._keys: Iterator[Any] = iter(())
        self._numbers, self._epoch, self._turn = count(), 0, 0
        self._pending: dict[int, _Worker] = {}  # By the number of the task, oldest first.
        self._answers: dict[int, Any] = {}
        # Runs when the pool is dropped, or else before `multiprocessing` cleans up at exit.
        self.close = util.Finalize(self, _stop, (self._workers,), exitpriority=20)
        context = loader.multiprocessing_context or get_context()
        try:
            for index in range(loader.num_workers):
                setup = (fetcher, loader.worker_init_fn, index, loader.num_workers, base_seed)
                self._start(context, setup)
        except BaseException:
            self._abort()
            raise
        self.processes = [worker.process for worker in self._workers]

    def _start(self, context: Any, setup: tuple[Any, ...]) -> None:
        near, far = socket_pair()
        channel = Channel(near, blocking=False)
        with far:
            process = context.Process(target=serve, args=(far, *setup), daemon=True)
            try:
                process.start()
            except BaseException:
                channel.close()
                raise
        self._workers.append(_Worker(process, channel))

    @property
    def is_open(self) -> bool:
        return bool(self._workers) and os.getpid() == self._owner

    def begin(self, keys: Iterator[Any]) -> None:
        """Starts an epoch. Answers that belong to an earlier one are dropped as they arrive."""
        self._keys, self._epoch, self._turn = keys, self._epoch + 1, 0
        self._pending.clear()
        self._answers.clear()
        for worker in self._workers:
            worker.load, worker.has_more = 0, True
        for _ in range(self._prefetch * len(self._workers)):
            self._assign()

    def _assign(self) -> None:
        """Gives the next keys to the next worker in turn or, if order is free, the least busy."""
        in_turn = self._workers[self._turn :] + self._workers[: self._turn]
        able = [worker for worker in in_turn if worker.has_more]
        if not able or (keys := next(self._keys, EXHAUSTED)) is EXHAUSTED:
            return
        worker = able[0] if self._in_order else min(able, key=lambda each: each.load)
        self._turn = (self._workers.index(worker) + 1) % len(self._workers)
        task = Task(self._epoch, next(self._numbers), keys, *worker.inbox.settle())
        with suppress(ConnectionError):  # The wait for the answer reports it.
            worker.channel.send(task)
        self._pending[task.number] = worker
        worker.load += 1

    def next_batch(self) -> Any:
        """The next batch, or EXHAUSTED. Raises what the worker raised in making it."""
        if os.getpid() != self._owner:
            raise RuntimeError("a DataLoader's workers serve only the process that started them")
        deadline = time.monotonic() + (self._timeout or float("inf"))
        while self._pending and self._workers:
            number = next(iter(self._pending if self._in_order else self._answers), None)
            if number not in self._answers:
                self._wait(deadline)
                continue
            assert number is not None
            worker, answer = self._pending.pop(number), self._answers.pop(number)
            worker.load -= 1
            worker.has_more &= answer is not None
            self._assign()
            if isinstance(answer, Failure):
                raise answer.exception()
            if answer is not None:
                return answer.load()
        if self._pending:
            raise RuntimeError("the DataLoader's workers have been shut down")
        return EXHAUSTED

    def _wait(self, deadline: float) -> None:
        watcher = select.poll()
        for worker in self._workers:
            writing = select.POLLOUT if worker.channel.backlog else 0
            watcher.register(worker.channel, select.POLLIN | writing)
        seconds = min(max(deadline - time.monotonic(), 0), _LIVENESS_SECONDS)
        events = dict(watcher.poll(seconds * 1000))
        for worker in self._workers:
            if worker.channel.fileno() in events:
                try:
                    self._exchange(worker)
                except BaseException:  # A message may be lost, and would be awaited for ever.
                    self._abort()
                    raise
            elif not events and not worker.process.is_alive():
                raise self._report_death(worker)
        if not events and time.monotonic() >= deadline:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")

    def _exchange(self, worker: _Worker) -> None:
        try:
            worker.channel.flush()
            message, descriptor = worker.channel.receive()
        except BlockingIOError:
            return
        except ConnectionError:
            raise self._report_death(worker) from None
        if descriptor is not None:
            worker.inbox.add_segment(message, descriptor)
            return
        number, answer = message
        if isinstance(answer, Parcel):
            answer = worker.inbox.open(answer)
        if number in self._pending:
            self._answers[number] = answer

    def _report_death(self, worker: _Worker) -> RuntimeError:
        process = worker.process
        process.join(GRACE_SECONDS)
        name = signal_name(process.exitcode or 0)
        cause = f"killed by signal {name}" if name else f"with exit code {process.exitcode}"
        hint = "; it may have run out of memory" if name == "SIGKILL" else ""
        self._abort()
        return RuntimeError(
            f"DataLoader worker (pid {process.pid}) exited unexpectedly, {cause}{hint}"
        )

    def _abort(self) -> None:
        _stop(self._workers, patience=0)
