"""Runs a function in several processes, of which the first to fail ends the others."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 2.0
_TERMINATION_SECONDS = 30.0


class ProcessException(Exception):
    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index = msg, error_index
        self.error_pid = self.pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The function raised. The message holds its traceback."""


class ProcessExitedException(ProcessException):
    """The process ended by a signal, or with a status other than 0."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        kind, arguments = super().__reduce__()
        return kind, (*arguments, self.exit_code, self.signal_name)


def signal_name(exit_code: int) -> str | None:
    """The signal that a negative exit code stands for."""
    if exit_code >= 0:
        return None
    return next((each.name for each in signal.Signals if each == -exit_code), str(-exit_code))


def join_all(processes: Iterable[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))


def end_all(processes: Sequence[BaseProcess], seconds: float) -> None:
    """Terminates the processes, and kills those that have not obeyed within `seconds`."""
    for process in processes:
        process.terminate()
    join_all(processes, seconds)
    for process in processes:
        process.kill()
        process.join()


def _run(fn: Callable[..., object], index: int, args: Sequence[Any], errors: Connection) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGINT, 0, 0, 0)
    try:
        fn(index, *args)
    except KeyboardInterrupt:  # The parent was interrupted too, or has died.
        pass
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    def __init__(self, processes: list[BaseProcess], error_files: list[Connection]) -> None:
        self.processes, self.error_files = processes, error_files
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}
        self._tracebacks: dict[int, str] = {}

    def pids(self) -> list[int]:
        return [process.pid or 0 for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for a process to end, and says whether all have.

        If one has failed, the others get `grace_period` seconds, are ended, and this raises.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        running = len(self.sentinels)
        while running and len(self.sentinels) == running:
            pipes = [pipe for pipe in self.error_files if not pipe.closed]
            left = None if deadline is None else deadline - time.monotonic()
            if not (ready := wait([*self.sentinels, *pipes], left)):
                break
            for index in range(len(self.processes)):
                if self._has_failed(index, ready):
                    join_all(self.processes, grace_period or 0.0)
                    raise self._fail(index)
        return not self.sentinels

    def _has_failed(self, index: int, ready: list[Any]) -> bool:
        process, pipe = self.processes[index], self.error_files[index]
        if pipe in ready:  # A long traceback keeps its process alive until it has been read.
            with pipe, suppress(EOFError, OSError):
                self._tracebacks[index] = pipe.recv()
                # Its exit may wait for a queue or a thread that needs the others to go on.
                process.join(_EXIT_SECONDS)
                return True
        if process.sentinel not in ready:
            return False
        del self.sentinels[process.sentinel]
        process.join()
        return process.exitcode != 0

    def _fail(self, index: int) -> ProcessException:
        end_all(self.processes, _TERMINATION_SECONDS)
        self.sentinels.clear()
        pid, code = self.pids()[index], self.processes[index].exitcode or 0
        if index in self._tracebacks:
            message = f"process {index} raised an exception:\n\n{self._tracebacks[index]}"
            return ProcessRaisedException(message, index, pid)
        name = signal_name(code)
        cause = f"signal {name}" if name else f"exit code {code}"
        message = f"process {index} terminated with {cause}"
        return ProcessExitedException(message, index, pid, code, name)


class SpawnContext(ProcessContext):
    """An older name for `ProcessContext`."""


def start_processes(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in each of `nprocs` processes. Waits for them if `join`."""
    method: Any = multiprocessing.get_context(start_method)
    processes, pipes = [], []
    try:
        for index in range(nprocs):
            pipe, errors = method.Pipe(duplex=False)
            with errors:
                process = method.Process(target=_run, args=(fn, index, args, errors), daemon=daemon)
                process.start()
            processes.append(process)
            pipes.append(pipe)
    except BaseException:
        end_all(processes, _TERMINATION_SECONDS)
        raise
    context = ProcessContext(processes, pipes)
    if not join:
        return context
    while not context.join():
        pass
    return None


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """`start_processes`, always with the "spawn" method."""
    if start_method != "spawn":
        import warnings

        warnings.warn("spawn ignores start_method; use start_processes", FutureWarning, 2)
    return start_processes(fn, args, nprocs, join, daemon)
