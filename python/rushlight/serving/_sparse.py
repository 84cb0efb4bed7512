"""Sparse attention: choosing keys, and the forms that combine several launches."""

from __future__ import annotations

import math

import rushlight as torch
from rushlight import _C, Tensor

__all__ = [
    "block_sparse_attention", "estimate_blocks", "lightning_indexer",
    "listed_block_attention", "select_blocks", "shared_kv_attention", "token_places",
]  # fmt: skip

_index_scores = _C.operators["serving_index_scores"]
_merge_attention = _C.operators["serving_merge_attention"]
_partial_attention = _C.operators["serving_partial_attention"]
_pooled_scores = _C.operators["serving_pooled_scores"]


def token_places(
    tokens: int, lengths: Tensor, query_starts: Tensor | None
) -> tuple[Tensor, Tensor]:
    """For each token, its sequence, and how many positions it sees: 0 if it is in no sequence."""
    token = torch.arange(tokens, device=lengths.device)
    if query_starts is None:
        return token, lengths
    ends = query_starts[1:].long()
    sequence = torch.searchsorted(ends, token, right=True).clamp_(max=len(lengths) - 1)
    later = ends[sequence] - 1 - token
    inside = (later >= 0) & (token >= query_starts[0])
    return sequence, (lengths[sequence] - later).clamp_(min=0) * inside


def _best(scores: Tensor, count: int) -> Tensor:
    """The places of the largest scores above -inf, the best first, and then -1."""
    values, places = scores.topk(min(count, scores.shape[-1]))
    places = places.int().masked_fill_(values == -math.inf, -1)
    return torch.nn.functional.pad(places, (0, count - places.shape[-1]), value=-1)


def lightning_indexer(
    query: Tensor,
    key_cache: Tensor,
    weights: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    query_starts: Tensor | None = None,
    *,
    count: int = 2048,
    causal: bool = True,
) -> Tensor:
    """The positions with the best `index_scores`, as int32 [tokens, key heads, count]."""
    layout = block_table, lengths, query_starts
    return _best(_index_scores(query, key_cache, weights, *layout, causal=causal), count)


def select_blocks(scores: Tensor, count: int, *, first: int = 0, local: int = 0) -> Tensor:
    """The best of `block_scores`, as int32 [heads, tokens, count].

    The `first` blocks that a query sees, and then its `local` last ones, count as the best.
    """
    if first or local:
        block, seen = torch.arange(scores.shape[2], device=scores.device), scores > -math.inf
        scores = scores.masked_fill(seen & (block >= seen.sum(2, keepdim=True) - local), 1e29)
        scores.masked_fill_(seen & (block < first), 1e30)
    return _best(scores, count).transpose(0, 1).contiguous()


