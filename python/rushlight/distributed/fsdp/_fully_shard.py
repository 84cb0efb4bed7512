"""`fully_shard`, and the methods that it adds to a module."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import rushlight
from rushlight import distributed as dist
from rushlight import nn
from rushlight._unsupported import refuse, unsupported
from rushlight.distributed.fsdp._policies import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    OffloadPolicy,
)

if TYPE_CHECKING:
    from rushlight.distributed.device_mesh import DeviceMesh
    from rushlight.distributed.fsdp._member import Member
    from rushlight.distributed.fsdp._unit import Unit
    from rushlight.distributed.tensor import Shard


class UnshardHandle:
    def __init__(self, unit: Unit) -> None:
        self._unit: Unit | None = unit

    def wait(self) -> None:
        unit, self._unit = self._unit, None
        if unit is not None:
            unit.unshard()


def _units_of(modules: Sequence[Any]) -> list[Unit]:
    if not all(isinstance(each, FSDPModule) for each in modules):
        raise ValueError("only modules that fully_shard was applied to can be prefetched")
    return [each._fsdp_unit for each in modules]


class FSDPModule:
    """`fully_shard` makes this a base of the module's class."""

    _fsdp_unit: Any  # A Unit. transformers evaluates the annotations of every base class.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Slicing a container calls its class, and must give a plain one."""
        return cls.__bases__[1](*args, **kwargs)

    def _units(self: Any, recurse: bool) -> Iterator[Unit]:
        modules = self.modules() if recurse else [self]
        return (each._fsdp_unit for each in modules if isinstance(each, FSDPModule))

    def unshard(self, async_op: bool = False) -> UnshardHandle | None:
        """Gives this module, but not those sharded inside it, its whole parameters."""
        if async_op:
            self._fsdp_unit.prefetch()
            return UnshardHandle(self._fsdp_unit)
        self._fsdp_unit.unshard()
        return None

    def reshard(self) -> None:
        self._fsdp_unit.reshard()

    def set_requires_gradient_sync(
        self, requires_gradient_sync: bool, *, recurse: bool = True
    ) -> None:
        """While it is off, each rank adds up whole gradients of its own."""
        for unit in self._units(recurse):
            unit.syncs_gradients = requires_gradient_sync

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        for unit in self._units(recurse):
            unit.reshard_after_forward = reshard_after_forward

    def set_requires_all_reduce(self, requires_all_reduce: bool, *, recurse: bool = True) -> None:
        """While it is off, the replicas of a mesh of two dimensions keep their sums apart."""
        for unit in self._units(recurse):
            unit.joins_replicas = requires_all_reduce

    def set_reshard_after_backward(
        self, reshard_after_backward: bool, *, recurse: bool = True
    ) -> None:
        """Turn it on again for the last pass before the optimiser's step."""
        for unit in self._units(recurse):
            unit.reshards_after_backward = reshard_after_backward

    def set_unshard_in_backward(self, unshard_in_backward: bool) -> None:
        self._fsdp_unit.unshards_in_backward = unshard_in_backward

    def set_is_last_backward(self, is_last_backward: bool) -> None:
        """Either way, a backward pass ends with its reductions done."""

    def set_modules_to_forward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """These replace the module that ran next in the last pass."""
        self._fsdp_unit.forward_prefetch = _units_of(modules) or None

    def set_modules_to_backward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """These replace the module whose forward pass ended before this one's."""
        self._fsdp_unit.backward_prefetch = _units_of(modules) or None

    def set_gradient_divide_factor(self, factor: float) -> None:
        self._fsdp_unit.divisor = factor

    set_reduce_scatter_divide_factor = set_gradient_divide_factor

    def set_force_sum_reduction_for_comms(self, enable: bool) -> None:
        """Either way, gradients are divided on each rank and then summed."""

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise AssertionError("a sharded module cannot be deep-copied; use its state dict")


for _name in "all_reduce_hook custom_all_gather custom_reduce_scatter post_optim_event".split():
    setattr(FSDPModule, f"set_{_name}", unsupported(f"distributed.fsdp.FSDPModule.set_{_name}"))


@functools.cache
def _sharded_class(kind: type) -> type:
    return type(f"FSDP{kind.__name__}", (FSDPModule, kind), {"__module__": kind.__module__})


