"""Runs an op on DTensors: chooses placements by its rule, and applies it to the local tensors."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.autograd import Function
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.tensor._dtensor import DTensor, is_recorded, wrap
from rushlight.distributed.tensor._loss import sharded_cross_entropy
from rushlight.distributed.tensor._random import is_random, shared_randomness
from rushlight.distributed.tensor._rules import RULES, Call, Plan, makes_new_elements, reduced_dims
from rushlight.distributed.tensor._utils import Chunked, Placements, checked, is_strided, moved
from rushlight.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

_IN_PLACE_OPERATORS = {
    f"__i{name}__": name
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
} | {"__setitem__": "setitem"}
_RESHAPING_IN_PLACE = (
    "as_strided resize resize_as set squeeze swapaxes swapdims t transpose unsqueeze"
)


class _Switches(threading.local):
    replicates_plain = shards_loss = False


_switches = _Switches()


@contextmanager
def switched_on(name: str) -> Iterator[None]:
    before = getattr(_switches, name)
    setattr(_switches, name, True)
    try:
        yield
    finally:
        setattr(_switches, name, before)


_watches: weakref.WeakSet[WriteWatch] = weakref.WeakSet()


class WriteWatch:
    """Tells whether local tensors were written, even through the `data` of their DTensors."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors, self._versions = tensors, [*map(_version_of, tensors)]
        self.storages = {each.untyped_storage()._cdata for each in tensors}
        self.is_written = False
        _watches.add(self)

    def is_intact(self, tensors: Sequence[Tensor]) -> bool:
        """Whether these are still the same tensors, with the same values."""
        is_same = [*map(id, tensors)] == [*map(id, self._tensors)]
        return is_same and not self.is_written and [*map(_version_of, tensors)] == self._versions


def _note_write(target: DTensor) -> None:
    for watch in [*_watches] if _watches else ():
        watch.is_written |= target._local_tensor.untyped_storage()._cdata in watch.storages


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _choose(
    plan: Plan | None, operands: Sequence[DTensor], dim: int, leader: int | None
) -> tuple[list[tuple[Placement, Placement]], Placement]:
    """For one mesh dimension: the placements of each operand and its gradient, and the result.

    The `leader` stays as it is or, without one, the largest sharded operand."""
    given = [each.placements[dim] for each in operands]
    if plan is not None and plan.is_linear and all(each == Partial() for each in given):
        return [(Partial(), Replicate())] * len(operands), Partial()
    keeps_strides = plan is not None and plan.takes_strided and leader is not None
    offers = [
        (operands[i].numel(), labels[placement.dim], placement)
        for i, (labels, placement) in enumerate(zip(plan.operands if plan else (), given))
        if isinstance(placement, Chunked) and (keeps_strides or placement.is_shard())
        if leader in (None, i) and labels[placement.dim] is not None
    ]
    if plan is None or not offers:
        return [(Replicate(), Replicate())] * len(operands), Replicate()
    _, label, kind = max(offers, key=lambda offer: offer[0])
    result = replace(kind, dim=plan.result.index(label)) if label in plan.result else Partial()
    choices: list[tuple[Placement, Placement]] = []
    for position, labels in enumerate(plan.operands[: len(operands)]):
        if label in labels:
            choices.append((replace(kind, dim=labels.index(label)),) * 2)
        elif position == plan.addend and result.is_partial():
            choices.append((Partial(), Replicate()))
        else:  # Each rank uses it for a different part of the result.
            choices.append((Replicate(), Partial()))
    return choices, result


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


