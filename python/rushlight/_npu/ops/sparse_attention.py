"""Sparse attention, its indexer and its compressor."""

from __future__ import annotations

from typing import Any

import rushlight as torch
from rushlight import Tensor, serving
from rushlight._npu import _layouts
from rushlight._npu._layouts import given, require
from rushlight.serving._sparse import whole_pages


def _as_pages(
    key: Tensor, layout: str, table: Tensor | None, lengths: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """A cache, its table and its lengths. For packed keys, `lengths` has where each ends."""
    if layout.startswith("PA_"):
        return key, given(table, "a block table"), given(lengths, "the lengths of the keys")
    if layout == "BSND":
        own_pages, whole = whole_pages(len(key), key.shape[1], key.device)
        return key, own_pages, whole if lengths is None else lengths
    starts = _layouts.starts_of_ends(given(lengths, "the ends of the keys"))
    return (
        key[:, None],
        starts[:-1, None] + torch.arange(len(key), device=key.device),
        starts.diff(),
    )


def lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str | None = None,
    layout_key: str | None = None,
    sparse_count: int | None = None,
    sparse_mode: int | None = None,
) -> Tensor:
    require(
        "lightning_indexer",
        layout_query=(layout_query, None, "BSND", "TND"),
        layout_key=(layout_key, None, "BSND", "TND", "PA_BSND"),
        sparse_mode=(sparse_mode, None, 0, 3),
    )
    cache, table, lengths = _as_pages(
        key, layout_key or "BSND", block_table, actual_seq_lengths_key
    )
    options: Any = {
        "count": 2048 if sparse_count is None else sparse_count,
        "causal": sparse_mode != 0,
    }
    if layout_query == "TND":
        starts = _layouts.starts_of_ends(given(actual_seq_lengths_query, "the ends of the queries"))
        return serving.lightning_indexer(
            query, cache, weights.flatten(1), table, lengths, starts, **options
        )
    sequence, seen, live = _layouts.padded_queries(query, lengths, actual_seq_lengths_query)
    rows, seen = query.flatten(0, 1), seen if sparse_mode != 0 else lengths[sequence] * live
    places = serving.lightning_indexer(
        rows, cache, weights.reshape(rows.shape[:2]), table[sequence], seen, **options
    )
    return places.unflatten(0, query.shape[:2])


def npu_sparse_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    select_idx: Tensor,
    block_table: Tensor,
    select_num_idx: Tensor | None = None,
    q_dequant_scale: Tensor | None = None,
    k_dequant_scale: Tensor | None = None,
    v_dequant_scale: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    num_key_value_heads: int = 1,
    scale_value: float = 1.0,
    block_size: int = 128,
    top_k: int = 16,
    inner_precise: int = 0,
) -> Tensor:
    require(
        "npu_sparse_attention_score",
        q_dequant_scale=(q_dequant_scale, None),
        k_dequant_scale=(k_dequant_scale, None),
        v_dequant_scale=(v_dequant_scale, None),
    )
    _layouts.check_page(key, block_size)
    selected = select_idx[:, : len(query), :top_k]
    if select_num_idx is not None:
        unused = (
            torch.arange(selected.shape[2], device=key.device)
            >= select_num_idx[:, : len(query), None]
        )
        selected = selected.masked_fill(unused, -1)
    starts = None if actual_seq_lengths is None else _layouts.starts_of_counts(actual_seq_lengths)
    return serving.paged_attention(
        query,
        key,
        value,
        block_table,
        given(actual_seq_lengths_kv, "the lengths of the keys"),
        starts,
        scale=scale_value,
        selected=selected,
        selected_size=block_size,
    )


