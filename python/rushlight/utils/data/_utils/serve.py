"""The program of a worker process."""

from __future__ import annotations

import os
import pickle
import random
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import rushlight
from rushlight.utils.data._utils import worker
from rushlight.utils.data._utils.channel import Channel
from rushlight.utils.data._utils.fetch import EXHAUSTED, Fetcher
from rushlight.utils.data._utils.transport import Outbox

try:
    from numpy import random as numpy_random
except ImportError:
    numpy_random = None  # type: ignore[assignment]

GRACE_SECONDS = 2.0  # For a worker to finish its batch, once the loader has gone.


@dataclass
class Task:
    epoch: int
    number: int
    keys: Any
    returned: list[int]  # See `Inbox.settle`.
    kept: list[int]


class _Text(str):
    """KeyError prints the `repr` of its argument, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure:
    """An exception in a worker, in a form that always reaches the loader."""

    def __init__(self, error: Exception, worker_id: int) -> None:
        self._message = (
            f"Caught {type(error).__name__} in DataLoader worker process {worker_id}.\n"
            f"Original {''.join(traceback.format_exception(error))}"
        )
        self._kind = pickle.dumps(RuntimeError)
        with suppress(pickle.PicklingError, AttributeError):  # A local class has no name to send.
            self._kind = pickle.dumps(type(error))

    def exception(self) -> Exception:
        try:
            kind = pickle.loads(self._kind)
            return kind(_Text(self._message) if kind is KeyError else self._message)
        except Exception:  # The class takes other arguments, or only the worker has it.
            return RuntimeError(self._message)


def _seed(base_seed: int, worker_id: int) -> None:
    """Gives each library the state that it has in PyTorch's worker."""
    random.seed(base_seed + worker_id)
    rushlight.manual_seed(base_seed + worker_id)
    if numpy_random is not None:
        high, low = divmod(base_seed, 1 << 32)
        numpy_random.seed(numpy_random.SeedSequence([worker_id, low, high, 0]).generate_state(4))


def _exit_after_hangup(descriptor: int) -> None:
    """Ends a worker that is stuck in the data set's code when its loader has gone."""
    watcher = select.poll()
    watcher.register(descriptor, select.POLLHUP)
    watcher.poll()
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def serve(
    end: socket.socket,
    fetcher: Fetcher,
    initialise: Callable[[int], None] | None,
    worker_id: int,
    workers: int,
    base_seed: int,
) -> None:
    """Answers each task with its number and a parcel, a failure, or None at a stream's end."""
    signal.signal(signal.SIGINT, lambda *_: None)  # What Ctrl-C means is for the loader to decide.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channel = Channel(end, blocking=True)
    threading.Thread(target=_exit_after_hangup, args=(end.fileno(),), daemon=True).start()
    rushlight.set_num_threads(1)
    _seed(base_seed, worker_id)
    seed = base_seed + worker_id
    worker._worker_info = worker.WorkerInfo(worker_id, workers, seed, fetcher.dataset)
    worker.outbox = outbox = Outbox(channel)
    epoch, broken = None, None
    try:
        if initialise is not None:
            initialise(worker_id)
    except Exception as error:
        broken = Failure(error, worker_id)

    def answer(task: Task) -> Any:
        nonlocal epoch
        try:
            if task.epoch != epoch:
                fetcher.rewind()
                epoch = task.epoch
            batch = fetcher.fetch(task.keys)
            return None if batch is EXHAUSTED else outbox.pack(batch)
        except Exception as error:
            return Failure(error, worker_id)

    with suppress(ConnectionError):
        while True:
            task, _ = channel.receive()
            outbox.settle(task.returned, task.kept)
            channel.send((task.number, broken or answer(task)))