class _Run:
    """One call, with its operands moved to where it needs them."""

    def __init__(self, call: Call, in_place: bool = False) -> None:
        self.call, self.mesh = call, call.operands[0].device_mesh
        # On shards, a random op would give each of them the same draws.
        has_rule = call.name in RULES and not is_random(call)
        self.plan = RULES[call.name](call) if has_rule else None
        # A strided shard means something only together with the rest of its operand's placements.
        strided = (i for i, each in enumerate(call.operands) if is_strided(each.placements))
        leader = 0 if in_place else next(strided, None)
        dims = [_choose(self.plan, call.operands, dim, leader) for dim in range(self.mesh.ndim)]
        self.placements: Placements = tuple(result for _, result in dims)
        pairs = [[*zip(*choices)] for choices in zip(*(choices for choices, _ in dims))]
        self.wanted = [wanted for wanted, _ in pairs]
        self.parts = [operand._local(*pair) for operand, pair in zip(call.operands, pairs)]

    def locally(self) -> Any:
        if self.plan is not None and self.plan.local is not None:
            return self.plan.local(self.wanted, self.placements, self.parts)
        parts = iter(self.parts)
        args, kwargs = self.call.map(lambda x: next(parts) if isinstance(x, DTensor) else x)
        if not is_random(self.call):
            return self.call.function(*args, **kwargs)
        with shared_randomness(self.mesh, [*args, *kwargs.values()]):
            return self.call.function(*args, **kwargs)

    def write_back(self, position: int) -> None:
        """Gives an operand what the op has written to the copy that was moved for it."""
        target, part = self.call.operands[position], self.parts[position]
        own = moved(part, target.shape, self.mesh, self.wanted[position], target.placements)
        target._local_tensor.copy_(own)

    def result(self) -> Any:
        local = self.locally()
        if isinstance(local, Tensor):
            return self._wrapped(local, 0)
        if isinstance(local, list | tuple) and any(isinstance(each, Tensor) for each in local):
            return type(local)([self._wrapped(each, i) for i, each in enumerate(local)])
        return local

    def _wrapped(self, local: Any, position: int) -> Any:
        if not isinstance(local, Tensor):
            return local
        operand, part, is_detach = self.call.operands[0], self.parts[0], self.call.name == "detach"
        if local is part and self.placements == operand.placements:
            if self.call.name in ("contiguous", "to"):
                return operand
        shape: Sequence[int] = local.shape
        if self.plan is not None:
            shape = self.call.shapes[position] if self.plan.shape is None else self.plan.shape
        result = wrap(local, self.mesh, self.placements, shape)
        if _shares_memory(local, part):
            is_view = _shares_memory(part, operand._local_tensor)
            result._is_cut_off = operand._is_cut_off or not is_view
            if not is_detach:
                result._is_aliased = operand._is_aliased = True
        return result


class _Overwrite(Function):
    @staticmethod
    def forward(ctx: Any, target: DTensor, value: DTensor) -> DTensor:
        target._local_tensor.copy_(value._moved(target.placements))
        ctx.mark_dirty(target)
        return target

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, gradient


def _in_place(call: Call, is_users: bool) -> Tensor:
    target = call.tensors[0]
    if not isinstance(target, DTensor):
        raise RuntimeError(f"{call.name}: a DTensor cannot be written to a plain tensor")
    if call.name in _RESHAPING_IN_PLACE.split():
        refuse(f"{call.name}_ of a DTensor")
    if target._is_cut_off:
        refuse("writing to a view that cuts across the shards of a DTensor")
    records = is_users and any(map(is_recorded, call.tensors))
    if records and target.is_leaf and target.requires_grad:
        raise RuntimeError("a leaf that requires grad is being used in an in-place operation")
    if records and target._is_aliased:
        refuse("the derivative of an in-place change to a DTensor that is or has a view")
    _note_write(target)
    run = _Run(call, in_place=True)
    if run.plan is not None and run.plan.shape not in (None, tuple(target.shape)):
        raise RuntimeError(f"{call.name}: {list(run.plan.shape or ())} does not fit {target.shape}")
    is_direct = not records and run.wanted[0] == target.placements
    if not is_direct:
        run.parts[0] = run.parts[0].clone()
    run.locally()
    if records:
        return _Overwrite.apply(target, wrap(run.parts[0], run.mesh, run.wanted[0], target.shape))
    if not is_direct:
        run.write_back(0)
    if is_users:
        _C.increment_version(target)
    return target


