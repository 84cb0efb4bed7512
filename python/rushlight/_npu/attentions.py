"""`attentions`, which fills `torch.ops.attentions` when it is imported."""

from __future__ import annotations

from collections.abc import Sequence

import rushlight as torch
from rushlight import Tensor, serving
from rushlight._npu import register
from rushlight._npu._layouts import even_starts, require
from rushlight.serving._sparse import whole_pages

_ALL_TOKENS = 2**31 - 1


def _by_position(x: Tensor, layout: str, heads: int) -> Tensor:
    """As [batch, positions, heads, depth]."""
    if layout == "BSH":
        return x.unflatten(2, (heads, -1))
    return x.transpose(1, 2) if layout == "BNSD" else x


def _in_layout(x: Tensor, layout: str) -> Tensor:
    if layout == "BSH":
        return x.flatten(2)
    return x.transpose(1, 2).contiguous() if layout == "BNSD" else x


def _lengths(lengths: Sequence[int] | None, padded: Tensor) -> list[int]:
    """How many positions of each sequence of [batch, positions, ...] count."""
    batch, room = padded.shape[:2]
    if not lengths:
        return [room] * batch
    if len(lengths) != batch or not all(0 <= length <= room for length in lengths):
        raise RuntimeError(f"{list(lengths)} are not the lengths of {batch} sequences of {room}")
    return list(lengths)


def _runs(
    query: Tensor, key: Tensor, lengths: Sequence[int] | None, key_lengths: Sequence[int] | None
) -> list[tuple[slice, int, int]]:
    """The batch in parts, each with one length of its queries and one of its keys."""
    pairs = list(zip(_lengths(lengths, query), _lengths(key_lengths, key), strict=True))
    if len(set(pairs)) == 1:
        return [(slice(None), *pairs[0])]
    return [(slice(place, place + 1), *pair) for place, pair in enumerate(pairs)]


def la(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    atten_mask: Tensor | None = None,
    alibi_mask: Tensor | None = None,
    drop_mask: Tensor | None = None,
    scale_value: float = 1.0,
    head_num: int = 2,
    input_layout: str = "BNSD",
    keep_prob: float = 1.0,
    pre_tokens: int = _ALL_TOKENS,
    next_tokens: int = 1,
    is_highPrecision: bool = True,
) -> tuple[Tensor, Tensor]:
    """Dense attention. If `pre_tokens` is given, that many of the last keys are padding."""
    require(
        "la",
        atten_mask=(atten_mask, None),
        alibi_mask=(alibi_mask, None),
        drop_mask=(drop_mask, None),
        input_layout=(input_layout, "BNSD"),
        keep_prob=(keep_prob, 1),
    )
    if query.dim() != 4:
        raise ValueError(f"la: the query must have 4 dimensions, but has {query.dim()}")
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    batch, length = q.shape[:2]
    padding = 0 if pre_tokens == _ALL_TOKENS else pre_tokens
    output, totals = serving.partial_attention(
        q.flatten(0, 1),
        k,
        v,
        *whole_pages(batch, k.shape[1] - padding, q.device),
        even_starts(batch, length, q),
        scale=scale_value,
        causal=False,
    )
    totals, output = (
        _in_layout(x.float().unflatten(0, (batch, length)), "BNSD") for x in (totals, output)
    )
    return totals, output


