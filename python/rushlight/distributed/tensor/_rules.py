"""Along which dimensions an op can run on shards.

A rule labels the dimensions of the operands and of the result, as `einsum` does. Operands are
sharded along one label together; if the result lacks it, the ranks' results are terms of a sum.
None marks a dimension that must be whole. An op without a rule runs on whole tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributed.tensor._dtensor import DTensor
from rushlight.distributed.tensor._utils import Placements, compute_local_shape_and_global_offset

Labels = Sequence[Hashable]


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """As a closure, this would be a cycle that keeps the operands until the next collection."""
    if type(value) in (list, tuple):
        return type(value)(_converted(each, convert) for each in value)
    return convert(value) if isinstance(value, Tensor) else value


@dataclass
class Call:
    name: str  # Without underscores at either end.
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def map(self, convert: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with each tensor converted."""
        keywords = self.kwargs.items()
        args = [_converted(value, convert) for value in self.args]
        return args, {name: _converted(value, convert) for name, value in keywords}

    @cached_property
    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        self.map(found.append)
        return found

    @cached_property
    def operands(self) -> list[DTensor]:
        return [each for each in self.tensors if isinstance(each, DTensor)]

    @cached_property
    def shapes(self) -> list[Sequence[int]]:
        """Of the results. This also raises for bad arguments, on all ranks alike."""
        args, kwargs = self.map(lambda x: rushlight.empty(x.shape, dtype=x.dtype, device="meta"))
        results = self.function(*args, **kwargs)
        return [each.shape for each in ([results] if isinstance(results, Tensor) else results)]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


@dataclass
class Plan:
    operands: Sequence[Labels]
    result: Labels
    # The shape of the one result, where that is known without `Call.shapes`.
    shape: Sequence[int] | None = None
    # Whether operands that are all terms of a sum may stay so.
    is_linear: bool = False
    # Whether a strided shard may stay so.
    takes_strided: bool = False
    # The position of an operand that is added to a sum, and so must be added once.
    addend: int | None = None
    # Runs in place of the op. Takes the operands' placements, the result's, and the local tensors.
    local: Callable[[Sequence[Placements], Placements, Sequence[Tensor]], Tensor] | None = None


RULES: dict[str, Callable[[Call], Plan | None]] = {}


def _rule(names: str) -> Callable[[Callable[[Call], Plan | None]], Any]:
    return lambda rule: RULES.update(dict.fromkeys(names.split(), rule)) or rule


def _broadcast(
    shape: Sequence[int], whole: Sequence[int], labels: Labels | None = None
) -> list[Any]:
    skipped, labels = len(whole) - len(shape), range(len(whole)) if labels is None else labels
    return [labels[skipped + i] if n == whole[skipped + i] else None for i, n in enumerate(shape)]


def _except(ndim: int, *dims: int) -> list[Any]:
    whole = {dim % max(ndim, 1) for dim in dims}
    return [None if dim in whole else dim for dim in range(ndim)]


@_rule("""
    abs acos add addcdiv addcmul alias and asin atan atan2 bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil clamp clamp_max clamp_min clip clone contiguous copy cos cosh detach div elu
    empty_like eq erf exp expm1 fill floor floor_divide full_like ge gelu gt hardtanh invert
    isfinite isinf isnan le leaky_relu lerp log log1p logical_and logical_not logical_or lt
    masked_fill maximum minimum mish mul nan_to_num ne neg ones_like or pow radd rdiv reciprocal
    relu remainder rmul round rpow rsqrt rsub rtruediv sigmoid sign silu sin sinh softplus sqrt
    square sub tan tanh to truediv trunc where xor zero zeros_like
""")
def _pointwise(call: Call) -> Plan | None:
    if call.name == "where" and len(call.args) + len(call.kwargs) == 1:
        return None
    shapes = {tuple(each.shape) for each in call.tensors}
    shape = shapes.pop() if len(shapes) == 1 else rushlight.broadcast_shapes(*shapes)
    is_linear = call.name in ("alias", "clone", "contiguous", "detach", "neg") or (
        call.name in ("add", "sub") and len(call.operands) == 2
    )
    labels = [_broadcast(each.shape, shape) for each in call.operands]
    return Plan(labels, range(len(shape)), shape, is_linear, takes_strided=True)


