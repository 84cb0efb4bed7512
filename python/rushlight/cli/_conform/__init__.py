"""`rushlight conform`: scores a device against the IR's interpreter and the CPU."""

import multiprocessing
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from multiprocessing.connection import Connection

import rushlight
from rushlight import _C
from rushlight._plugins import discovery
from rushlight.cli._conform import instructions, ops, runtime
from rushlight.cli._conform.compare import Check

CHECKS: dict[str, Check] = runtime.CHECKS | instructions.CHECKS | ops.CHECKS
_PASSED, _SKIPPED = "ok", "skipped"


def _serve(device: str, names: list[str], pipe: Connection) -> None:
    for name in names:
        try:
            absent = CHECKS[name](rushlight.device(device))
            _C.synchronize(device)
            pipe.send(_PASSED if absent is None else f"{_SKIPPED}: {absent}")
        except Exception as error:
            kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
            pipe.send(f"FAILED: {kind}{error}")


def _outcomes(device: str, names: list[str], timeout: float) -> Iterator[str]:
    """A child process runs the checks, and another takes over if one crashes or hangs."""
    context, left = multiprocessing.get_context("spawn"), list(names)
    while left:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(device, left, theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            while left and ours.poll(timeout):
                yield ours.recv()
                del left[0]
            problem = f"no answer in {timeout:g} s"
        except EOFError:
            child.join(timeout)
            problem = f"the process ended with status {child.exitcode}"
        finally:
            child.kill()
            child.join()
            ours.close()
        if left:
            yield f"FAILED: {problem}"
            del left[0]


def conform(device: str, patterns: list[str], timeout: float) -> int:
    names = [name for name in CHECKS if any(fnmatchcase(name, each) for each in patterns or ["*"])]
    if not names:
        raise ValueError(f"no check matches; there are {', '.join(CHECKS)}")
    if not timeout > 0:
        raise ValueError(f"the timeout must be positive, but is {timeout:g}")
    discovery.load(device.partition(":")[0])  # This tells of a name that is taken, too.
    chip = _C.chip(device)
    print(f"{device}: {chip['name']}, {chip['architecture']}")
    start, passed, failed = time.monotonic(), 0, []
    for outcome, name in zip(_outcomes(device, names, timeout), names):
        print(f"{name:28}{outcome}", flush=True)
        passed += outcome == _PASSED
        if outcome.startswith("FAILED"):
            failed.append(name)
    if failed:
        print(f"Failed: {', '.join(failed)}")
    total = passed + len(failed)
    print(f"{device} passes {passed} of {total} checks, in {time.monotonic() - start:.0f} s")
    return int(bool(failed))
