"""A parameter of `fully_shard`, and the collectives that gather several or reduce gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight import distributed as dist
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from rushlight.distributed.tensor._utils import chunk_sizes, pieces_along
from rushlight.distributed.tensor.placement_types import _StridedShard

# Parameters smaller than this travel together: copying them costs less than a collective.
_SMALL_BYTES = 1 << 20


class Member:
    """It may be tied into several modules. If it is a DTensor already, as tensor parallelism makes
    it, "whole" means this rank's part of that."""

    def __init__(
        self,
        homes: list[tuple[nn.Module, str]],
        parameter: nn.Parameter,
        mesh: DeviceMesh,
        shard: Shard,
        offload: Callable[[Tensor], Tensor] | None,
    ) -> None:
        self.homes, self._mesh, self._is_offloaded = homes, mesh, offload is not None
        self._inner: Any = None
        own: Tensor = parameter
        if isinstance(parameter, DTensor):
            self._inner, own = (
                (parameter.device_mesh, parameter.placements),
                parameter._local_tensor,
            )
        outer = [*[Replicate()] * (mesh.ndim - 1), shard]
        local = distribute_tensor(own.detach(), mesh, outer, src_data_rank=None)._local_tensor
        self._dim, self.shape = shard.dim % own.ndim, own.shape
        placements: list[Any] = [*outer[:-1], Shard(self._dim)]
        if self._inner:
            if (
                pieces := pieces_along(self._dim, parameter.placements, parameter.device_mesh.shape)
            ) > 1:
                placements[-1] = _StridedShard(self._dim, split_factor=pieces)
            mesh = DeviceMesh._concatenate([mesh, parameter.device_mesh])
            placements += parameter.placements
        local = offload(local) if offload and not local.is_meta else local
        sharded = DTensor(local, mesh, tuple(placements), parameter.shape)
        self.sharded: Any = nn.Parameter(sharded, parameter.requires_grad)
        # What the modules hold during a pass, and its elements.
        self.whole: Any = None
        self.memory: Any = None
        # Sums of gradients: of whole ones, and of shards that the replicas have yet to add up.
        self.unreduced: Tensor | None = None
        self.unreplicated: Tensor | None = None

    def show(self, parameter: Any) -> None:
        for module, name in self.homes:
            module._parameters[name] = parameter

    def chunks(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.split(chunk_sizes(self.shape[self._dim], self._mesh.shape[-1]), self._dim)

    def is_small(self, whole: Tensor) -> bool:
        """Such a one is a matrix with a row for each rank."""
        is_even = self._dim == 0 and self.shape[0] % self._mesh.shape[-1] == 0
        return is_even and 0 < whole.nbytes < _SMALL_BYTES

    def local(self) -> Tensor:
        """This rank's shard of what the module holds now."""
        module, name = self.homes[0]
        if (current := module._parameters[name]) is not self.whole:
            if not isinstance(current, DTensor) or current.placements != self.sharded.placements:
                raise RuntimeError(f"{name} was replaced by a tensor that is not sharded as it was")
            self.sharded = current
        if self.sharded.is_meta:
            raise RuntimeError(f"{name} is on the meta device; call to_empty and initialise it")
        return self.sharded._local_tensor

    def make_room(self, dtype: rushlight.dtype | None) -> Tensor:
        """Gives `memory` its storage, and returns the shard to send."""
        local = self.local()
        local = local.to(self._mesh.device_type) if self._is_offloaded else local
        local = local.to(dtype) if dtype is not None and local.is_floating_point() else local
        memory = self.memory
        if memory is None or (memory.dtype, memory.device) != (local.dtype, local.device):
            with rushlight.inference_mode(False):
                memory = self.memory = local.new_empty(self.shape)
                inner = self._inner and DTensor(memory, *self._inner, self.sharded.shape)
                self.whole = nn.Parameter(inner if self._inner else memory, False)
        if memory.untyped_storage().nbytes() != memory.nbytes:
            memory.untyped_storage().resize_(memory.nbytes)
        return local

    def take_gradient(self, dtype: rushlight.dtype | None) -> None:
        gradient, self.whole.grad = self.whole.grad, None
        if gradient is not None:
            gradient = gradient._moved(self._inner[1]) if self._inner else gradient
            gradient = gradient.to(dtype or gradient.dtype)
            self.unreduced = gradient if self.unreduced is None else self.unreduced.add_(gradient)

    def accumulate(self, local: Tensor) -> None:
        sharded = self.sharded
        local = local.to(sharded.device, sharded.dtype)
        gradient = DTensor(local, sharded.device_mesh, sharded.placements, sharded.shape)
        if sharded._has_gradient_hooks:
            sharded.backward(gradient)
        else:
            sharded.grad = gradient if sharded.grad is None else sharded.grad.add_(gradient)


def _bundles(members: Sequence[Member], wholes: Sequence[Tensor]) -> list[list[int]]:
    """The positions of those that share a collective."""
    bundles: dict[object, list[int]] = {}
    for i, (member, whole) in enumerate(zip(members, wholes)):
        bundles.setdefault((whole.dtype, whole.device) if member.is_small(whole) else i, []).append(
            i
        )
    return [*bundles.values()]


def start_gathering(
    members: Sequence[Member], dtype: rushlight.dtype | None, group: Any
) -> Callable[[], None]:
    """Returns what waits for each member's `memory`. Autograd does not see the writes."""
    shards = [each.make_room(dtype) for each in members]
    wholes, count = [each.memory.data for each in members], group.size()
    works: list[Any] = []
    copies: list[tuple[Tensor, Tensor]] = []
    for bundle in _bundles(members, wholes):
        if len(bundle) == 1:
            (i,) = bundle
            works.append(dist.all_gather(members[i].chunks(wholes[i]), shards[i], group, True))
            continue
        flat = rushlight.cat([shards[i].reshape(-1) for i in bundle])
        rows = flat.new_empty(count, len(flat))
        works.append(dist.all_gather_single(rows, flat, group, True))
        parts = rows.split([shards[i].numel() for i in bundle], 1)
        copies += [(wholes[i].view(count, -1), part) for i, part in zip(bundle, parts)]

    def wait() -> None:
        for work in works:
            work.wait()
        with rushlight.inference_mode():
            for whole, part in copies:
                whole.copy_(part)

    return wait


def start_reducing(
    members: Sequence[Member],
    mesh: DeviceMesh,
    dtype: rushlight.dtype | None,
    divisor: float,
    joins_replicas: bool,
) -> Callable[[], None]:
    """Takes what is `unreduced`. Returns what waits for it, and adds it to the shards' `grad`."""
    group, count = mesh.get_group(-1), mesh.shape[-1]
    # A parameter that only some ranks have used counts as zero on the others.
    flags = [each.unreduced is not None or each.unreplicated is not None for each in members]
    used = rushlight.tensor(flags, device="cpu")
    works: list[Any] = [dist.all_reduce(used, dist.ReduceOp.MAX, group, True)]
    wholes = []
    for member in members:
        whole, member.unreduced = member.unreduced, None
        if whole is None:
            whole = member.memory.new_zeros(member.shape, dtype=dtype)
        wholes.append(whole)
    shards: dict[Member, Tensor] = {}
    for bundle in _bundles(members, wholes):
        shapes = [members[i].sharded._local_tensor.shape for i in bundle]
        if len(bundle) == 1:
            parts = members[bundle[0]].chunks(wholes[bundle[0]].div_(divisor))
        else:
            rows = rushlight.cat([wholes[i].reshape(count, -1) for i in bundle], 1)
            parts = rows.div_(divisor).unbind()
        own = parts[0].new_empty(sum(each.numel() for each in shapes))
        works.append(dist.reduce_scatter(own, parts, group=group, async_op=True))
        for i, shape, part in zip(bundle, shapes, own.split([each.numel() for each in shapes])):
            shards[members[i]] = part.view(shape).data

    def wait() -> None:
        for work in works:
            work.wait()
        replicas = mesh.get_group(0) if mesh.ndim == 2 else None
        if replicas and joins_replicas:
            dist.all_reduce(used, dist.ReduceOp.MAX, replicas)
        sums = []
        for member in (each for each, is_used in zip(members, used.tolist()) if is_used):
            earlier, member.unreplicated = member.unreplicated, None
            own = shards[member] if earlier is None else shards[member].add_(earlier)
            if replicas and not joins_replicas:
                member.unreplicated = own
            else:
                work = replicas and dist.all_reduce(own, group=replicas, async_op=True)
                sums.append((member, own, work))
        for member, own, work in sums:
            if work:
                work.wait()
            member.accumulate(own)

    return wait
