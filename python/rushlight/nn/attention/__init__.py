"""Attention has one implementation, so a choice among PyTorch's is checked and changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum


class SDPBackend(Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: list[SDPBackend] | SDPBackend, set_priority: bool = False
) -> Iterator[None]:
    if not isinstance(backends, (list, SDPBackend)):
        raise AssertionError(f"sdpa_kernel takes an SDPBackend or a list, but got {backends!r}")
    yield