def makes_new_elements(name: str) -> bool:
    """Whether it is pointwise under any arguments, and never gives a view."""
    others = "alias", "contiguous", "detach", "to", "where"
    return RULES.get(name) is _pointwise and name not in others


def _product(left: DTensor, right: DTensor, shape: Sequence[int]) -> tuple[Any, Any, list[Any]]:
    rows, columns = ["rows"][: left.ndim - 1], ["columns"][: right.ndim - 1]
    batch = shape[: len(shape) - len(rows) - len(columns)]
    return (
        [*_broadcast(left.shape[:-2], batch), *rows, "depth"],
        [*_broadcast(right.shape[:-2], batch), "depth", *columns],
        [*range(len(batch)), *rows, *columns],
    )


@_rule("bmm dot matmul mm mv")
def _matmul(call: Call) -> Plan | None:
    if len(call.args) != 2 or len(call.operands) != 2:
        return None
    *operands, result = _product(call.args[0], call.args[1], call.shapes[0])
    return Plan(operands, result)


def _is_in_order(call: Call, names: str) -> bool:
    """Whether the operands are these parameters, apart from absent ones at the end."""
    given = [call.argument(i, name) for i, name in enumerate(names.split())]
    present = [each for each in given if each is not None]
    return [*map(id, present)] == [*map(id, call.operands)] == [*map(id, given[: len(present)])]


@_rule("addmm")
def _addmm(call: Call) -> Plan | None:
    if not _is_in_order(call, "input mat1 mat2"):
        return None
    bias, left, right = call.operands
    *operands, result = _product(left, right, call.shapes[0])
    return Plan([_broadcast(bias.shape, call.shapes[0], result), *operands], result, addend=0)


@_rule("linear")
def _linear(call: Call) -> Plan | None:
    if not _is_in_order(call, "input weight bias") or call.operands[1].ndim != 2:
        return None
    x, _, *bias = call.operands
    batch = range(x.ndim - 1)
    result = [*batch, "out"]
    added = [_broadcast(each.shape, call.shapes[0], result) for each in bias]
    return Plan([[*batch, "in"], ["out", "in"], *added], result, addend=2)


@_rule("embedding")
def _embedding(call: Call) -> Plan | None:
    if not _is_in_order(call, "weight indices") or call.argument(3, "scale_grad_by_freq"):
        return None
    table, indices = call.operands
    padding = call.argument(2, "padding_idx", -1)

    def look_up(placed: Sequence[Placements], _: Placements, parts: Sequence[Tensor]) -> Tensor:
        """A rank gives zeros for the rows that it lacks."""
        rows, ids = parts
        if len(rows) == len(table) and not any(each.is_shard(0) for each in placed[0]):
            return call.function(rows, ids, padding)
        start = compute_local_shape_and_global_offset(table.shape, table.device_mesh, placed[0])[1][
            0
        ]
        is_own = (ids >= start) & (ids < start + len(rows))
        is_others = ~is_own & (ids >= 0) & (ids < len(table))  # A bad index still raises.
        own_padding = padding - start if start <= padding < start + len(rows) else -1
        if len(rows) == 0:
            rows = rushlight.cat([rows, rows.new_zeros(1, rows.shape[1])])
        own_ids = rushlight.where(is_own, ids - start, len(rows)).masked_fill(is_others, 0)
        return call.function(rows, own_ids, own_padding).masked_fill(is_others.unsqueeze(-1), 0)

    batch = range(indices.ndim)
    return Plan([["rows", "width"], batch], [*batch, "width"], local=look_up)


@_rule("scaled_dot_product_attention")
def _attention(call: Call) -> Plan | None:
    shape = call.shapes[0]
    if len({tuple(each.shape[:-2]) for each in call.operands[:3]}) > 1:
        return None
    labels = _except(len(shape), -1, -2)
    return Plan([_broadcast(each.shape, shape, labels) for each in call.operands], labels)


def reduced_dims(call: Call, position: int) -> list[int]:
    ndim, dims = call.operands[0].ndim, call.argument(position, "dim", call.kwargs.get("axis"))
    listed = (dims or range(ndim)) if isinstance(dims, list | tuple | None) else [dims]
    return [dim % ndim for dim in listed if ndim]


