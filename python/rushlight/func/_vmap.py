"""Runs a function that is written for one example on a batch of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import rushlight
from rushlight import _C
from rushlight._C import Tensor
from rushlight.utils._pytree import tree_flatten, tree_unflatten

_add_batch_dim = _C.operators["_add_batch_dim"]
_remove_batch_dim = _C.operators["_remove_batch_dim"]


def _dim_of_each_leaf(dims: Any, tree: Any, name: str) -> list[int | None]:
    """`dims` has the structure of `tree`, but a number or None may stand for a whole branch."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_flatten(tree)[0])
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        branches = [(dims[key], tree[key]) for key in tree]
    elif (
        isinstance(dims, tuple | list) and isinstance(tree, tuple | list) and len(dims) == len(tree)
    ):
        branches = list(zip(dims, tree, strict=True))
    else:
        raise ValueError(f"vmap: {name} {dims!r} does not match the structure of its values")
    return [dim for part, branch in branches for dim in _dim_of_each_leaf(part, branch, name)]


def _batch_size(leaves: list[Any], dims: list[int | None]) -> int:
    sizes = []
    for leaf, dim in zip(leaves, dims, strict=True):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: cannot map over a {type(leaf).__name__}; give it in_dim None")
        if not -leaf.ndim <= dim < leaf.ndim:
            raise ValueError(f"vmap: in_dim {dim} does not fit an input of {leaf.ndim} dimensions")
        sizes.append(leaf.shape[dim])
    if len(set(sizes)) != 1:
        raise ValueError(f"vmap: expected one size in the mapped dimensions, but got {sizes}")
    return sizes[0]


def _unbatched(output: Any, dim: int | None, level: int, size: int) -> Any:
    if dim is None:
        if isinstance(output, Tensor) and _C.is_batched_at(output, level):
            raise ValueError("vmap: an output with out_dim None differs between examples")
        return output
    if not isinstance(output, Tensor):
        raise ValueError(f"vmap: outputs must be tensors, but one is a {type(output).__name__}")
    return _remove_batch_dim(output, level, size).movedim(0, dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Maps `func` over the dimensions `in_dims` of its positional arguments.

    `randomness` says whether examples draw the "same" or "different" random numbers. With
    `chunk_size`, at most that many examples run at once, which bounds the memory used.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness cannot be {randomness!r}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size must be None or positive, but is {chunk_size}")

    @wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        dims = _dim_of_each_leaf(in_dims, args, "in_dims")
        total = _batch_size(leaves, dims)

        def run(start: int, size: int) -> tuple[list[Any], Any, list[int | None]]:
            level = _C.open_batch(size, randomness)
            try:
                examples = [
                    x
                    if dim is None
                    else _add_batch_dim(x.movedim(dim, 0)[start : start + size], level, size)
                    for x, dim in zip(leaves, dims, strict=True)
                ]
                result = func(*tree_unflatten(examples, structure), **kwargs)
                single = isinstance(result, Tensor) and isinstance(out_dims, tuple)
                places = _dim_of_each_leaf(out_dims, (result,) if single else result, "out_dims")
                outputs, shape = tree_flatten(result)
                pairs = zip(outputs, places, strict=True)
                return [_unbatched(y, dim, level, size) for y, dim in pairs], shape, places
            finally:
                _C.close_batch()

        step = chunk_size or total or 1
        chunks = []
        for start in range(0, max(total, 1), step):
            rewinds = randomness == "same" and start + step < total
            with rushlight.random.fork_rng(enabled=rewinds):
                outputs, shape, places = run(start, min(step, total - start))
            chunks.append(outputs)
        if len(chunks) > 1:
            join = _C.functions["cat"]
            columns = zip(zip(*chunks, strict=True), places, strict=True)
            outputs = [parts[0] if dim is None else join(parts, dim) for parts, dim in columns]
        return tree_unflatten(outputs, shape)

    return mapped
