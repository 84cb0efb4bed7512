"""Orders in which to read a data set.

The random ones draw what PyTorch's do, and when they do, so a seed gives the same order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import rushlight
from rushlight import Generator

T_co = TypeVar("T_co", covariant=True)

_DRAWS_AT_ONCE = 32


def _draw_seed(generator: Generator | None = None) -> int:
    seed = rushlight.empty((), dtype=rushlight.int64, device="cpu")
    return seed.random_(generator=generator).item()


def _permutation(count: int, generator: Generator | None) -> list[int]:
    device = "cpu" if generator is None else generator.device
    return rushlight.randperm(count, generator=generator, device=device).tolist()


def _check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}")


def _check_flag(name: str, value: object, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{name} must be True or False, but is {value!r}")


class Sampler(Generic[T_co]):
    """Iterates over keys of a data set. A subclass may define `__len__` too."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Without `replacement`, no index repeats until all have been drawn."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _check_flag("replacement", replacement, TypeError)
        _check_count("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        source = self.generator or Generator().manual_seed(_draw_seed())
        size = len(self.data_source)
        run = _DRAWS_AT_ONCE if self.replacement else size
        whole, rest = divmod(self.num_samples, run)
        for turn in range(whole + 1):  # The last turn draws even if it has nothing to give.
            count = run if turn < whole else rest
            if self.replacement:
                draws = rushlight.randint(size, (count,), generator=source, device=source.device)
                yield from draws.tolist()
            elif count or self.generator is not None:
                yield from _permutation(size, source)[:count]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        yield from map(self.indices.__getitem__, _permutation(len(self.indices), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index `i` in proportion to `weights[i]`."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        _check_count("num_samples", num_samples)
        _check_flag("replacement", replacement)
        self.weights = rushlight.as_tensor(weights, dtype=rushlight.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights must have one dimension, but has {self.weights.ndim}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        count, source = self.num_samples, self.generator
        yield from self.weights.multinomial(count, self.replacement, generator=source).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Groups the keys of `sampler` into lists."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        _check_count("batch_size", batch_size)
        _check_flag("drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        keys = iter(self.sampler)
        least = self.batch_size if self.drop_last else 1
        while len(batch := list(islice(keys, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]


def _batch_count(items: int, batch_size: int, drop_last: bool) -> int:
    whole, rest = divmod(items, batch_size)
    return whole + (rest > 0 and not drop_last)
