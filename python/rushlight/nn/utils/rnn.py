"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import rushlight
from rushlight import Tensor


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """Sequences without padding: `data` holds step 0 of each, then step 1, and so on.

    Within a step the longest sequence comes first. `batch_sizes`, which stays on the CPU, counts
    the rows of each step, and the indices lead from the caller's order to that one and back.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:  # Containers are rebuilt as type(old)(items).
            if not isinstance(data, (list, tuple)) or len(data) < 2 or data[1] is None:
                raise AssertionError("a PackedSequence needs batch_sizes")
            return cls(*data)
        if isinstance(batch_sizes, Tensor) and batch_sizes.device.type != "cpu":
            raise ValueError(f"batch_sizes must be on the CPU, but is on {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def pin_memory(self) -> Self:
        orders = (None if order is None else order.pin_memory() for order in self[2:])
        return type(self)(self.data.pin_memory(), self.batch_sizes, *orders)

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Self:
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def cpu(self) -> Self:
        return self.to("cpu")


def _add_cast(name: str, dtype: rushlight.dtype) -> None:
    setattr(PackedSequence, name, lambda self: self.to(dtype))


for _name in ("double", "float", "half", "long", "int", "short"):
    _add_cast(_name, getattr(rushlight, _name))
_add_cast("char", rushlight.int8)
_add_cast("byte", rushlight.uint8)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def _within(limits: Tensor, count: int) -> Tensor:
    """Whether j < limits[i], for j below `count`."""
    return rushlight.arange(count, device="cpu") < limits[:, None]


def _places(batch_sizes: Tensor, order: Tensor | None, device: Any) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each packed row."""
    steps, ranks = _within(batch_sizes, int(batch_sizes[0])).nonzero().to(device).unbind(1)
    return steps, ranks if order is None else order[ranks]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Leaves out the padding. With `enforce_sorted`, the longest sequence must come first."""
    if isinstance(lengths, Tensor) and lengths.device.type != "cpu":
        raise RuntimeError(f"the lengths must be on the CPU, but are on {lengths.device}")
    sizes = rushlight.as_tensor(lengths, device="cpu").long()
    padded = input.transpose(0, 1) if batch_first else input
    if sizes.shape != (padded.size(1),) or input.numel() == 0:
        raise RuntimeError(f"cannot pack {list(input.shape)} with lengths {sizes.tolist()}")
    descending, order = sizes.sort(descending=True)
    listed = descending.tolist()
    if listed[-1] < 1 or listed[0] > len(padded):
        raise RuntimeError(f"lengths must be from 1 to {len(padded)}, but are {sizes.tolist()}")
    if enforce_sorted and sizes.tolist() != listed:
        raise RuntimeError(
            f"the lengths {sizes.tolist()} are not in decreasing order; pass enforce_sorted=False"
        )
    order = None if enforce_sorted else order.to(input.device)
    batch_sizes = _within(sizes, listed[0]).sum(0)
    return PackedSequence(padded[_places(batch_sizes, order, input.device)], batch_sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch and the lengths, both in the order from before packing."""
    rows, batch_sizes, order, ranks = sequence
    longest, batch = len(batch_sizes), int(batch_sizes[0])
    steps = longest if total_length is None else total_length
    if steps < longest:
        raise ValueError(f"total_length is {steps}, but a sequence has {longest} steps")
    leading = -1 if batch_first else 1
    padded = rows.new_full((*(steps, batch)[::leading], *rows.shape[1:]), padding_value)
    padded = padded.index_put(_places(batch_sizes, order, rows.device)[::leading], rows)
    lengths = _within(batch_sizes, batch).sum(0)
    return padded, lengths if ranks is None else lengths[ranks.cpu()]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks `sequences`, each padded along its first dimension to the length of the longest."""
    rows = list(sequences)
    if not rows or padding_side not in ("left", "right"):
        raise RuntimeError(f"cannot pad {len(rows)} sequences on the side {padding_side!r}")
    length = max(map(len, rows))
    leading = (len(rows), length) if batch_first else (length, len(rows))
    batch = rows[0].new_full((*leading, *rows[0].shape[1:]), padding_value)
    for index, row in enumerate(rows):
        start = length - len(row) if padding_side == "left" else 0
        batch.select(0 if batch_first else 1, index).narrow(0, start, len(row)).copy_(row)
    return batch


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = list(map(len, sequences))
    return pack_padded_sequence(pad_sequence(sequences), lengths, False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
