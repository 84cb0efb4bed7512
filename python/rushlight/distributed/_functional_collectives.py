"""Collectives that return new tensors, with derivatives. Each has finished when it returns.

A group may also be a mesh of one dimension, or a mesh and one of its dimensions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.distributed._world import joined
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.nn import functional as differentiable


class AsyncCollectiveTensor(Tensor):
    """What the collectives return. Ops on it give plain tensors."""

    __torch_function__ = _C._disabled_torch_function_impl

    def wait(self) -> Tensor:
        return self.as_subclass(Tensor)

    trigger_wait = wait


def wait_tensor(tensor: Tensor) -> Tensor:
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def _result(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(AsyncCollectiveTensor)


def _group(group: Any) -> dist.ProcessGroup:
    if isinstance(group, DeviceMesh):
        return group.get_group()
    if isinstance(group, tuple) and len(group) == 2 and isinstance(group[0], DeviceMesh):
        return group[0].get_group(group[1])
    if isinstance(group, list | str):
        refuse("a list of ranks, or a name, as the group of a functional collective")
    return joined(group)


def _reduction(name: str) -> dist.ReduceOp:
    if name.upper() not in dist.ReduceOp.__members__:
        raise ValueError(f"there is no reduction called {name!r}")
    return dist.ReduceOp[name.upper()]


def broadcast(self: Tensor, src: int, group: Any, tag: str = "") -> Tensor:
    """`src` is a rank within the group."""
    own = _group(group)
    return _result(differentiable.broadcast(self, dist.get_global_rank(own, src), own))


def all_reduce(self: Tensor, reduceOp: str, group: Any, tag: str = "") -> Tensor:
    return _result(differentiable.all_reduce(self, _reduction(reduceOp), _group(group)))


def all_reduce_coalesced(
    self: Sequence[Tensor], reduceOp: str, group: Any, tag: str = ""
) -> list[Tensor]:
    return [all_reduce(each, reduceOp, group) for each in self]


def all_gather_single(self: Tensor, gather_dim: int, group: Any, tag: str = "") -> Tensor:
    parts = differentiable.all_gather(self if self.ndim else self[None], _group(group))
    return _result(rushlight.cat(parts, gather_dim))


def reduce_scatter_single(
    self: Tensor, reduceOp: str, scatter_dim: int, group: Any, tag: str = ""
) -> Tensor:
    own = _group(group)
    if self.shape[scatter_dim] % own.size():
        raise AssertionError(f"{own.size()} ranks cannot share a size of {self.shape[scatter_dim]}")
    parts = self.tensor_split(own.size(), scatter_dim)
    room = parts[0].new_empty(parts[0].shape)
    return _result(differentiable.reduce_scatter(room, parts, _reduction(reduceOp), own))


def all_to_all_single(
    self: Tensor,
    output_split_sizes: Sequence[int] | None,
    input_split_sizes: Sequence[int] | None,
    group: Any,
    tag: str = "",
) -> Tensor:
    rows = len(self) if output_split_sizes is None else sum(output_split_sizes)
    room, sizes = self.new_empty(rows, *self.shape[1:]), (output_split_sizes, input_split_sizes)
    return _result(differentiable.all_to_all_single(room, self, *sizes, _group(group)))


all_gather_tensor = all_gather_tensor_autograd = all_gather_single_autograd = all_gather_single
reduce_scatter_tensor = reduce_scatter_tensor_autograd = reduce_scatter_single
reduce_scatter_single_autograd = reduce_scatter_single
all_to_all_single_autograd = all_to_all_single
