"""The encoder and decoder of the original transformer."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.activation import GELU, MultiheadAttention, ReLU
from rushlight.nn.modules.container import ModuleList
from rushlight.nn.modules.dropout import Dropout
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip

Step = Callable[[Tensor], Tensor]


def _get_activation_fn(activation: str) -> Step:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"an activation's name must be 'relu' or 'gelu', but is {activation!r}")
    return getattr(F, activation)


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(deepcopy(module) for _ in range(N))


def _is_causal(mask: Tensor | None, hint: bool | None) -> bool:
    """The caller's word, or else whether `mask` hides exactly the later positions."""
    if hint is not None or mask is None:
        return bool(hint)
    if mask.ndim != 2 or mask.shape[0] != mask.shape[1] or mask.is_meta or mask.requires_grad:
        return False
    hidden = -math.inf if mask.is_floating_point() else True
    return mask.equal(mask.new_full(mask.shape, hidden).triu(1))


class _Layer(Module):
    """Attention sublayers and then a feed-forward one, each on a residual branch."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Step = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        common = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **common
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        branches = range(1, len(self._attentions) + 2)
        for branch in branches:
            self.add_module(f"norm{branch}", LayerNorm(d_model, layer_norm_eps, **common))
        for branch in branches:
            self.add_module(f"dropout{branch}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = (
            _get_activation_fn(activation) if isinstance(activation, str) else activation
        )

    def _add_branch(
        self, x: Tensor, norm: Step, block: Callable[..., Tensor], *rest: Any
    ) -> Tensor:
        return x + block(norm(x), *rest) if self.norm_first else norm(x + block(x, *rest))

    @staticmethod
    def _attend(
        attention: Module, x: Tensor, source: Tensor, mask: Any, padding: Any, is_causal: bool
    ) -> Tensor:
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
        return attention(x, source, source, need_weights=False, **masks)[0]

    # Subclasses in other libraries call and override the blocks by these names.

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        mixed = self._attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal)
        return self.dropout1(mixed)

    def _ff_block(self, x: Tensor) -> Tensor:
        inner = self.dropout(self.activation(self.linear1(x)))
        return getattr(self, f"dropout{len(self._attentions) + 1}")(self.linear2(inner))


class TransformerEncoderLayer(_Layer):
    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = (src_mask, src_key_padding_mask, is_causal)
        mixed = self._add_branch(src, self.norm1, self._sa_block, *masks)
        return self._add_branch(mixed, self.norm2, self._ff_block)


class TransformerDecoderLayer(_Layer):
    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        mixed = self._attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal)
        return self.dropout2(mixed)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = (tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        crossed = (memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        mixed = self._add_branch(tgt, self.norm1, self._sa_block, *own)
        mixed = self._add_branch(mixed, self.norm2, self._mha_block, *crossed)
        return self._add_branch(mixed, self.norm3, self._ff_block)


def _could_skip_padding(layer: Module) -> bool:
    """Whether PyTorch would run `layer` on nested tensors."""
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first:
        return False
    attention, activation = layer.self_attn, layer.activation
    return (
        attention.batch_first
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and (activation in (F.relu, F.gelu) or isinstance(activation, (ReLU, GELU)))
    )


class TransformerEncoder(Module):
    """Copies of one layer, in sequence."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _could_skip_padding(encoder_layer)

    def _without_padding(self, output: Tensor, padding: Tensor) -> Tensor:
        """In inference PyTorch leaves trailing padding out, and so gives zeros there."""
        is_inference = not (self.layers[0].training or output.requires_grad)
        if not is_inference or output.ndim != 3 or rushlight.is_autocast_enabled("cuda"):
            return output
        hidden = padding.ne(0)
        is_trailing = (hidden[:, :-1] <= hidden[:, 1:]).all()
        return output.masked_fill((hidden & is_trailing)[..., None], 0)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        padding, causal = src_key_padding_mask, _is_causal(mask, is_causal)
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=padding, is_causal=causal)
        if self.use_nested_tensor and mask is None and padding is not None:
            src = self._without_padding(src, padding)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    """Copies of one layer, in sequence, which all attend to the same `memory`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        masks = _named("tgt", tgt_mask, tgt_key_padding_mask, _is_causal(tgt_mask, tgt_is_causal))
        masks |= _named("memory", memory_mask, memory_key_padding_mask, memory_is_causal)
        for layer in self.layers:
            tgt = layer(tgt, memory, **masks)
        return tgt if self.norm is None else self.norm(tgt)


def _named(side: str, mask: Any, padding: Any, is_causal: bool | None) -> dict[str, Any]:
    """The keywords that a decoder takes for one of its two inputs."""
    return {
        f"{side}_mask": mask,
        f"{side}_key_padding_mask": padding,
        f"{side}_is_causal": is_causal,
    }


class Transformer(Module):
    """An encoder and a decoder, without embeddings."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Step = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()

        def stack(kind: Callable[..., Module], layer: type[_Layer], depth: int) -> Module:
            sizes = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)
            first = layer(*sizes, batch_first, norm_first, bias, device, dtype)
            return kind(first, depth, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for matrix in filter(lambda parameter: parameter.ndim > 1, self.parameters()):
            init.xavier_uniform_(matrix)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """Minus infinity where the key comes after the query, and zero elsewhere."""
        return rushlight.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch = 0 if self.batch_first else 1
        batches_differ = src.ndim == 3 and src.size(batch) != tgt.size(batch)
        if batches_differ or not src.size(-1) == tgt.size(-1) == self.d_model:
            raise RuntimeError(
                f"Transformer: src {list(src.shape)} and tgt {list(tgt.shape)} need the same batch "
                f"size, and {self.d_model} features"
            )
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        masks = _named("tgt", tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks |= _named("memory", memory_mask, memory_key_padding_mask, memory_is_causal)
        return self.decoder(tgt, memory, **masks)