def sparse_attn_sharedkv(
    q: Tensor,
    *,
    ori_kv: Tensor | None = None,
    cmp_kv: Tensor | None = None,
    ori_sparse_indices: Tensor | None = None,
    cmp_sparse_indices: Tensor | None = None,
    ori_block_table: Tensor | None = None,
    cmp_block_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_ori_kv: Tensor | None = None,
    cu_seqlens_cmp_kv: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_kv: Tensor | None = None,
    sinks: Tensor | None = None,
    metadata: Tensor | None = None,
    softmax_scale: float = 0,
    cmp_ratio: int = 0,
    ori_mask_mode: int = 4,
    cmp_mask_mode: int = 3,
    ori_win_left: int = 128,
    ori_win_right: int = 0,
    layout_q: str = "BSND",
    layout_kv: str = "PA_ND",
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor]:
    """`metadata` shares work among an Ascend chip's cores, and is not read."""
    require(
        "sparse_attn_sharedkv",
        ori_sparse_indices=(ori_sparse_indices, None),
        ori_mask_mode=(ori_mask_mode, 4),
        cmp_mask_mode=(cmp_mask_mode, 3),
        ori_win_right=(ori_win_right, 0),
        layout_q=(layout_q, "BSND", "TND"),
        layout_kv=(layout_kv, "PA_ND", "BSND", "TND"),
    )

    def pages(
        kv: Tensor, table: Tensor | None, starts: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        return _as_pages(
            kv,
            layout_kv,
            table,
            given(starts, "cu_seqlens")[1:] if layout_kv == "TND" else seqused_kv,
        )

    cache, table, lengths = pages(given(ori_kv, "ori_kv"), ori_block_table, cu_seqlens_ori_kv)
    sequence: Tensor | slice = slice(None)
    rows, starts = q, cu_seqlens_q
    if layout_q == "BSND":
        sequence, lengths, _ = _layouts.padded_queries(q, lengths, seqused_q)
        rows, starts = q.flatten(0, 1), None
    elif seqused_q is not None:
        starts = _layouts.even_starts(len(q), 1, q) if starts is None else starts
        sequence, lengths = _layouts.packed_queries(q, starts, lengths, seqused_q)
        starts = None
    options: dict[str, Any] = {"scale": softmax_scale, "window": ori_win_left + 1, "sinks": sinks}
    if cmp_kv is not None:
        far, far_table, _ = pages(cmp_kv, cmp_block_table, cu_seqlens_cmp_kv)
        options |= {
            "compressed_cache": far,
            "compressed_table": far_table[sequence],
            "ratio": cmp_ratio,
        }
        if cmp_sparse_indices is not None:
            options["selected"] = cmp_sparse_indices.flatten(0, -3).transpose(0, 1)
    output, totals = serving.shared_kv_attention(
        rows, cache, table[sequence], lengths, starts, **options
    )
    return output.view(q.shape), totals.view(
        *q.shape[:-1], 1
    ) if return_softmax_lse else totals.new_empty(0)


def sparse_attn_sharedkv_metadata_host(*args: Any, **kwargs: Any) -> Tensor:
    """No schedule is needed here, so this is an empty one."""
    return torch.zeros(1024, dtype=torch.int32)


def compressor(
    x: Tensor,
    wkv: Tensor,
    wgate: Tensor,
    state_cache: Tensor,
    ape: Tensor,
    norm_weight: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    state_block_table: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    seqused: Tensor | None = None,
    start_pos: Tensor | None = None,
    rope_head_dim: int = 64,
    cmp_ratio: int = 4,
    coff: int = 1,
    norm_eps: float = 1e-6,
    rotary_mode: int = 1,
    cache_mode: int = 1,
    state_cache_stride_dim0: int = 0,
) -> Tensor:
    require("compressor", rotary_mode=(rotary_mode, 1, 2), cache_mode=(cache_mode, 1, 2))
    if ape.shape != (cmp_ratio, coff * len(norm_weight)):
        raise RuntimeError(f"compressor: ape {tuple(ape.shape)} does not suit cmp_ratio and coff")
    padded = x.shape[1] if x.dim() == 3 else None
    starts = (
        given(cu_seqlens, "cu_seqlens")
        if padded is None
        else _layouts.even_starts(len(x), padded, x)
    )
    return serving.compress_keys(
        x.flatten(0, -2),
        wkv,
        wgate,
        ape,
        state_cache,
        given(state_block_table, "state_block_table"),
        starts,
        torch.zeros_like(starts[1:]) if start_pos is None else start_pos,
        norm_weight,
        rope_cos.reshape(-1, rope_head_dim),
        rope_sin.reshape(-1, rope_head_dim),
        used=seqused,
        eps=norm_eps,
        interleaved=rotary_mode == 2,
        ring=cache_mode == 2,
        padded_length=padded,
    )
