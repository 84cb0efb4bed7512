"""Tensor parallelism: each rank of a mesh holds, and multiplies by, a part of a weight."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatch

from rushlight import nn
from rushlight.distributed.device_mesh import DeviceMesh, current_mesh
from rushlight.distributed.tensor._dispatch import switched_on
from rushlight.distributed.tensor.parallel.style import *  # noqa: F403
from rushlight.distributed.tensor.parallel.style import ParallelStyle


def loss_parallel() -> AbstractContextManager[None]:
    """In here, `cross_entropy` takes logits that are sharded by class, and plain targets."""
    return switched_on("shards_loss")


def parallelize_module(
    module: nn.Module,
    device_mesh: DeviceMesh | None = None,
    parallelize_plan: ParallelStyle | Mapping[str, ParallelStyle] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> nn.Module:
    """The plan is a style, or one for each path of a submodule; a part of a path may be a glob."""
    mesh = current_mesh(device_mesh)
    if mesh.ndim != 1:
        raise ValueError(
            f"tensor parallelism takes a mesh of one dimension, such as mesh['tp']: {mesh}"
        )
    if isinstance(parallelize_plan, ParallelStyle):
        parallelize_plan.src_data_rank = src_data_rank
        return parallelize_plan._apply(module, mesh)
    if not isinstance(parallelize_plan, Mapping | None):
        raise TypeError(f"expected a ParallelStyle or a dict of them, not {parallelize_plan!r}")
    for path, style in (parallelize_plan or {}).items():
        found = [module]
        for pattern in path.split(".") if path else ():
            children = [pair for each in found for pair in each.named_children()]
            found = [child for name, child in children if fnmatch(name, pattern)]
        if not found:
            warnings.warn(f"the plan names {path!r}, which is no submodule", stacklevel=2)
        for each in found:
            parallelize_module(each, mesh, style, src_data_rank=src_data_rank)
    return module