def _batch_norm(call: Call) -> Any:
    """In training it writes to its running statistics, although its name does not say so."""
    run = _Run(call)
    result = run.result()
    running = {id(call.argument(3, "running_mean")), id(call.argument(4, "running_var"))}
    for position, each in enumerate(call.operands if call.argument(5, "training") else ()):
        if id(each) in running and run.wanted[position] != each.placements:
            run.write_back(position)
    return result


def _mean(call: Call) -> Any:
    x, shape = call.operands[0], call.shapes[0]
    dims = reduced_dims(call, 1)
    wide = rushlight.promote_types(dtype := call.kwargs.get("dtype") or x.dtype, rushlight.float32)
    total = x.sum(dims, keepdim=len(shape) == x.ndim, dtype=wide)
    local = total._local(total.placements) / math.prod(x.shape[dim] for dim in dims)
    return wrap(local.to(dtype), x.device_mesh, total.placements, shape)


def _vector_norm(call: Call) -> Any:
    """Of all elements, it is the norm of the shards' norms."""
    x, order = call.operands[0], call.argument(1, "ord", 2)
    is_simple = call.shapes[0] == () and order > 0 and x.numel() > 0 and "dtype" not in call.kwargs
    if not is_simple or any(each.is_partial() for each in x.placements):
        return _Run(call).result()
    mesh, local = x.device_mesh, x._local(x.placements)
    own = call.function(local, order) if local.numel() else local.abs().sum()
    spread = tuple(Shard(i) if isinstance(p, Chunked) else p for i, p in enumerate(x.placements))
    shape = [count if p.is_shard() else 1 for p, count in zip(spread, mesh.shape)]
    norms = wrap(own.reshape([1] * mesh.ndim), mesh, spread, shape).full_tensor()
    return wrap(call.function(norms, order), mesh, checked(None, mesh, 0), ())


def _new_tensor(call: Call) -> Any:
    """`new_zeros` and its kin read nothing of the DTensor."""
    mesh = call.operands[0].device_mesh
    args, kwargs = call.map(lambda x: getattr(x, "_local_tensor", x))
    made = call.function(*args, **kwargs)
    return wrap(made, mesh, checked(None, mesh, 0), made.shape)


def _unscale(call: Call) -> Any:
    """GradScaler's step, after which all ranks know whether any has found an overflow."""
    gradients, found, factor = call.args
    spread = [each for each in gradients if isinstance(each, DTensor)]
    call.function([getattr(each, "_local_tensor", each) for each in gradients], found, factor)
    for mesh in dict.fromkeys(each.device_mesh for each in spread):
        for group in mesh.get_all_groups():
            dist.all_reduce(found, dist.ReduceOp.MAX, group)
    return []


_COMPOSED: dict[str, Callable[[Call], Any]] = {
    "amp_foreach_non_finite_check_and_unscale": _unscale,
    "mean": _mean,
    "linalg_vector_norm": _vector_norm,
    "reshape_as": lambda call: call.tensors[0].reshape(call.tensors[1].shape),
    "view_as": lambda call: call.tensors[0].view(call.tensors[1].shape),
    "type_as": lambda call: call.tensors[0].to(call.tensors[1].dtype),
} | dict.fromkeys(["new_empty", "new_full", "new_ones", "new_zeros"], _new_tensor)


