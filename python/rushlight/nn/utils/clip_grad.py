"""Limits on the size of gradients."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from types import GeneratorType

import rushlight
from rushlight import Tensor, no_grad
from rushlight._aten import aten

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


@no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the elements together."""
    order = float(norm_type)
    norms = [aten.linalg_vector_norm(tensor, order) for tensor in _listed(tensors)]
    if not norms:
        return rushlight.tensor(0.0)
    device = norms[0].device
    total = aten.linalg_vector_norm(rushlight.stack([norm.to(device) for norm in norms]), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"the norm of the gradients is non-finite ({total.item()}), so they cannot be clipped"
        )
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scales the gradients by `max_norm / total_norm` if that is below 1, without reading it."""
    scale = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
    for gradient in _gradients(parameters):
        gradient.mul_(scale.to(gradient.device))


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients down to a joint norm of `max_norm`, and returns the norm they had."""
    is_generator, parameters = isinstance(parameters, GeneratorType), _listed(parameters)
    if is_generator and not parameters:
        warnings.warn("`parameters` is an empty generator, so nothing is clipped", stacklevel=3)
    before = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, before)
    return before


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-float(clip_value), float(clip_value))


def clip_grad_norm(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The old name of `clip_grad_norm_`."""
    warnings.warn("clip_grad_norm is deprecated; use clip_grad_norm_", FutureWarning, stacklevel=2)
    return clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite, foreach)