def rainfusionattention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    select_idx: Tensor,
    select_num_idx: Tensor,
    blockshape: Sequence[int],
    attn_mask: Tensor | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    q_input_layout: str = "TND",
    kv_input_layout: str = "TND",
    head_num: int = 1,
    mask_type: int = 0,
    scale: float = 1.0,
    inner_precise: int = 1,
    block_size: int = 0,
) -> tuple[Tensor, Tensor]:
    """`select_idx` is [blocks of queries, heads, most], for all sequences in turn."""
    require(
        "rainfusionattention",
        attn_mask=(attn_mask, None),
        block_table=(block_table, None),
        mask_type=(mask_type, 0),
        q_input_layout=(q_input_layout, "TND", "BNSD"),
        kv_input_layout=(kv_input_layout, "TND", "BNSD"),
    )

    def sequences(x: Tensor, layout: str, lengths: Sequence[int] | None) -> list[Tensor]:
        if layout == "TND":
            return list(x.split(list(lengths or [len(x)])))
        padded = x.transpose(1, 2)
        return [each[:length] for each, length in zip(padded, _lengths(lengths, padded))]

    unused = torch.arange(select_idx.shape[2], device=query.device) >= select_num_idx[..., None]
    lists = select_idx.masked_fill(unused, -1).transpose(0, 1)
    output, totals = query.new_zeros(query.shape), query.new_zeros(query.shape[:3])
    queries = (sequences(x, q_input_layout, actual_seq_qlen) for x in (query, output, totals))
    keys = (sequences(x, kv_input_layout, actual_seq_kvlen) for x in (key, value))
    sizes, first = (blockshape[0], blockshape[1]), 0
    for q, own_output, own_totals, k, v in zip(*queries, *keys, strict=True):
        last = first - (-len(q) // max(sizes[0], 1))
        rows, levels = serving.listed_block_attention(
            q[None],
            k[None],
            v[None],
            lists[None, :, first:last],
            block_sizes=sizes,
            scale=scale,
            causal=False,
        )
        own_output.copy_(rows[0])
        own_totals.copy_(levels[0, ..., None] if q_input_layout == "TND" else levels[0])
        first = last
    return output, totals


def sparse_block_estimate(
    query: Tensor,
    key: Tensor,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    input_layout: str = "BNSD",
    stride: int = 8,
    sparse_size: int = 128,
    num_heads: int = 1,
    num_key_value_heads: int = 1,
    scale_value: float = 1,
    threshold: float = 1,
    causal: bool = True,
    keep_sink: bool = True,
    keep_recent: bool = True,
    row_sparse: float = 1,
) -> tuple[Tensor, Tensor]:
    """An int8 mask whose rows are padded to a multiple of 32, and the count of each row."""
    require("sparse_block_estimate", input_layout=(input_layout, "BNSD", "BSND", "BSH"))
    q, k = (
        _by_position(query, input_layout, num_heads),
        _by_position(key, input_layout, num_key_value_heads),
    )
    rows, columns = (-(-x.shape[1] // max(sparse_size, 1)) for x in (q, k))
    mask = q.new_zeros((len(q), q.shape[2], rows, columns + -columns % 32), dtype=torch.int8)
    for part, length, key_length in _runs(q, k, actual_seq_lengths, actual_seq_lengths_kv):
        chosen = serving.estimate_blocks(
            q[part, :length],
            k[part, :key_length],
            block_size=sparse_size,
            stride=stride,
            scale=scale_value,
            threshold=threshold,
            causal=causal,
            keep_first=keep_sink,
            keep_last=keep_recent,
            most=row_sparse,
        )
        mask[part, :, : chosen.shape[2], : chosen.shape[3]] = chosen
    return mask, mask.sum(3, dtype=torch.int32)


def ada_block_sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: Tensor,
    sparse_count_table: Tensor,
    input_layout: str = "BNSD",
    sparse_size: int = 128,
    num_heads: int = 1,
    num_key_value_heads: int = 1,
    scale_value: float = 1,
    causal: bool = True,
    inner_precise: int = 1,
    pre_tokens: int = 214748647,
    next_tokens: int = 0,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
) -> Tensor:
    """The counts follow from the mask, and are not read."""
    q = _by_position(query, input_layout, num_heads)
    k, v = (_by_position(x, input_layout, num_key_value_heads) for x in (key, value))
    require("ada_block_sparse_attention", input_layout=(input_layout, "BNSD", "BSND", "BSH"))
    if pre_tokens < k.shape[1] or (causal and next_tokens):
        raise NotImplementedError(
            "ada_block_sparse_attention: pre_tokens and next_tokens cannot set a band"
        )
    output = q.new_zeros((*q.shape[:3], v.shape[3]))
    for part, length, key_length in _runs(q, k, actual_seq_lengths, actual_seq_lengths_kv):
        mask = sparse_mask[part, :, : -(-length // max(sparse_size, 1))]
        output[part, :length] = serving.block_sparse_attention(
            q[part, :length],
            k[part, :key_length],
            v[part, :key_length],
            mask,
            block_size=sparse_size,
            scale=scale_value,
            causal=causal,
        )
    return _in_layout(output, input_layout)


def layernorm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    impl_mode: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Also the mean and the reciprocal of the standard deviation."""
    output, mean, scale = torch.native_layer_norm(input, normalized_shape, weight, bias, eps)
    return output, mean, scale


register("attentions", globals())
