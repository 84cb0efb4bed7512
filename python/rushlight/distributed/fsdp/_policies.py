"""The options of `fully_shard`."""

from __future__ import annotations

from dataclasses import dataclass

import rushlight


@dataclass(frozen=True)
class MixedPrecisionPolicy:
    """The shards and the optimiser keep their dtype. `reduce_dtype` follows `param_dtype`."""

    param_dtype: rushlight.dtype | None = None
    reduce_dtype: rushlight.dtype | None = None
    output_dtype: rushlight.dtype | None = None
    cast_forward_inputs: bool = True


@dataclass
class OffloadPolicy:
    """Everything stays on its device."""


@dataclass
class CPUOffloadPolicy(OffloadPolicy):
    """Shards, their gradients and so the optimiser are on the CPU."""

    pin_memory: bool = True

    def _move(self, shard: rushlight.Tensor) -> rushlight.Tensor:
        return shard.cpu().pin_memory() if self.pin_memory and shard.is_cuda else shard.cpu()
