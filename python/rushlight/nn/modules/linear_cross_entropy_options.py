"""Settings by which PyTorch trades speed for memory. They are accepted, and change nothing."""

from __future__ import annotations

from typing import NamedTuple

import rushlight

__all__ = ["LinearCrossEntropyOptions"]


class LinearCrossEntropyOptions(NamedTuple):
    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: rushlight.dtype | None = None