def shared_kv_attention(
    query: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    query_starts: Tensor | None = None,
    *,
    scale: float | None = None,
    window: int = -1,
    sinks: Tensor | None = None,
    compressed_cache: Tensor | None = None,
    compressed_table: Tensor | None = None,
    ratio: int = 1,
    selected: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One softmax over a window of `cache`, compressed keys and sinks. A key is its own value."""
    layout = block_table, lengths, query_starts
    near = _partial_attention(query, cache, cache, *layout, scale=scale, window=window, sinks=sinks)
    if compressed_cache is None:
        return near[0], near[1]
    if compressed_table is None or ratio < 1:
        raise ValueError("shared_kv_attention: compressed keys need a table and a positive ratio")
    sequence, seen = token_places(len(query), lengths, query_starts)
    caches, table = (compressed_cache, compressed_cache), compressed_table[sequence]
    far = _partial_attention(query, *caches, table, seen // ratio, scale=scale, selected=selected)
    output, totals = _merge_attention(*(torch.stack(pair) for pair in zip(near, far)))
    return output, totals


def whole_pages(batch: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The table and the lengths of a cache in which each sequence is one page."""
    return torch.arange(batch, device=device)[:, None], torch.full((batch,), length, device=device)


def estimate_blocks(
    query: Tensor,
    key: Tensor,
    *,
    block_size: int = 128,
    stride: int = 8,
    scale: float = 1.0,
    threshold: float = 1.0,
    causal: bool = True,
    keep_first: bool = True,
    keep_last: bool = True,
    most: float = 1.0,
) -> Tensor:
    """Which blocks of keys matter to each block of queries, as bool [batch, heads, blocks, blocks].

    Both inputs are [batch, positions, heads, depth].
    """
    if stride < 1 or block_size < stride or block_size % stride:
        raise ValueError(
            f"estimate_blocks: the stride {stride} must divide the block size {block_size}"
        )

    def padded(x: Tensor, dim: int, unit: int) -> Tensor:
        """With dimension `dim` cut into rows of `unit`."""
        if missing := -x.shape[dim] % unit:
            x = torch.nn.functional.pad(x, (0, 0) * (x.dim() - 1 - dim) + (0, missing))
        return x.unflatten(dim, (-1, unit))

    # Each `stride` positions stand as one, so that a product sums an antidiagonal of scores.
    rows, columns = (padded(x.transpose(1, 2), 2, stride) for x in (query, key))
    group, device = block_size // stride, query.device
    pooled = math.gcd(group, 64)
    levels = _pooled_scores(
        rows.flip(3).flatten(3), columns.flatten(3), pooled, scale=scale, causal=causal
    )
    mass = padded(padded(levels.softmax(3), 3, group // pooled), 2, group).sum((3, 5))

    block, count = torch.arange(mass.shape[3], device=device), mass.shape[3]
    last = torch.arange(count - mass.shape[2], count, device=device)[:, None]
    last = last if causal else torch.full_like(last, count - 1)
    kept = (block == 0) & keep_first | (block == last) & keep_last
    ranked, order = mass.masked_fill(kept | (block > last), 0).sort(
        dim=3, descending=True, stable=True
    )
    running = ranked.cumsum(3)
    chosen = (running - ranked < threshold * running[..., -1:]) | (threshold >= 1)
    chosen &= (block < (most * (last + 1)).floor()) | (last < 9)
    return (torch.zeros_like(chosen).scatter_(3, order, chosen) | kept) & (block <= last)


def listed_block_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    selected: Tensor,
    *,
    block_sizes: tuple[int, int] = (128, 128),
    scale: float | None = None,
    causal: bool = True,
) -> tuple[Tensor, Tensor]:
    """Each block of queries sees the blocks of keys that `selected` lists for it.

    The inputs are [batch, positions, heads, depth], and `selected` is [batch, heads, blocks of
    queries, count]. Also gives the logarithm of each softmax's denominator.
    """
    if min(block_sizes) < 1 or {query.dim(), key.dim(), value.dim(), selected.dim()} != {4}:
        raise RuntimeError("block-sparse attention needs 4-D tensors and positive block sizes")
    (batch, length, heads), device = query.shape[:3], query.device
    blocks = -(-length // block_sizes[0])
    if selected.shape[:3] != (batch, heads, blocks):
        wanted = f"{(batch, heads, blocks)}, not {tuple(selected.shape[:3])}"
        raise RuntimeError(f"the blocks of sparse attention must be given for {wanted}")
    if 0 < key.shape[2] < heads and heads % key.shape[2] == 0:  # Each head has lists of its own.
        key, value = (x.repeat_interleave(heads // x.shape[2], 2) for x in (key, value))
    # Each block of queries stands as a sequence, which ends where the block does if it is causal.
    ends = (torch.arange(1, blocks + 1, device=device) * block_sizes[0]).clamp_(max=length)
    table, lengths = whole_pages(batch, key.shape[1], device)
    lengths = (lengths[:, None] - (length - ends) * causal).flatten().clamp_(min=0)
    starts = torch.nn.functional.pad((table * length + ends).flatten(), (1, 0))
    output, totals = _partial_attention(
        query.flatten(0, 1),
        key,
        value,
        table.repeat_interleave(blocks, 0),
        lengths,
        starts,
        scale=scale,
        causal=causal,
        selected=selected.transpose(0, 1).flatten(1, 2),
        selected_size=block_sizes[1],
        selected_by_sequence=True,
    )
    return output.unflatten(0, (batch, length)), totals.unflatten(0, (batch, length))


def block_sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    *,
    block_size: int = 128,
    scale: float | None = None,
    causal: bool = True,
) -> Tensor:
    """Attention over the blocks that `mask` marks, laid out as for `estimate_blocks`."""
    places = torch.arange(mask.shape[-1], device=mask.device)
    selected = torch.where(mask != 0, places, -1).sort(dim=-1, descending=True)[0]
    return listed_block_attention(
        query,
        key,
        value,
        selected,
        block_sizes=(block_size, block_size),
        scale=scale,
        causal=causal,
    )[0]
