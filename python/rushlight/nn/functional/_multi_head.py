"""Multi-head attention with its projections, as one function."""

from __future__ import annotations

import math

import rushlight
from rushlight import Tensor
from rushlight._aten import aten


def _additive(mask: Tensor, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    """`mask` as a term for the scores. Here True hides a key."""
    if mask.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise RuntimeError(f"attention: a mask has shape {list(mask.shape)}, but needs {wanted}")
    if mask.is_floating_point():
        return mask
    if mask.dtype != rushlight.bool:
        raise AssertionError(f"attention: a mask must hold bools or floats, but is {mask.dtype}")
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


def _score_bias(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor, keys: int
) -> Tensor | None:
    """Both masks as one term, which broadcasts to [batch, head, query, key]."""
    batch, heads, queries, _ = q.shape
    bias = None
    if attn_mask is not None:
        bias = _additive(attn_mask, [(queries, keys), (batch * heads, queries, keys)], q)
        bias = bias.reshape(batch, heads, queries, keys) if bias.ndim == 3 else bias
    if key_padding_mask is not None:
        padding = _additive(key_padding_mask, [(batch, keys)], q)[:, None, None]
        bias = padding if bias is None else bias + padding
    return bias


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Attends over inputs of [position, batch, feature] or [position, feature]."""
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        shapes = [list(part.shape) for part in (query, key, value)]
        raise AssertionError(f"attention takes all 2 or all 3 dimensions, but got {shapes}")
    if query.shape[-1] != embed_dim_to_check:
        raise AssertionError(f"attention: {list(query.shape)} lacks {embed_dim_to_check} features")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError("attention takes both bias_k and bias_v, or neither")
    if is_causal and attn_mask is None:
        raise RuntimeError("attention: is_causal only describes attn_mask, which must be given")
    is_batched, is_self_attention = query.ndim == 3, query is key is value
    if not is_batched:
        query, key, value = query[:, None], key[:, None], value[:, None]
        key_padding_mask = None if key_padding_mask is None else key_padding_mask[None]
    batch = query.shape[1]

    def split_heads(x: Tensor) -> Tensor:
        return x.unflatten(-1, (num_heads, -1)).permute(1, 2, 0, 3)

    if is_self_attention and not use_separate_proj_weight:
        projected = aten.linear(query, in_proj_weight, in_proj_bias).chunk(3, -1)
    else:
        weights = (q_proj_weight, k_proj_weight, v_proj_weight)
        if not use_separate_proj_weight:
            weights = aten.chunk(in_proj_weight, 3)
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = map(aten.linear, (query, key, value), weights, biases)
    q, k, v = map(split_heads, projected)
    k = k if static_k is None else static_k.unflatten(0, (batch, num_heads))
    v = v if static_v is None else static_v.unflatten(0, (batch, num_heads))
    # The fused kernel then skips the hidden half, and reads no mask.
    is_causal = is_causal and key_padding_mask is None and not need_weights
    bias = None if is_causal else _score_bias(attn_mask, key_padding_mask, q, k.shape[2])

    extra_entries = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extra_entries.append((q.new_zeros(1, 1, embed_dim_to_check),) * 2)
    for extra_key, extra_value in extra_entries:
        k = aten.cat([k, split_heads(extra_key.expand(1, batch, -1))], 2)
        v = aten.cat([v, split_heads(extra_value.expand(1, batch, -1))], 2)
        bias = None if bias is None else aten.pad(bias, (0, 1))

    dropout_p = dropout_p if training else 0.0
    shares = None
    if need_weights:
        scores = (q / math.sqrt(q.shape[-1])) @ k.mT
        shares = aten.dropout(
            (scores if bias is None else scores + bias).softmax(-1), dropout_p, True
        )
        mixed = shares @ v
        shares = shares.mean(1) if average_attn_weights else shares
        shares = shares if is_batched else shares[0]
    else:
        mixed = aten.scaled_dot_product_attention(q, k, v, bias, dropout_p, is_causal)
    output = aten.linear(mixed.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    return (output if is_batched else output[:, 0]), shares
