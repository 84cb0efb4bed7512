"""Reading one batch from a data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rushlight.utils.data.dataset import IterableDataset, _items

EXHAUSTED: Any = object()


@dataclass
class Fetcher:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    drop_last: bool
    stream: Iterator[Any] | None = None

    def rewind(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(self.dataset)

    def fetch(self, keys: Any) -> Any:
        """The batch for what the sampler gave, or EXHAUSTED at the end of a stream."""
        if self.stream is None:
            items = _items(self.dataset, keys) if self.is_batched else self.dataset[keys]
            return self.collate_fn(items)
        wanted = len(keys) if self.is_batched else 1
        items = list(islice(self.stream, wanted))
        if len(items) < wanted:
            self.stream = iter(())  # An iterator that has ended need not stay so.
            if self.drop_last or not items:
                return EXHAUSTED
        return self.collate_fn(items if self.is_batched else items[0])
