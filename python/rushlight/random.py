"""The default generators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight import _C
from rushlight._C import Generator, Tensor
from rushlight.cuda import random as cuda_random

default_generator = _C.default_generator("cpu")


def manual_seed(seed: int) -> Generator:
    """Seeds the generator of every device, and returns the CPU's."""
    default_generator.manual_seed(int(seed))
    cuda_random.manual_seed_all(seed)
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


@contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True) -> Iterator[None]:
    """Restores the generators of the CPU and of the CUDA `devices` (default: all) on exit."""
    generators = [default_generator, *cuda_random.generators(devices)] if enabled else []
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)
