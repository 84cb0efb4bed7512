"""The parameters that one call of `fully_shard` manages, through a forward and a backward pass.

Between passes a module holds DTensors. During one it holds whole parameters, whose storage is freed
and filled again without autograd's knowledge, so that what autograd has saved takes no memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight.autograd import Function
from rushlight.distributed.device_mesh import DeviceMesh
from rushlight.distributed.fsdp._lookahead import lookahead
from rushlight.distributed.fsdp._member import Member, start_gathering, start_reducing
from rushlight.distributed.fsdp._policies import MixedPrecisionPolicy
from rushlight.distributed.tensor._dispatch import WriteWatch
from rushlight.nn.parallel.distributed import tensors_in
from rushlight.utils._pytree import tree_map_only


class _BeforeInputs(Function):
    """Its backward step follows those of the module, since it was recorded before them."""

    @staticmethod
    def forward(ctx: Any, unit: Unit, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.unit = unit
        ctx.set_materialize_grads(False)
        return inputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.unit.after_backward()
        return None, *gradients


def _cast(values: Any, dtype: rushlight.dtype | None) -> Any:
    if dtype is None:
        return values
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)


class Unit:
    def __init__(
        self,
        members: list[Member],
        mesh: DeviceMesh,
        policy: MixedPrecisionPolicy,
        reshard_after_forward: bool | None,
    ) -> None:
        self.members, self.mesh, self.policy = members, mesh, policy
        self.reshard_after_forward = reshard_after_forward
        self.is_outermost = self.syncs_gradients = self.joins_replicas = True
        self.unshards_in_backward = self.reshards_after_backward = True
        self.divisor: float = mesh.size()
        # Whose forward pass began after this one's last time, and whose ended before it.
        self.successor: Unit | None = None
        self.predecessor: Unit | None = None
        # What the user would have prefetched instead.
        self.forward_prefetch: Sequence[Unit] | None = None
        self.backward_prefetch: Sequence[Unit] | None = None
        # Whether the storage is filled, the modules show it, and a backward pass is using it.
        self._is_filled = self._is_shown = self._is_in_backward = False
        self._gathering: tuple[Callable[[], None], WriteWatch] | None = None

    def prefetch(self, refresh: bool = True) -> None:
        """Unless `refresh`, parameters that are still in memory are used as they are."""
        if not (self._is_shown or self._gathering) and (refresh or not self._is_filled):
            with rushlight.no_grad():
                wait = start_gathering(
                    self.members, self.policy.param_dtype, self.mesh.get_group(-1)
                )
            self._gathering = wait, WriteWatch([each.local() for each in self.members])

    def _finish_gathering(self) -> WriteWatch | None:
        if self._gathering is None:
            return None
        wait, watch = self._gathering
        wait()
        self._gathering = None
        return watch

    def drop_prefetch(self) -> None:
        if self._finish_gathering() and not self._is_filled:
            self._free()

    def _free(self) -> None:
        for member in self.members:
            member.memory.untyped_storage().resize_(0)
        self._is_filled = False

    def unshard(self, refresh: bool = True) -> None:
        watch = self._finish_gathering()
        # The shards may have changed since they were prefetched.
        if not (watch and watch.is_intact([each.local() for each in self.members])):
            self.prefetch(refresh or watch is not None)
            self._finish_gathering()
        for member in self.members:
            if not self._is_shown:
                member.whole.requires_grad_(member.sharded.requires_grad)
            member.show(member.whole)
        self._is_filled = self._is_shown = True

    def reshard(self, free: bool = True) -> None:
        self.drop_prefetch()
        for member in self.members if self._is_shown else ():
            member.show(member.sharded)
        self._is_shown = False
        if free and self._is_filled:
            self._free()

    def before_forward(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if _is_backward_running():  # An activation checkpoint runs the module again.
            self.unshard()
        else:
            if self._is_in_backward:
                self._abandon_backward()
            lookahead.begin_forward(self)
            self.unshard()
            lookahead.prefetch(self.forward_prefetch, self.successor, refresh=True)
        if self.mesh.device_type != "cpu":
            device = self.mesh.device_type
            args, kwargs = tree_map_only(Tensor, lambda x: x.to(device), (args, kwargs))
        if self.policy.cast_forward_inputs:
            args, kwargs = _cast((args, kwargs), self.policy.param_dtype)
        if self._is_in_backward or not rushlight.is_grad_enabled():
            return args, kwargs
        inputs = {id(x): x for x in tensors_in((args, kwargs)) if x.requires_grad}
        if not inputs:
            return args, kwargs
        marked = dict(zip(inputs, _BeforeInputs.apply(self, *inputs.values())))
        return tree_map_only(Tensor, lambda x: marked.get(id(x), x), (args, kwargs))

    def after_forward(self, output: Any) -> Any:
        output = _cast(output, self.policy.output_dtype)
        if self._is_in_backward:  # An activation checkpoint has run the module again.
            return output
        tracked = [x for x in tensors_in(output) if x.grad_fn is not None]
        for tensor in tracked:
            tensor.register_hook(self.before_backward)
            # Changing a view in place gives it a new history, which leads straight to its base.
            if tensor._base is not None and tensor._base.grad_fn is not None:
                tensor._base.register_hook(self.before_backward)
        # The backward pass starts with the outermost module, which so keeps its parameters.
        frees = (
            not self.is_outermost
            if self.reshard_after_forward is None
            else self.reshard_after_forward
        )
        self.reshard(free=frees or not tracked)
        lookahead.end_forward(self, bool(tracked))
        return output

    def before_backward(self, gradient: Tensor) -> None:
        if not self._is_in_backward:
            if self.unshards_in_backward:
                self.unshard(refresh=False)
            self._is_in_backward = True
            _C.queue_callback(self._end_pass)
            guess = self.predecessor
            guess = guess if guess and guess.unshards_in_backward else None
            lookahead.prefetch(self.backward_prefetch, guess, refresh=False)

    def after_backward(self) -> None:
        if not self._is_in_backward:
            return
        self._is_in_backward = False
        if self.reshards_after_backward:
            self.reshard()
        with rushlight.no_grad():
            for member in self.members:
                member.take_gradient(self.policy.reduce_dtype)
            trained = [each for each in self.members if each.sharded.requires_grad]
            if self.syncs_gradients and trained:
                options = self.policy.reduce_dtype, self.divisor, self.joins_replicas
                lookahead.reduce(partial(start_reducing, trained, self.mesh, *options))

    def _end_pass(self) -> None:
        self.after_backward()
        lookahead.finish_reduction()
        lookahead.drop_prefetched()

    def _abandon_backward(self) -> None:
        """The last backward pass raised."""
        self._is_in_backward = False
        self.reshard()
        for member in self.members:
            member.whole.grad = None


def _is_backward_running() -> bool:
    try:
        _C.current_backward_pass()
    except RuntimeError:
        return False
    return True
