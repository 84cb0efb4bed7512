"""`DistributedDataParallel` as hooks of the module itself."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rushlight import nn


def replicate(
    module: nn.Module, ignored_modules: Iterable[nn.Module] | None = None, **kwargs: Any
) -> nn.Module:
    """Takes the arguments of DistributedDataParallel. The ranks meet at the first forward pass."""
    if (device := kwargs.pop("device_id", None)) is not None and str(device) != "cpu":
        kwargs["device_ids"] = [device]
    inside = {part for each in ignored_modules or () for part in each.modules()}
    made: list[nn.parallel.DistributedDataParallel] = []

    def replica() -> nn.parallel.DistributedDataParallel:
        if not made:
            named = [*module.named_parameters(), *module.named_buffers()]
            module._ddp_params_and_buffers_to_ignore = [
                *getattr(module, "_ddp_params_and_buffers_to_ignore", ()),
                *(n for n, _ in named if module.get_submodule(n.rpartition(".")[0]) in inside),
            ]
            made.append(nn.parallel.DistributedDataParallel(module, **kwargs))
        return made[0]

    def set_requires_gradient_sync(requires_gradient_sync: bool) -> None:
        replica().require_backward_grad_sync = requires_gradient_sync

    module.register_forward_pre_hook(
        lambda _, args, keywords: replica()._before_forward(args, keywords), with_kwargs=True
    )
    module.register_forward_hook(lambda _, args, output: replica()._after_forward(output))
    module.set_requires_gradient_sync = set_requires_gradient_sync
    module.register_comm_hook = lambda state, hook: replica().register_comm_hook(state, hook)
    return module
