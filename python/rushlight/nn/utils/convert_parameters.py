"""Parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import rushlight
from rushlight import Tensor


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    listed = list(parameters)
    if len(devices := {str(parameter.device) for parameter in listed}) > 1:
        raise TypeError(f"the parameters must be on one device, but are on {sorted(devices)}")
    return listed


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return rushlight.cat([parameter.reshape(-1) for parameter in _on_one_device(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes the parameters views of successive parts of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters takes a Tensor, but got {type(vec).__name__}")
    targets = _on_one_device(parameters)
    sizes = [target.numel() for target in targets]
    for target, part in zip(targets, vec.detach()[: sum(sizes)].split(sizes)):
        target.data = part.view(target.shape)
