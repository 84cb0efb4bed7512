"""What a file of cases uses. Each `cases_*.py` in this folder is found by its name.

@case("norm.rms")
def rms(make: Inputs) -> Work:
    x = make.normal(make.size(cpu=256, gpu=16384), 4096)
    return Work(eager_rms, serving.rms_norm, (x,), traffic=2 * x.nbytes)
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Work:
    """The same maths twice. Each side is called with its own copy of `arguments`.

    Both return a tensor or a sequence of them; one that works in place returns what it wrote. The
    first results are compared: the largest difference may be `tolerance` times the largest element.
    """

    eager: Callable[..., Any]
    ours: Callable[..., Any]
    arguments: tuple[Any, ...]
    traffic: int = 0  # The bytes that must be read and written, where that is the limit.
    tolerance: float = 2e-2
    # Where ties let right answers differ: turns each side's first result, untimed, into what all
    # right answers share.
    essence: Callable[[torch.Tensor], torch.Tensor] | None = None


class Inputs:
    """Makes seeded PyTorch tensors on the device. Floats are bfloat16 unless told otherwise."""

    def __init__(self, device: str) -> None:
        self.device = device
        torch.manual_seed(0)

    def size(self, *, cpu: int, gpu: int) -> int:
        return cpu if self.device == "cpu" else gpu

    def normal(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def integers(
        self, low: int, high: int, *shape: int, dtype: torch.dtype = torch.int32
    ) -> torch.Tensor:
        return torch.randint(low, high, shape, device=self.device, dtype=dtype)

    def shuffled(self, count: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.randperm(count, device=self.device).to(dtype)

    def tensor(self, values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.tensor(values, device=self.device, dtype=dtype)


Case = Callable[[Inputs], Work]
CASES: dict[str, Case] = {}


def case(name: str) -> Callable[[Case], Case]:
    """Lists a case as `family.variant`."""

    def register(function: Case) -> Case:
        CASES[name] = function
        return function

    return register
