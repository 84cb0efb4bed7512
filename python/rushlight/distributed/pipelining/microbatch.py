"""Cutting a batch into micro-batches, and joining their outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.utils._pytree import tree_flatten, tree_unflatten


@dataclass(frozen=True)
class TensorChunkSpec:
    split_dim: int

    @staticmethod
    def from_tuple(chunk_dims: Sequence[int]) -> tuple[TensorChunkSpec, ...]:
        return tuple(map(TensorChunkSpec, chunk_dims))

    @staticmethod
    def from_dict(chunk_dims: dict[str, int]) -> dict[str, TensorChunkSpec]:
        return {name: TensorChunkSpec(dim) for name, dim in chunk_dims.items()}


class _Replicate:
    """As a spec, gives every micro-batch the whole value."""


def _dims(values: Any, specs: Any, least: int) -> list[int | None]:
    """Along which each leaf is cut. Without specs, that is the first of each tensor
    that has at least `least` dimensions."""
    if isinstance(specs, dict) and isinstance(values, dict) and specs.keys() == values.keys():
        specs = {key: specs[key] for key in values}
    leaves = tree_flatten(values)[0]
    if specs is None or not leaves:
        return [0 if isinstance(x, Tensor) and x.ndim >= least else None for x in leaves]
    given = tree_flatten(specs)[0]
    if len(given) != len(leaves):
        raise ValueError(f"there are {len(leaves)} values, but {len(given)} chunk specs")
    return [each.split_dim if isinstance(each, TensorChunkSpec) else None for each in given]


def split(values: Any, count: int, specs: Any = None) -> list[Any]:
    leaves, structure = tree_flatten(values)
    columns = []
    for leaf, dim in zip(leaves, _dims(values, specs, 1)):
        if dim is not None and leaf.shape[dim] < count:
            raise ValueError(
                f"a batch of {leaf.shape[dim]} cannot be split into {count} micro-batches"
            )
        columns.append([leaf] * count if dim is None else leaf.tensor_split(count, dim))
    return [tree_unflatten([column[i] for column in columns], structure) for i in range(count)]


def merge_chunks(chunks: Sequence[Any], chunk_spec: Any) -> Any:
    columns = zip(*(tree_flatten(each)[0] for each in chunks))
    joined = [
        each[0] if dim is None else rushlight.cat(each, dim)
        for each, dim in zip(columns, _dims(chunks[0], chunk_spec, 0), strict=True)
    ]
    return tree_unflatten(joined, tree_flatten(chunks[0])[1])
