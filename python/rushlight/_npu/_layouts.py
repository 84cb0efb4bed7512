"""Turns the ways in which sgl-kernel-npu describes a batch into those of `rushlight.serving`."""

from __future__ import annotations

from typing import Any

import rushlight as torch
from rushlight import Tensor


def require(op: str, **settings: tuple[Any, ...]) -> None:
    """Each setting is its value, and then the values that it may have."""
    for name, (value, *allowed) in settings.items():
        if not any(
            value is each or (not isinstance(value, Tensor) and value == each) for each in allowed
        ):
            raise NotImplementedError(f"{op}: {name} must be {' or '.join(map(repr, allowed))}")


def given(tensor: Tensor | None, name: str) -> Tensor:
    if tensor is None:
        raise RuntimeError(f"this layout needs {name}")
    return tensor


def starts_of_ends(ends: Tensor) -> Tensor:
    return torch.nn.functional.pad(ends, (1, 0))


def starts_of_counts(counts: Tensor) -> Tensor:
    return starts_of_ends(counts.cumsum(0))


def even_starts(batch: int, length: int, like: Tensor) -> Tensor:
    return torch.arange(batch + 1, device=like.device) * length


def check_page(cache: Tensor, page_size: int) -> None:
    if cache.shape[1] != page_size:
        raise RuntimeError(f"the cache has pages of {cache.shape[1]} positions, not {page_size}")


def table_of_slots(
    slots: Tensor, requests: Tensor, page_size: int, pages: int | None = None
) -> Tensor:
    """A block table from `slots`, which has the slot of each position of each request."""
    return slots[:, ::page_size][:, :pages][requests] // page_size


def decode_table(
    table: Tensor | None,
    slots: Tensor | None,
    requests: Tensor | None,
    page_size: int,
    pages: int | None,
) -> Tensor:
    if table is not None:
        return table
    if slots is None or requests is None:
        raise ValueError("give either block_table, or req_to_token and req_pool_indices")
    return table_of_slots(slots, requests, page_size, pages)


def sink_scores(query: Tensor, sink_keys: Tensor | None, scale: float | None) -> Tensor | None:
    """The scores against a key for each head."""
    if sink_keys is None:
        return None
    return (query.float() * sink_keys).sum(2) * (query.shape[2] ** -0.5 if scale is None else scale)


def padded_queries(
    query: Tensor, lengths: Tensor, used: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For [batch, positions, ...] with `used` of each live: each token's sequence and length."""
    batch, room = query.shape[:2]
    place = torch.arange(room, device=query.device)
    later = (room if used is None else used[:, None]) - 1 - place
    sequence = torch.arange(batch, device=query.device).repeat_interleave(room)
    live = (later >= 0).expand(batch, room)
    return sequence, ((lengths[:, None] - later).clamp(min=0) * live).flatten(), live.flatten()


def packed_queries(
    query: Tensor, starts: Tensor, lengths: Tensor, used: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for [tokens, ...], in which the sequences begin at `starts`."""
    token = torch.arange(len(query), device=query.device)
    sequence = torch.bucketize(token, starts[1:-1], right=True)
    later = (starts[:-1] + used)[sequence] - 1 - token
    return sequence, (lengths[sequence] - later).clamp(min=0) * (later >= 0)
