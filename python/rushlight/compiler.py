"""`torch.compile` runs its function eagerly, so every hint to it is already satisfied."""

from __future__ import annotations

from typing import Any


def _unchanged(target: Any) -> Any:
    return target


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    **others: Any,
) -> Any:
    """Returns `model` itself or, without one, a decorator that does."""
    return _unchanged if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    return _unchanged if fn is None else fn


def allow_in_graph(fn: Any) -> Any:
    return fn


def assume_constant_result(fn: Any) -> Any:
    return fn


def is_compiling() -> bool:
    return False


is_dynamo_compiling = is_exporting = is_compiling


def reset() -> None:
    """There are no compiled graphs to forget."""


def cudagraph_mark_step_begin() -> None:
    """There are no captured graphs to tell."""
