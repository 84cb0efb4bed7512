"""Random ops on DTensors, whose ranks must all draw the same numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import rushlight
from rushlight import _C
from rushlight import distributed as dist
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.tensor._rules import Call

# The docstring of an op lists its schemas.
_TAKE_A_GENERATOR = {
    name.strip("_") for name, op in _C.operators.items() if "Generator?" in (op.__doc__ or "")
}


def is_random(call: Call) -> bool:
    if call.name == "scaled_dot_product_attention":
        return call.argument(4, "dropout_p", 0) > 0
    return call.name in _TAKE_A_GENERATOR or call.name.endswith("dropout")


@contextmanager
def shared_randomness(mesh: DeviceMesh, arguments: Iterable[Any]) -> Iterator[None]:
    """All ranks draw what the first does, and the others' generators are then as they were. The
    generator is the one among `arguments`, or else the default one."""
    source: Any = rushlight.cuda if mesh.device_type == "cuda" else rushlight
    get_state, set_state = source.get_rng_state, source.set_rng_state
    for each in arguments:
        if isinstance(each, rushlight.Generator):
            get_state, set_state = each.get_state, each.set_state
    own = get_state()
    state = own.clone()
    for group in mesh.get_all_groups():
        dist.broadcast(state, group=group, group_src=0)
    set_state(state)
    try:
        yield
    finally:
        if not rushlight.equal(state, own):
            set_state(own)
