"""Mixing DTensors with code that is written for plain tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rushlight import Tensor
from rushlight._unsupported import unsupported
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.tensor._dispatch import switched_on
from rushlight.distributed.tensor._dtensor import DTensor
from rushlight.distributed.tensor._utils import checked
from rushlight.distributed.tensor.placement_types import Placement
from rushlight.utils._pytree import tree_flatten, tree_unflatten

context_parallel = unsupported("distributed.tensor.experimental.context_parallel")
register_sharding = unsupported("distributed.tensor.experimental.register_sharding")

_Layouts = Sequence[Sequence[Placement] | None]


def implicit_replication() -> AbstractContextManager[None]:
    """In here, a plain tensor that meets a DTensor counts as replicated."""
    return switched_on("replicates_plain")


def local_map(
    func: Callable[..., Any] | None = None,
    out_placements: Any = None,
    in_placements: _Layouts | None = None,
    in_grad_placements: _Layouts | None = None,
    device_mesh: DeviceMesh | None = None,
    *,
    redistribute_inputs: bool = False,
) -> Any:
    """Runs `func` on the local parts of its positional arguments, and makes DTensors of the
    results. There are placements, or None, for each flattened argument and result."""
    if func is None:
        layouts = out_placements, in_placements, in_grad_placements, device_mesh
        return lambda func: local_map(func, *layouts, redistribute_inputs=redistribute_inputs)

    def lowered(position: int, x: Any) -> Any:
        if not isinstance(x, DTensor):
            return x
        if in_placements is not None:
            wanted = checked(in_placements[position], x.device_mesh, x.ndim)
            if wanted != x.placements and not redistribute_inputs:
                raise ValueError(
                    f"argument {position} is placed as {x.placements}, not as {wanted}; pass "
                    "redistribute_inputs=True to move it"
                )
            x = x.redistribute(placements=wanted)
        return x.to_local(grad_placements=in_grad_placements and in_grad_placements[position])

    @functools.wraps(func)
    def on_parts(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        if in_placements is not None and len(in_placements) != len(leaves):
            raise AssertionError(f"{len(leaves)} arguments have {len(in_placements)} placements")
        result = func(
            *tree_unflatten([*map(lowered, range(len(leaves)), leaves)], structure), **kwargs
        )
        meshes = [each.device_mesh for each in leaves if isinstance(each, DTensor)]
        if not meshes:
            return result
        leaves, structure = tree_flatten(result)
        is_one = not out_placements or isinstance(out_placements[0], Placement)
        layouts = [out_placements] if is_one else out_placements
        if [isinstance(each, Tensor) for each in leaves] != [each is not None for each in layouts]:
            raise AssertionError("each result needs placements if it is a tensor, and else None")
        raised = [
            x if placed is None else DTensor.from_local(x, device_mesh or meshes[0], placed)
            for x, placed in zip(leaves, layouts)
        ]
        return tree_unflatten(raised, structure)

    return on_parts
