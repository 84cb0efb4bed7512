"""The older name of `torch.func.functional_call`."""

from __future__ import annotations

from typing import Any

from rushlight import Tensor, func
from rushlight.nn.modules.module import Module


def functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    options = {"tie_weights": tie_weights, "strict": strict}
    return func.functional_call(module, parameters_and_buffers, args, kwargs, **options)
