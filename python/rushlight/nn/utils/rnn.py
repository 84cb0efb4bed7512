"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight import Tensor
from rushlight._unsupported import unsupported

PackedSequence = unsupported("nn.utils.rnn.PackedSequence")
pack_padded_sequence = unsupported("nn.utils.rnn.pack_padded_sequence")
pad_packed_sequence = unsupported("nn.utils.rnn.pad_packed_sequence")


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
