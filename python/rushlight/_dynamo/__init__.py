"""The private names under which libraries give hints to `torch.compile`."""

from __future__ import annotations

from types import SimpleNamespace

from rushlight._lazy import lazy_attributes
from rushlight.compiler import allow_in_graph as allow_in_graph
from rushlight.compiler import assume_constant_result as assume_constant_result
from rushlight.compiler import disable as disable
from rushlight.compiler import is_compiling as is_compiling
from rushlight.compiler import reset as reset

config = SimpleNamespace(cache_size_limit=8, capture_scalar_outputs=False, suppress_errors=False)
__getattr__, __dir__ = lazy_attributes(
    __name__, "eval_frame utils", {"eval_frame": "OptimizedModule"}
)


def mark_static_address(t: object, guard: bool = False) -> None:
    """Eager code needs no promise about addresses."""


def mark_dynamic(t: object, index: object, **bounds: object) -> None:
    """Eager code takes any size."""