@_rule("sum")
def _sum(call: Call) -> Plan | None:
    ndim, shape = call.operands[0].ndim, call.shapes[0]
    labels = _except(ndim, *reduced_dims(call, 1))
    result = labels if len(shape) == ndim else [each for each in labels if each is not None]
    dtype = call.kwargs.get("dtype") or call.operands[0].dtype
    return Plan([range(ndim)], result, is_linear=dtype.is_floating_point, takes_strided=True)


@_rule("cumsum log_softmax softmax")
def _along_one_dim(call: Call) -> Plan | None:
    dim = call.argument(1, "dim")
    if not isinstance(dim, int):
        return None
    return Plan([labels := _except(len(call.shapes[0]), dim)], labels)


@_rule("layer_norm rms_norm")
def _normalization(call: Call) -> Plan | None:
    sizes = call.argument(1, "normalized_shape")
    if not call.args or len(call.shapes) != 1:
        return None
    count = len(sizes) if isinstance(sizes, list | tuple) else 1
    labels = _except(call.args[0].ndim, *range(-count, 0))
    return Plan([labels, *([None] * each.ndim for each in call.operands[1:])], labels)


@_rule("cat chunk concat split")
def _join_or_split(call: Call) -> Plan | None:
    is_join, ndim = call.name in ("cat", "concat"), len(call.shapes[0])
    if any(each.ndim != ndim for each in call.operands):
        return None
    labels = _except(ndim, call.argument(1 if is_join else 2, "dim", call.kwargs.get("axis", 0)))
    return Plan([labels] * len(call.operands), labels, is_linear=True)


@_rule("permute t transpose")
def _reordering(call: Call) -> Plan | None:
    ndim = len(call.shapes[0])
    order = list(range(ndim))
    if call.name == "t":
        order.reverse()
    elif call.name == "transpose" and ndim:
        first, second = call.argument(1, "dim0"), call.argument(2, "dim1")
        order[first], order[second] = order[second], order[first]
    elif call.name == "permute":
        dims = call.argument(1, "dims")
        order = [dim % ndim for dim in (dims if isinstance(dims, list | tuple) else call.args[1:])]
    return Plan([range(ndim)], order, is_linear=True)


@_rule("getitem")
def _subscript(call: Call) -> Plan | None:
    x, index = call.args
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(type(item) in (int, slice) or item is None or item is ... for item in items):
        return None
    shape = call.shapes[0]
    rest = [slice(None)] * (x.ndim - sum(type(item) in (int, slice) for item in items))
    gap = items.index(...) if ... in items else len(items)
    operand: list[Any] = []
    result: list[Any] = []
    for item in [*items[:gap], *rest, *items[gap + 1 :]]:
        label = len(operand) if item == slice(None) else None
        operand += [] if item is None else [label]
        result += [] if isinstance(item, int) else [label]
    return Plan([operand], result, shape, is_linear=True)


@_rule("flatten reshape squeeze unflatten unsqueeze view")
def _reshaping(call: Call) -> Plan | None:
    """A sharded dimension survives as it is, or as the first of those it splits into or joins."""
    x = call.operands[0]
    if x.numel() == 0 or any(
        isinstance(a, rushlight.dtype) for a in [*call.args, *call.kwargs.values()]
    ):
        return None
    shape = call.shapes[0]
    starts = {math.prod(shape[:dim]): dim for dim, size in enumerate(shape) if size > 1}
    labels: list[Any] = []
    for dim, size in enumerate(x.shape):
        twin = starts.get(math.prod(x.shape[:dim])) if size > 1 else None
        count = math.prod(n for n, p in zip(x.device_mesh.shape, x.placements) if p.is_shard(dim))
        fits = twin is not None and (
            size == shape[twin] or size % count == shape[twin] % count == 0
        )
        labels.append(twin if fits else None)

    def reshape(_: Sequence[Placements], placed: Placements, parts: Sequence[Tensor]) -> Tensor:
        own = compute_local_shape_and_global_offset(shape, x.device_mesh, placed)[0]
        return parts[0].reshape(own)

    return Plan([labels], range(len(shape)), is_linear=True, local=reshape)
