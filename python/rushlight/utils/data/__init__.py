"""Data sets, and as much of `DataLoader` as reads one in order, in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

import rushlight
from rushlight._unsupported import refuse, unsupported

T_co = TypeVar("T_co", covariant=True)

BatchSampler = unsupported("utils.data.BatchSampler")
ConcatDataset = unsupported("utils.data.ConcatDataset")
DistributedSampler = unsupported("utils.data.DistributedSampler")
RandomSampler = unsupported("utils.data.RandomSampler")
Sampler = unsupported("utils.data.Sampler")
SequentialSampler = unsupported("utils.data.SequentialSampler")
TensorDataset = unsupported("utils.data.TensorDataset")
default_collate = unsupported("utils.data.default_collate")
get_worker_info = unsupported("utils.data.get_worker_info")


class Dataset(Generic[T_co]):
    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")


class IterableDataset(Dataset[T_co]):
    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class DataLoader(Generic[T_co]):
    """Passes each run of `batch_size` items through `collate_fn`."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        *,
        collate_fn: Callable[[list[T_co]], Any] | None = None,
        drop_last: bool = False,
        **options: Any,
    ) -> None:
        for name, value in {"shuffle": shuffle, **options}.items():
            if value not in (None, False):
                refuse(f"DataLoader with {name}={value}")
        if collate_fn is None or batch_size is None:
            refuse("DataLoader without a collate_fn and a batch_size")
        if batch_size <= 0:
            raise ValueError(f"batch_size must be positive, but is {batch_size}")
        self.dataset, self.batch_size = dataset, batch_size
        self.collate_fn, self.drop_last = collate_fn, drop_last

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        # PyTorch draws a seed for its workers even if it has none, and later draws must agree.
        rushlight.empty((), dtype=rushlight.int64, device="cpu").random_()
        if isinstance(self.dataset, IterableDataset):
            return self._batches(iter(self.dataset))
        return self._batches(map(self.dataset.__getitem__, range(len(self.dataset))))

    def _batches(self, items: Iterator[T_co]) -> Iterator[Any]:
        least = self.batch_size if self.drop_last else 1
        while len(batch := list(islice(items, self.batch_size))) >= least:
            yield self.collate_fn(batch)
