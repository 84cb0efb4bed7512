"""The loader, and what its iterators share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, Generic, Self

import rushlight
from rushlight import Generator
from rushlight.utils.data._utils.collate import default_collate as default_collate
from rushlight.utils.data._utils.collate import default_convert as default_convert
from rushlight.utils.data._utils.fetch import EXHAUSTED, Fetcher
from rushlight.utils.data._utils.pin_memory import pin_memory
from rushlight.utils.data._utils.worker import get_worker_info as get_worker_info
from rushlight.utils.data.dataset import Dataset as Dataset
from rushlight.utils.data.dataset import IterableDataset as IterableDataset
from rushlight.utils.data.dataset import T_co
from rushlight.utils.data.sampler import BatchSampler as BatchSampler
from rushlight.utils.data.sampler import RandomSampler as RandomSampler
from rushlight.utils.data.sampler import Sampler as Sampler
from rushlight.utils.data.sampler import SequentialSampler as SequentialSampler
from rushlight.utils.data.sampler import _batch_count, _draw_seed

# Libraries annotate with these.
_collate_fn_t = Callable[[list[Any]], Any]
_worker_init_fn_t = Callable[[int], None]

_FIXED_OPTIONS = "batch_size batch_sampler sampler drop_last dataset persistent_workers".split()


class _DatasetKind:
    Map = 0
    Iterable = 1


class _InfiniteConstantSampler(Sampler[None]):
    """The keys of a data set that takes none."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


def _forbid(reason: str, **given: object) -> None:
    for name, is_given in given.items():
        if is_given:
            raise ValueError(f"DataLoader: {name} cannot be used {reason}")


class DataLoader(Generic[T_co]):
    """Iterates over batches of `dataset`, which `num_workers` processes may prepare ahead."""

    __initialized = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: _collate_fn_t | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: _worker_init_fn_t | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if min(num_workers, timeout, prefetch_factor or 0) < 0:
            raise ValueError("num_workers, timeout and prefetch_factor cannot be negative")
        if num_workers == 0:
            _forbid(
                "without workers",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
            )
        elif prefetch_factor is None:
            prefetch_factor = 2
        self.dataset, self.generator, self.worker_init_fn = dataset, generator, worker_init_fn
        self.num_workers, self.prefetch_factor, self.timeout = num_workers, prefetch_factor, timeout
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self._choose_samplers(batch_size, shuffle, sampler, batch_sampler, drop_last)
        if collate_fn is None:
            collate_fn = default_collate if self._auto_collation else default_convert
        self.collate_fn = collate_fn
        self._iterator: _BaseDataLoaderIter | None = None
        self.__initialized = True

    def _choose_samplers(
        self, size: int | None, shuffle: bool | None, sampler: Any, batches: Any, drop_last: bool
    ) -> None:
        has_sampler, has_batches = sampler is not None, batches is not None
        is_stream = isinstance(self.dataset, IterableDataset)
        if is_stream:
            reason = "with an IterableDataset"
            _forbid(reason, shuffle=shuffle, sampler=has_sampler, batch_sampler=has_batches)
        if has_sampler:
            _forbid("with a sampler", shuffle=shuffle, batch_sampler=has_batches)
        if has_batches:
            reason = "with a batch_sampler"
            _forbid(reason, batch_size=size != 1, shuffle=shuffle, drop_last=drop_last)
            size = None
        if size is None:
            _forbid("with batch_size=None", drop_last=drop_last)

        if is_stream:
            sampler = _InfiniteConstantSampler()
        elif shuffle:
            sampler = RandomSampler(self.dataset, generator=self.generator)
        elif not has_sampler:
            sampler = SequentialSampler(self.dataset)
        self._dataset_kind = _DatasetKind.Iterable if is_stream else _DatasetKind.Map
        self.batch_size, self.drop_last, self.sampler = size, drop_last, sampler
        self.batch_sampler = batches if size is None else BatchSampler(sampler, size, drop_last)

    def __setattr__(self, attr: str, val: Any) -> None:
        if self.__initialized and attr in _FIXED_OPTIONS:
            raise ValueError(f"{attr} cannot be changed once the {type(self).__name__} is made")
        super().__setattr__(attr, val)

    @property
    def multiprocessing_context(self) -> Any:
        return self.__multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if context is not None:
            import multiprocessing

            _forbid("without workers", multiprocessing_context=self.num_workers == 0)
            context = multiprocessing.get_context(context) if isinstance(context, str) else context
            if not isinstance(context, multiprocessing.context.BaseContext):
                raise TypeError(f"expected a start method or a context, but got {context!r}")
        self.__multiprocessing_context = context

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> _BaseDataLoaderIter:
        kind = _MultiProcessingDataLoaderIter if self.num_workers else _SingleProcessDataLoaderIter
        return kind(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not self.persistent_workers:
            return self._get_iterator()
        if self._iterator is None or not self._iterator._restart():
            self._iterator = self._get_iterator()
        return self._iterator

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        return _batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._num_workers, self._num_yielded = loader.num_workers, 0
        self._fetcher = Fetcher(
            loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last
        )
        self._pin_memory = loader.pin_memory and rushlight.cuda.is_available()
        if loader.pin_memory and not self._pin_memory:
            warnings.warn("pin_memory=True has no effect without a GPU", stacklevel=5)
        # PyTorch takes these two steps with or without workers, and later draws must agree.
        self._sampler_iter = iter(self._index_sampler)
        self._base_seed = _draw_seed(loader.generator)

    def _restart(self) -> bool:
        """Begins another epoch, if this iterator can."""
        return False

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (batch := self._next_data()) is EXHAUSTED:
            raise StopIteration
        self._num_yielded += 1
        return pin_memory(batch) if self._pin_memory else batch

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("the iterator of a DataLoader cannot be pickled")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.timeout:
            raise AssertionError("DataLoader: timeout cannot be used without workers")
        super().__init__(loader)
        self._fetcher.rewind()

    def _next_data(self) -> Any:
        return self._fetcher.fetch(next(self._sampler_iter))


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        from rushlight.utils.data._utils.pool import Pool

        if not loader.prefetch_factor:
            raise AssertionError("DataLoader: prefetch_factor must be positive")
        super().__init__(loader)
        self._persistent_workers = loader.persistent_workers
        self._pool = Pool(loader, self._fetcher, self._base_seed)
        self._workers = self._pool.processes
        self._restart()

    def _restart(self) -> bool:
        if not self._pool.is_open:
            return False
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0
        self._pool.begin(self._sampler_iter)
        return True

    def _next_data(self) -> Any:
        batch = self._pool.next_batch()
        if batch is EXHAUSTED and not self._persistent_workers:
            self._shutdown_workers()
        return batch

    def _shutdown_workers(self) -> None:
        self._pool.close()