def _own_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Those that no earlier call has taken."""
    yield module
    for child in module.children():
        if isinstance(child, FSDPModule):
            child._fsdp_unit.is_outermost = False
        else:
            yield from _own_modules(child)


def _default_mesh() -> DeviceMesh:
    if not dist.is_initialized():
        dist.init_process_group()
    kind = "cuda" if rushlight.cuda.is_available() else "cpu"
    return dist.init_device_mesh(kind, (dist.get_world_size(),))


def fully_shard(
    module: Any,
    *,
    mesh: DeviceMesh | None = None,
    reshard_after_forward: bool | int | None = None,
    shard_placement_fn: Callable[[nn.Parameter], Shard | None] | None = None,
    mp_policy: MixedPrecisionPolicy | None = None,
    offload_policy: OffloadPolicy | None = None,
    ignored_params: Collection[nn.Parameter] | None = None,
) -> Any:
    """Shards the parameters that no earlier call has taken, so apply it from the inside out.

    Each rank keeps its part of its own values. The first of two mesh dimensions replicates. A
    parameter may be a DTensor over another slice of the same mesh.
    """
    from rushlight.distributed.fsdp._unit import Unit

    roots = module if isinstance(module, list) else [module]
    for root in roots:
        if type(root).forward is nn.Module.forward:
            raise ValueError(
                f"fully_shard needs a module with a forward, not {type(root).__name__}"
            )
        if isinstance(root, FSDPModule):
            raise AssertionError("fully_shard has been applied to this module already")
    mesh = mesh or _default_mesh()
    if not isinstance(reshard_after_forward, bool | None):
        if reshard_after_forward not in (1, mesh.shape[-1]):
            refuse("resharding among only some of the ranks after the forward pass")
        reshard_after_forward = reshard_after_forward != 1
    if mesh.ndim > 2:
        raise ValueError(f"fully_shard takes a mesh of one or two dimensions, not {mesh}")

    offload = offload_policy._move if isinstance(offload_policy, CPUOffloadPolicy) else None

    # Each of several modules gathers its own parameters, unless they are tied together.
    parameters = [each for root in roots for each in root.parameters()]
    for tied in [roots] if len(set(parameters)) < len(parameters) else [[root] for root in roots]:
        modules = [*dict.fromkeys(each for root in tied for each in _own_modules(root))]
        members = _shard(modules, mesh, shard_placement_fn, set(ignored_params or ()), offload)
        unit = Unit(members, mesh, mp_policy or MixedPrecisionPolicy(), reshard_after_forward)
        for root in tied:
            _attach(unit, root)
    return module


def _shard(
    modules: list[nn.Module],
    mesh: DeviceMesh,
    shard_placement_fn: Callable[[nn.Parameter], Shard | None] | None,
    ignored: set[nn.Parameter],
    offload: Callable[[rushlight.Tensor], rushlight.Tensor] | None,
) -> list[Member]:
    from rushlight.distributed.fsdp._member import Member
    from rushlight.distributed.tensor import Shard

    homes: dict[nn.Parameter, list[tuple[nn.Module, str]]] = {}
    for part in modules:
        for name, parameter in part._parameters.items():
            if parameter is not None and parameter not in ignored:
                homes.setdefault(parameter, []).append((part, name))
    members = []
    for parameter, places in homes.items():
        if getattr(parameter, "_was_sharded", False):
            raise ValueError(f"{places[0][1]} is tied to a parameter of another fully_shard call")
        if parameter.ndim == 0:
            raise ValueError(f"fully_shard cannot shard {places[0][1]}, which has no dimensions")
        shard = shard_placement_fn and shard_placement_fn(parameter) or Shard(0)
        members.append(Member(places, parameter, mesh, shard, offload))

    for parameter, member in zip(homes, members):
        parameter._was_sharded = True
        member.show(member.sharded)
    for part in modules:
        for name, buffer in part._buffers.items():
            if buffer is not None and not buffer.is_meta:
                part._buffers[name] = buffer.to(mesh.device_type)
    return members


def _attach(unit: Unit, module: Any) -> None:
    module._fsdp_unit, module.__class__ = unit, _sharded_class(module.__class__)
    module.register_forward_pre_hook(
        lambda _, args, kwargs: unit.before_forward(args, kwargs), prepend=True, with_kwargs=True
    )
    module.register_forward_hook(lambda _, args, out: unit.after_forward(out), always_call=True)
    module.register_state_dict_pre_hook(lambda *_: unit.reshard())
    module.register_load_state_dict_pre_hook(lambda *_: unit.reshard())


def register_fsdp_forward_method(module: nn.Module, method_name: str) -> None:
    """Gives another method the whole parameters, as `forward` has. Ignores an unsharded module."""
    if not isinstance(module, FSDPModule):
        return
    if not hasattr(module, method_name):
        raise ValueError(f"{type(module).__name__} has no method {method_name}")
    method, unit = getattr(module, method_name), module._fsdp_unit

    @functools.wraps(method)
    def with_parameters(*args: Any, **kwargs: Any) -> Any:
        output = None
        args, kwargs = unit.before_forward(args, kwargs)
        try:
            output = method(*args, **kwargs)
        finally:
            output = unit.after_forward(output)
        return output

    setattr(module, method_name, with_parameters)
