"""Making DTensors: from whole tensors, from a module's tensors, and from nothing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight import distributed as dist
from rushlight.distributed.device_mesh import DeviceMesh, current_mesh
from rushlight.distributed.tensor._dtensor import DTensor, on_device_of
from rushlight.distributed.tensor._random import shared_randomness
from rushlight.distributed.tensor._utils import (
    checked,
    compute_local_shape_and_global_offset,
    moved,
)
from rushlight.distributed.tensor.placement_types import Placement


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> DTensor:
    """Takes the values of that rank along each dimension of the mesh; with None, each its own."""
    mesh = current_mesh(device_mesh)
    placed = checked(placements, mesh, tensor.ndim)
    if not tensor.is_leaf:
        raise RuntimeError("distribute_tensor takes a leaf; use DTensor.from_local for a result")
    if isinstance(tensor, DTensor):
        if (tensor.device_mesh, tensor.placements) != (mesh, placed):
            raise ValueError("the tensor is distributed differently already; use redistribute")
        return tensor
    whole = on_device_of(mesh, tensor.detach())
    if src_data_rank is not None and not whole.is_meta:
        whole = whole.clone(memory_format=rushlight.contiguous_format)
        for group in mesh.get_all_groups():
            dist.broadcast(whole, group=group, group_src=src_data_rank)
    local = moved(whole, whole.shape, mesh, checked(None, mesh, 0), placed)
    return DTensor(local, mesh, placed, whole.shape).requires_grad_(tensor.requires_grad)


def distribute_module(
    module: nn.Module,
    device_mesh: DeviceMesh | None = None,
    partition_fn: Callable[[str, nn.Module, DeviceMesh], None] | None = None,
    input_fn: Callable[..., Any] | None = None,
    output_fn: Callable[..., Any] | None = None,
) -> nn.Module:
    """Replicates the parameters and buffers that `partition_fn` leaves as plain tensors."""
    mesh = current_mesh(device_mesh)
    for function in filter(None, (input_fn, output_fn)):
        if len(inspect.signature(function).parameters) != 3:
            raise ValueError("input_fn and output_fn take the module, the values and the mesh")
    replicas: dict[Tensor, Any] = {}  # So that tied parameters stay tied.
    for name, part in module.named_modules():
        if partition_fn is not None:
            partition_fn(name, part, mesh)
        for registry in part._parameters, part._buffers:
            for key, tensor in registry.items():
                if tensor is None or isinstance(tensor, DTensor):
                    continue
                if tensor not in replicas:
                    replicas[tensor] = distribute_tensor(tensor, mesh)
                    if registry is part._parameters:
                        replicas[tensor] = nn.Parameter(replicas[tensor], tensor.requires_grad)
                registry[key] = replicas[tensor]
    if input_fn is not None:
        module.register_forward_pre_hook(lambda own, inputs: input_fn(own, inputs, mesh))
    if output_fn is not None:
        module.register_forward_hook(lambda own, _, outputs: output_fn(own, outputs, mesh))
    return module


def _factory(name: str) -> Callable[..., DTensor]:
    def make(
        *size: Any,
        requires_grad: bool = False,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        **options: Any,
    ) -> DTensor:
        mesh, function = current_mesh(device_mesh), getattr(rushlight, name)
        shape = size[0] if len(size) == 1 and not isinstance(size[0], int) else size
        placed, whole = checked(placements, mesh, len(shape)), checked(None, mesh, 0)
        if name.startswith("rand"):
            with shared_randomness(mesh, options.values()):
                local = function(shape, device=mesh.device_type, **options)
            local = moved(local, shape, mesh, whole, placed)
        else:
            own = compute_local_shape_and_global_offset(shape, mesh, placed)[0]
            local = function(own, device=mesh.device_type, **options)
        return DTensor(local, mesh, placed, shape).requires_grad_(requires_grad)

    make.__name__ = make.__qualname__ = name
    return make


empty, ones, rand, randn, zeros = map(_factory, ["empty", "ones", "rand", "randn", "zeros"])


def full(size: Sequence[int], fill_value: Any, **options: Any) -> DTensor:
    return _factory("full")(size, fill_value=fill_value, **options)
