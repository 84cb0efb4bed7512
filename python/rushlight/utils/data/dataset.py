"""Data sets, and ways to join and split them."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import rushlight
from rushlight import Generator, Tensor
from rushlight.random import default_generator

T_co = TypeVar("T_co", covariant=True)


def _items(dataset: Any, indices: Any) -> Any:
    """The items at `indices`, in one call if the data set offers that."""
    if callable(together := getattr(dataset, "__getitems__", None)):
        return together(indices)
    return [dataset[index] for index in indices]


class Dataset(Generic[T_co]):
    """Gives an item for each key. `__getitems__`, if a subclass has it, gives a batch's items."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of items. Each worker reads its own copy: see `get_worker_info`."""

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """An item is one row of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(rows := [tensor.size(0) for tensor in tensors])) > 1:
            raise AssertionError(f"Size mismatch: the tensors have {rows} rows")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """An item is a tuple, or given keywords a dict, with one item of each data set."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes data sets either by position or by keyword")
        self.datasets: Any = args or kwargs
        if len(set(lengths := [len(part) for part in self._parts()])) > 1:
            raise ValueError(f"Size mismatch: the data sets have {lengths} items")

    def _parts(self) -> list[Any]:
        return list(self.datasets.values() if isinstance(self.datasets, dict) else self.datasets)

    def _joined(self, values: Iterable[Any]) -> Any:
        is_named = isinstance(self.datasets, dict)
        return dict(zip(self.datasets, values)) if is_named else tuple(values)

    def __getitem__(self, index: Any) -> Any:
        return self._joined([part[index] for part in self._parts()])

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        columns = [_items(part, indices) for part in self._parts()]
        for column in columns:
            if len(column) != len(indices):
                raise ValueError(f"a data set gave {len(column)} items for {len(indices)} indices")
        return [self._joined(row) for row in zip(*columns)]

    def __len__(self) -> int:
        return len(self._parts()[0])


class ConcatDataset(Dataset[T_co]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(part, IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset needs one or more data sets that take an index")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> T_co:
        position = idx + len(self) if idx < 0 else idx
        if position < 0:
            raise ValueError(f"index {idx} is before the first of {len(self)} items")
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for part in self.datasets:
            if not isinstance(part, IterableDataset):
                raise AssertionError(f"cannot chain a {type(part).__name__}: no IterableDataset")
            yield part

    def __iter__(self) -> Iterator[Any]:
        yield from chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[T_co]):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> T_co:
        keys = [self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]
        return self.dataset[keys]

    def __getitems__(self, indices: Sequence[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # It must see each item.
            return [self[index] for index in indices]
        return _items(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def _counts(shares: Sequence[float], total: int) -> list[int]:
    """Rounds down, and deals out what is left from the first part on."""
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"fractions must be between 0 and 1, but are {list(shares)}")
    floors = [math.floor(total * share) for share in shares]
    rounds, extra = divmod(total - sum(floors), len(floors))
    counts = [floor + rounds + (place < extra) for place, floor in enumerate(floors)]
    if 0 in counts:
        warnings.warn(f"part {counts.index(0)} of the split is empty", stacklevel=3)
    return counts


def random_split(
    dataset: Any, lengths: Sequence[Any], generator: Generator | None = default_generator
) -> list[Subset[Any]]:
    """Disjoint subsets. `lengths` are counts, or fractions that sum to 1."""
    if 1 - 1e-9 <= sum(lengths) <= 1:
        lengths = _counts(lengths, len(dataset))
    if sum(lengths) != len(dataset):
        raise ValueError(f"the lengths sum to {sum(lengths)}, but there are {len(dataset)} items")
    order = rushlight.randperm(len(dataset), generator=generator, device="cpu").tolist()
    bounds = [0, *accumulate(lengths)]
    return [Subset(dataset, order[start:stop]) for start, stop in zip(bounds, bounds[1:])]
