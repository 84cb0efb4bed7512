"""Initial values for weights. Each function draws from the generator exactly as PyTorch's does."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Generator, Tensor, no_grad
from rushlight._aten import aten

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75, "linear": 1, "sigmoid": 1}
_GAINS |= {f"conv{kind}{rank}d": 1 for kind in ("", "_transpose") for rank in (1, 2, 3)}

# Below this share of a normal's mass, too few normal draws land within the bounds.
_LEAST_MASS_FOR_NORMAL_PROPOSALS = 0.3


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance of a signal through `nonlinearity`."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"calculate_gain: no gain is known for {nonlinearity!r}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, (int, float)):
        raise ValueError(f"calculate_gain: the slope must be a number, but is {param!r}")
    return math.sqrt(2.0 / (1 + slope**2))


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    with no_grad():
        return tensor.fill_(1)


def zeros_(tensor: Tensor) -> Tensor:
    with no_grad():
        return tensor.zero_()


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values within [a, b], by rejection."""
    if tensor.is_meta:
        return tensor
    if not a <= b:
        raise RuntimeError(f"trunc_normal_: the bounds must be in order, but are [{a}, {b}]")
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(f"trunc_normal_: the mean {mean} lies far outside [{a}, {b}]", stacklevel=2)

    def from_normal() -> tuple[Tensor, Tensor]:
        draws = rushlight.empty_like(tensor).normal_(mean, std, generator=generator)
        return draws, (draws < low) | (draws > high)

    def from_uniform() -> tuple[Tensor, Tensor]:
        draws = rushlight.empty_like(tensor).uniform_(a, b, generator=generator)
        log_height = ((draws - mean) / std).pow(2) * -0.5 - highest
        luck = rushlight.empty_like(tensor).uniform_(generator=generator)
        return draws, luck.log() > log_height

    low, high = rushlight.tensor([a, b], dtype=tensor.dtype, device="cpu").tolist()
    highest = -0.5 * ((min(max(mean, a), b) - mean) / std) ** 2
    width = std * math.sqrt(2)
    mass = (math.erf((b - mean) / width) - math.erf((a - mean) / width)) / 2
    propose = from_normal if mass > _LEAST_MASS_FOR_NORMAL_PROPOSALS else from_uniform
    with no_grad():
        values, rejected = propose()
        while rejected.any():
            fresh, rejected_again = propose()
            values = rushlight.where(rejected, fresh, values)
            rejected = rejected & rejected_again
        return tensor.copy_(values)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"eye_ takes a matrix, but got shape {list(tensor.shape)}")
    with no_grad():
        tensor.zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Convolution weights that pass each group's channels through unchanged."""
    if not 3 <= tensor.ndim <= 5 or tensor.shape[0] % groups:
        raise ValueError(
            f"dirac_ takes 3 to 5 dimensions, the first a multiple of groups={groups}, "
            f"but got shape {list(tensor.shape)}"
        )
    with no_grad():
        centres = tensor.zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
        for group in centres.chunk(groups):
            group.diagonal().fill_(1)
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"a tensor of shape {list(tensor.shape)} has no fan in and fan out")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but is {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2.0 / sum(_calculate_fan_in_and_fan_out(tensor)))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


# Libraries replace the public functions above for a while, so those below do not call them.
def _spread_uniformly(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3.0) * std
    with no_grad():
        return tensor.uniform_(-bound, bound, generator=generator)


def _spread_normally(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    with no_grad():
        return tensor.normal_(0.0, std, generator=generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _spread_uniformly(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _spread_normally(tensor, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _spread_uniformly(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _spread_normally(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, times `gain`."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_ takes 2 or more dimensions, but got {list(tensor.shape)}")
    if tensor.numel() == 0 or tensor.is_meta:
        return tensor
    noise = _spread_normally(tensor.new_empty(tensor.flatten(1).shape), 1.0, generator)
    is_wide = noise.shape[0] < noise.shape[1]
    q, r = aten.linalg_qr(noise.T if is_wide else noise)
    q = q * r.diagonal().sign()  # Without this the result is not uniform over rotations.
    with no_grad():
        return tensor.copy_((q.T if is_wide else q).reshape(tensor.shape) * gain)


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal values, with the share `sparsity` of each column set to zero."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_ takes a matrix, but got shape {list(tensor.shape)}")
    height, width = tensor.shape
    zeros = math.ceil(sparsity * height)
    _spread_normally(tensor, std, generator)
    with no_grad():
        for column in range(width):
            tensor[rushlight.randperm(height)[:zeros], column] = 0
    return tensor


def _without_underscore(fill: Any) -> Callable[..., Tensor]:
    def deprecated(*args: Any, **kwargs: Any) -> Tensor:
        message = f"this name is deprecated; call nn.init.{fill.__name__}"
        warnings.warn(message, FutureWarning, stacklevel=2)
        return fill(*args, **kwargs)

    return deprecated


uniform, normal, constant = map(_without_underscore, (uniform_, normal_, constant_))
eye, dirac, orthogonal, sparse = map(_without_underscore, (eye_, dirac_, orthogonal_, sparse_))
xavier_uniform, xavier_normal = map(_without_underscore, (xavier_uniform_, xavier_normal_))
kaiming_uniform, kaiming_normal = map(_without_underscore, (kaiming_uniform_, kaiming_normal_))
