"""Python's `multiprocessing`, in which a tensor that is sent to a process shares its memory."""

import multiprocessing
from multiprocessing import *  # noqa: F403

from rushlight.multiprocessing import reductions as reductions
from rushlight.multiprocessing.spawn import ProcessContext as ProcessContext
from rushlight.multiprocessing.spawn import ProcessExitedException as ProcessExitedException
from rushlight.multiprocessing.spawn import ProcessRaisedException as ProcessRaisedException
from rushlight.multiprocessing.spawn import SpawnContext as SpawnContext
from rushlight.multiprocessing.spawn import spawn as spawn
from rushlight.multiprocessing.spawn import start_processes as start_processes

__all__ = ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]
__all__ += multiprocessing.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """The choice is only remembered: memory is always shared by descriptor."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"there is no sharing strategy named {new_strategy!r}")
    _strategy = new_strategy
