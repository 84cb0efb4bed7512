"""PyTorch's dispatch layers, of which libraries make sets at import. Nothing reads those."""

from __future__ import annotations

from enum import Enum

DispatchKey = Enum("DispatchKey", "CPU CUDA Meta Autograd AutocastCPU AutocastCUDA AutocastXPU")


def DispatchKeySet(key: DispatchKey) -> frozenset[DispatchKey]:
    return frozenset([key])