def _alike_parts(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
    """The local arguments of a pointwise op that needs no plan, as those of an optimiser do: its
    tensors are placed and shaped alike, and no derivative is recorded."""
    first = args[0] if args else None
    if not isinstance(first, DTensor) or first._is_cut_off or not makes_new_elements(name):
        return None
    layout = first.device_mesh, first.placements, first.shape
    if Partial in map(type, first.placements) or not all(map(_is_plain, kwargs.values())):
        return None
    parts = []
    for each in args:
        if isinstance(each, DTensor):
            if (each.device_mesh, each.placements, each.shape) != layout or is_recorded(each):
                return None
            parts.append(each._local_tensor)
        elif _is_plain(each):
            parts.append(each)
        else:
            return None
    return parts


def _is_plain(value: Any) -> bool:
    return not isinstance(value, Tensor | list | tuple)


def dispatch(
    name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any], is_users: bool
) -> Any:
    if (out := kwargs.get("out")) is not None or kwargs.get("requires_grad"):
        rest = {key: value for key, value in kwargs.items() if key not in ("out", "requires_grad")}
        result = function(*args, **rest)
        if isinstance(out, list | tuple):
            return type(result)([x.copy_(each) for x, each in zip(out, result, strict=True)])
        return result.requires_grad_() if out is None else out.copy_(result)
    in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    name = _IN_PLACE_OPERATORS.get(name) or name.strip("_")
    if parts := _alike_parts(name, args, kwargs):
        first, local = args[0], function(*parts, **kwargs)
        if not isinstance(local, Tensor):  # An operator that does not take the other operand.
            return local
        if not in_place:
            return DTensor(local, first.device_mesh, first.placements, first.shape)
        _note_write(first)
        if is_users:
            _C.increment_version(first)
        return first
    call = Call(name, function, args, kwargs)
    if call.name == "to" and len(call.tensors) == 2:
        return call.tensors[0].to(call.tensors[1].device, call.tensors[1].dtype)
    if call.name in _COMPOSED:
        return _COMPOSED[call.name](call)
    if in_place and isinstance(args[0] if args else None, list | tuple):
        refuse(f"{name} of a list of DTensors")
    if name == "cross_entropy_loss" and _switches.shards_loss:
        if (loss := sharded_cross_entropy(call)) is not None:
            return loss
        is_users = False  # Its plain tensors are replicated.

    mesh = call.operands[0].device_mesh
    if any(each.device_mesh is not mesh and each.device_mesh != mesh for each in call.operands):
        call = _on_one_mesh(call, in_place)
        mesh = call.operands[0].device_mesh
    if len(call.operands) < len(call.tensors):
        call = _with_replicas(call, mesh, is_users, in_place)
    if in_place:
        return _in_place(call, is_users)
    return _batch_norm(call) if name == "batch_norm" else _Run(call).result()


def _on_one_mesh(call: Call, in_place: bool) -> Call:
    """A replicated number may come from another mesh of the same ranks, as gradients' norms do."""

    def is_number(x: DTensor) -> bool:
        return x.ndim == 0 and all(each.is_replicate() for each in x.placements)

    mesh = (call.operands[0] if in_place else min(call.operands, key=is_number)).device_mesh

    def adopted(x: Tensor) -> Tensor:
        if not isinstance(x, DTensor) or x.device_mesh == mesh:
            return x
        if not is_number(x) or {*x.device_mesh._root._ranks} != {*mesh._root._ranks}:
            raise ValueError(f"{call.name}: the DTensors are on different meshes")
        return wrap(x._local(x.placements), mesh, checked(None, mesh, 0), ())

    return Call(call.name, call.function, *call.map(adopted))


def _with_replicas(call: Call, mesh: DeviceMesh, is_users: bool, in_place: bool) -> Call:
    """A plain tensor of one element counts as replicated. Of a larger one, nobody knows."""
    if in_place and not isinstance(call.tensors[0], DTensor):
        return call

    def replica(x: Tensor) -> Tensor:
        if isinstance(x, DTensor):
            return x
        if is_users and x.numel() != 1 and not _switches.replicates_plain:
            raise RuntimeError(
                f"{call.name} got mixed torch.Tensor and DTensor; make the plain one a DTensor, "
                "with DTensor.from_local or distribute_tensor"
            )
        return wrap(x, mesh, checked(None, mesh, 0), x.shape)

    return Call(call.name, call.function, *call.map(replica))
