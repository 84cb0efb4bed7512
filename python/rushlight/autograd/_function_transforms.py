"""How an `autograd.Function` takes part in forward mode and in `vmap`."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def forward(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the Function's own `vmap` rule for the innermost batch among `args`, if there is one."""
    from rushlight.func._vmap import _add_batch_dim, _dim_of_each_leaf, _remove_batch_dim

    for level, size, randomness in reversed(_C.open_batches()):

        def dim_of(value: Any, level: int = level) -> int | None:
            return 0 if isinstance(value, Tensor) and _C.is_batched_at(value, level) else None

        leaves, structure = tree_flatten(args)
        if all(dim_of(leaf) is None for leaf in leaves):
            continue
        shown = [x if dim_of(x) is None else _remove_batch_dim(x, level, size) for x in leaves]
        result, dims = function.vmap(
            VmapInfo(size, randomness),
            tree_map(dim_of, args),
            *tree_unflatten(shown, structure),
            **kwargs,
        )
        pairs = zip(tree_leaves(result), _dim_of_each_leaf(dims, result, "out_dims"), strict=True)
        hidden = [
            y if dim is None else _add_batch_dim(y.movedim(dim, 0), level, size) for y, dim in pairs
        ]
        return tree_unflatten(hidden, tree_flatten(result)[1])
    return function.forward(*args, **kwargs)


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _tangent(value: Any, level: int, materialize: bool) -> Tensor | None:
    if not _is_inexact(value):
        return None
    found = _C.tangent_of(value, level)
    return _C.functions["zeros_like"](value) if found is None and materialize else found


def with_tangents(
    function: Any,
    ctx: Any,
    args: tuple[Any, ...],
    result: Any,
    returned: Any,
    constant: tuple[Tensor, ...],
) -> Any:
    """`returned`, which is what `forward` gave as `result`, with the tangents that `jvp` gives."""
    levels = [
        n
        for n in range(_C.visible_dual_levels())
        if any(_tangent(x, n, False) is not None for x in args)
    ]
    wanted = [_is_inexact(y) and not any(y is c for c in constant) for y in _as_tuple(result)]
    outer_limit = _C.limit_dual_levels(0)
    try:
        # An output may be a view of an input, whose tangent must stay as it is.
        outputs = [
            y.clone() if want and levels else y
            for y, want in zip(_as_tuple(returned), wanted, strict=True)
        ]
        ctx._saved = ctx._saved_for_forward
        for level in levels:
            _C.limit_dual_levels(level)
            tangents = _as_tuple(
                function.jvp(ctx, *(_tangent(x, level, ctx._materialize) for x in args))
            )
            if len(tangents) != len(outputs):
                raise RuntimeError(
                    f"{function.__name__}.jvp gave {len(tangents)} tangents, not {len(outputs)}"
                )
            for output, tangent, want in zip(outputs, tangents, wanted, strict=True):
                if want:
                    _C.set_tangent(output, tangent, level)
    finally:
        ctx._saved = ctx._saved_for_forward = ()
        _C.limit_dual_levels(outer_limit)
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]
