"""Saving while training goes on."""

from __future__ import annotations

import copy
import functools
import os
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.distributed._world import joined
from rushlight.distributed.checkpoint._transfer import save, states_of
from rushlight.distributed.checkpoint.filesystem import FileSystemWriter
from rushlight.distributed.checkpoint.metadata import Metadata
from rushlight.distributed.tensor import DTensor

# The saves of a group have one of their own, or their collectives would mix with the training's.
_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


@functools.cache
def _writer_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "async_save")


def _snapshot(value: Any) -> Any:
    if isinstance(value, DTensor):
        local = _snapshot(value._local_tensor)
        return DTensor(local, value.device_mesh, value.placements, value.shape)
    if isinstance(value, Tensor):
        return value if value.is_meta else value.detach().to("cpu", copy=True)
    if isinstance(value, Mapping):
        return {key: _snapshot(each) for key, each in value.items()}
    return [*map(_snapshot, value)] if type(value) is list else copy.deepcopy(value)


def async_save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: Any = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> Future[Metadata]:
    """Copies the state to the CPU, and leaves `save` to a thread, which takes one at a time.
    Wait for the result before `destroy_process_group`."""
    if dist.is_initialized() and not no_dist:
        group = joined(process_group)
        if group not in _twins:
            _twins[group] = dist.new_group(group._ranks, group._timeout, "gloo", sort_ranks=False)
        process_group = _twins[group]
    return _writer_of(os.getpid()).submit(
        save,
        _snapshot(states_of(state_dict)),
        checkpoint_id=checkpoint_id,
        storage_writer=storage_writer,
        planner=planner,
        process_group=process_group,
        no_dist=process_group is None or no_dist,
    )
