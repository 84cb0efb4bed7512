"""The default generators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight import _C, _plugins
from rushlight._C import Generator, Tensor
from rushlight.cuda import random as cuda_random

default_generator = _C.default_generator("cpu")


def manual_seed(seed: int) -> Generator:
    """Seeds the generator of every device, and returns the CPU's."""
    default_generator.manual_seed(int(seed))
    cuda_random.manual_seed_all(seed)
    _plugins.manual_seed_all(int(seed))
    return default_generator


def seed() -> int:
    """Seeds every device from the system's entropy, and returns the seed."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


def _generators(kind: str, devices: Iterable[Any] | None) -> list[Generator]:
    if kind == "cuda":
        return cuda_random.generators(devices)
    chosen = range(_C.device_count(kind)) if devices is None else devices
    return [_C.default_generator(_C.device(kind, x) if isinstance(x, int) else x) for x in chosen]


@contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, *, device_type: str = "cuda"
) -> Iterator[None]:
    """Restores the generators of the CPU and of `devices` (default: all of the type) on exit."""
    generators = [default_generator, *_generators(device_type, devices)] if enabled else []
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)
