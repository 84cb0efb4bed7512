"""What code in a worker process can know about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rushlight.utils.data._utils.transport import Outbox


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any  # This worker's own copy.
    rng: Any = None
    worker_method: str = "multiprocessing"


_worker_info: WorkerInfo | None = None
outbox: Outbox | None = None


def get_worker_info() -> WorkerInfo | None:
    """None, unless this process is a worker of a `DataLoader`."""
    return _worker_info
