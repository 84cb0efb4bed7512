"""Forward-mode differentiation: tensors that carry a tangent through the ops applied to them."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def _innermost(level: int | None) -> int:
    return _C.visible_dual_levels() - 1 if level is None else level


def enter_dual_level() -> int:
    return _C.enter_dual_level()


def exit_dual_level(*, level: int | None = None) -> None:
    """Frees the tangents of the innermost level, which is the only one that can be left."""
    if _innermost(level) != _innermost(None):
        raise RuntimeError(f"dual level {level} is not the innermost one")
    _C.exit_dual_level()


class dual_level(ContextDecorator):
    """Tangents exist only inside this block."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A copy of `tensor` that carries `tangent`."""
    return _C.make_dual(tensor, tangent, _innermost(level))


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    level = _innermost(level)
    if level < 0:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(_C.primal_of(tensor, level), _C.tangent_of(tensor, level))
