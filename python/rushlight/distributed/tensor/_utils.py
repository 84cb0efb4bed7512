"""Which part of a tensor a rank has, and how the parts move when the placements change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.tensor.placement_types import (
    Partial,
    Placement,
    Replicate,
    Shard,
    _StridedShard,
)

Placements = tuple[Placement, ...]
Chunked = Shard | _StridedShard


def pieces_along(dim: int, placements: Sequence[Placement], counts: Sequence[int]) -> int:
    """Into how many the placements cut that dimension."""
    pairs = zip(placements, counts)
    return math.prod(count for p, count in pairs if isinstance(p, Chunked) and p.dim == dim)


def is_strided(placements: Sequence[Placement]) -> bool:
    return _StridedShard in map(type, placements)


def checked(placements: Sequence[Placement] | None, mesh: DeviceMesh, ndim: int) -> Placements:
    """With dimensions counted from the start. None replicates."""
    if placements is None:
        return (Replicate(),) * mesh.ndim
    if len(placements) != mesh.ndim or not all(isinstance(p, Placement) for p in placements):
        raise ValueError(f"a mesh of {mesh.ndim} dimensions needs as many placements: {placements}")
    if any(isinstance(p, Chunked) and not -ndim <= p.dim < ndim for p in placements):
        raise AssertionError(f"a tensor of {ndim} dimensions cannot be placed as {placements}")
    if len({p for p in placements if p.is_partial()}) > 1:
        raise ValueError(f"reductions of different kinds cannot be mixed: {placements}")
    placed = tuple(
        replace(p, dim=p.dim % ndim) if isinstance(p, Chunked) else p for p in placements
    )
    for i, each in enumerate(placed):
        if isinstance(each, _StridedShard):
            later = [p if p.is_shard() else Replicate() for p in placed[i + 1 :]]
            others = pieces_along(each.dim, placed, mesh.shape) // mesh.shape[i]
            if (
                not each.split_factor
                == others
                == pieces_along(each.dim, later, mesh.shape[i + 1 :])
            ):
                refuse(f"a strided shard that does not split the later shards, as in {placed},")
    return placed


def compute_local_shape_and_global_offset(
    global_shape: Sequence[int], mesh: DeviceMesh, placements: Sequence[Placement]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """If two mesh dimensions shard the same one, the later divides the earlier's chunk. A strided
    shard comes last."""
    shape, offset = list(global_shape), [0] * len(global_shape)
    cuts = zip(placements, mesh.shape, mesh._position())
    for placement, count, index in sorted(cuts, key=lambda cut: is_strided(cut[:1])):
        if isinstance(placement, Chunked):
            dim = placement.dim
            shape[dim], start = Shard.local_shard_size_and_offset(shape[dim], count, index)
            offset[dim] += start
    return tuple(shape), tuple(offset)


def chunk_sizes(size: int, count: int) -> list[int]:
    return [Shard.local_shard_size_and_offset(size, count, index)[0] for index in range(count)]


def _reduction(placement: Partial) -> dist.ReduceOp:
    return dist.ReduceOp[placement.reduce_op.upper()]


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=rushlight.contiguous_format)


def _whole(local: Tensor, placement: Placement, shape: Sequence[int], group: object) -> Tensor:
    if isinstance(placement, Partial):
        dist.all_reduce(local := _dense_copy(local), _reduction(placement), group)
    elif isinstance(placement, Chunked):
        whole = local.new_empty(shape)
        sizes = chunk_sizes(shape[placement.dim], dist.get_world_size(group))
        dist.all_gather(whole.split(sizes, placement.dim), local, group)
        return whole
    return local


def _part(local: Tensor, source: Placement, target: Placement, group: object) -> Tensor:
    index = dist.get_rank(group)
    if isinstance(target, Partial):
        if target.reduce_op == "product":
            refuse("redistributing a DTensor to Partial('product')")
        return rushlight.zeros_like(local) if target.reduce_op == "sum" and index > 0 else local
    assert isinstance(target, Chunked)
    sizes = chunk_sizes(local.shape[target.dim], dist.get_world_size(group))
    parts = local.split(sizes, target.dim)
    if not isinstance(source, Partial):
        return _dense_copy(parts[index])
    dist.reduce_scatter(
        own := local.new_empty(parts[index].shape), parts, _reduction(source), group
    )
    return own


def _moved_with_strides(
    local: Tensor, shape: Sequence[int], mesh: DeviceMesh, source: Placements, target: Placements
) -> Tensor:
    """Strided shards are the innermost, so they are put together first and cut last."""
    current = list(source)
    plain = tuple(Replicate() if isinstance(each, _StridedShard) else each for each in target)
    with rushlight.no_grad():
        for dim, now in enumerate(source):
            if isinstance(now, _StridedShard):
                current[dim] = Replicate()
                larger = compute_local_shape_and_global_offset(shape, mesh, current)[0]
                local = _whole(local, now, larger, mesh.get_group(dim))
        local = moved(local, shape, mesh, tuple(current), plain)
        for dim, wanted in enumerate(target):
            if isinstance(wanted, _StridedShard):
                local = _part(local, Replicate(), wanted, mesh.get_group(dim))
    return local


def moved(
    local: Tensor, shape: Sequence[int], mesh: DeviceMesh, source: Placements, target: Placements
) -> Tensor:
    """This rank's part under `target`. It may be `local` itself, and has no derivative."""
    if source == target:
        return local
    if is_strided(source + target):
        return _moved_with_strides(local, shape, mesh, source, target)
    # A chunk of a chunk is put together before the outer one changes, and cut again afterwards.
    changing: list[int] = []
    for dim, (now, wanted) in enumerate(zip(source, target)):
        outer = {each[earlier] for earlier in changing for each in (source, target)}
        if now != wanted or (now.is_shard() and now in outer):
            changing.append(dim)
    current = list(source)
    with rushlight.no_grad():
        for dim in reversed(changing):
            if current[dim].is_replicate() or (
                current[dim].is_partial() and target[dim].is_shard()
            ):
                continue
            now, current[dim] = current[dim], Replicate()
            larger = compute_local_shape_and_global_offset(shape, mesh, current)[0]
            local = _whole(local, now, larger, mesh.get_group(dim))
        # Reductions come first, since one of another kind may follow.
        for dim in sorted(changing, key=lambda each: target[each].is_partial()):
            if not target[dim].is_replicate():
                local = _part(local, current[dim], target[dim], mesh.get_group(dim))
    return local
