"""Reading one batch from a data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.utils.data._utils import collate
from rushlight.utils.data.dataset import IterableDataset, Subset, TensorDataset, _items

EXHAUSTED: Any = object()


def _gather(dataset: Any, keys: Any) -> list[Tensor] | None:
    """What `default_collate` would make of a TensorDataset's rows, with one op for each tensor.

    None if `dataset` is anything else, or if taking rows one by one could differ.
    """
    while type(dataset) is Subset:
        dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
    if type(dataset) is not TensorDataset or set(map(type, keys)) != {int}:
        return None
    is_plain = all(
        type(each) is Tensor and each.is_contiguous() and not each.requires_grad
        for each in dataset.tensors
    )
    is_customised = collate.default_collate_fn_map.get(Tensor) is not collate.collate_tensor_fn
    if not is_plain or is_customised or min(keys) < 0 or max(keys) >= len(dataset):
        return None
    rows = rushlight.tensor(keys, device="cpu")
    return [each.index_select(0, rows.to(each.device)) for each in dataset.tensors]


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
            is_default = self.is_batched and self.collate_fn is collate.default_collate
            if is_default and type(keys) is list and (batch := _gather(self.dataset, keys)):
                return batch
            items = _items(self.dataset, keys) if self.is_batched else self.dataset[keys]
            return self.collate_fn(items)
        wanted = len(keys) if self.is_batched else 1
        items = list(islice(self.stream, wanted))
        if len(items) < wanted:
            self.stream = iter(())  # An iterator that has ended need not stay so.
            if self.drop_last or not items:
                return EXHAUSTED
        return self.collate_fn(items if self.is_batched else items[0])
