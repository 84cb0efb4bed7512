"""Attention over paged, packed and chosen keys, and the choosing."""

from __future__ import annotations

import math
from functools import partial

import torch
from frame import Inputs, Work, case
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from rushlight import serving

PAGE = 128


def paged(make: Inputs, batch: int, length: int, *heads: tuple[int, int]) -> tuple[Tensor, ...]:
    """A cache for each (heads, depth), and then the table and the lengths."""
    pages = batch * length // PAGE
    caches = [make.normal(pages, PAGE, *each) for each in heads]
    return *caches, make.shuffled(pages).view(batch, -1), make.tensor([length] * batch)


def gathered(cache: Tensor, table: Tensor) -> Tensor:
    """[batch, key heads, positions, depth]"""
    return cache[table].flatten(1, 2).transpose(1, 2)


def decode(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    """Heads that share keys stand as the queries of one head, which is PyTorch's fastest way."""
    return sdpa(q.unflatten(1, (k.shape[1], -1)), k, v, scale=scale).flatten(1, 2)


def with_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
    rows = q.unflatten(1, (k.shape[1], -1))
    scores = (rows @ k.mT).float() * q.shape[2] ** -0.5
    extra = sinks.view(k.shape[1], -1, 1).expand(len(q), -1, -1, -1)
    return (torch.cat([scores, extra], 3).softmax(3)[..., :-1].to(v.dtype) @ v).flatten(1, 2)


@case("attention.decode")
def paged_decode(make: Inputs) -> Work:
    batch = make.size(cpu=4, gpu=64)
    k, v, *layout = paged(make, batch, 4096, (8, 128), (8, 128))

    def eager(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
        return decode(q, gathered(k, table), gathered(v, table))

    arguments = make.normal(batch, 32, 128), k, v, *layout
    return Work(eager, serving.paged_attention, arguments, traffic=2 * k.nbytes)


@case("attention.mla")
def mla_decode(make: Inputs) -> Work:
    batch, scale = make.size(cpu=2, gpu=64), 0.04
    latent, rope, *layout = paged(make, batch, 4096, (1, 512), (1, 64))

    def eager(q: Tensor, latent: Tensor, rope: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
        values = gathered(latent, table)[:, 0]
        scores = q[..., :512] @ values.mT + q[..., 512:] @ gathered(rope, table)[:, 0].mT
        return (scores.float() * scale).softmax(2).to(q.dtype) @ values

    arguments = make.normal(batch, 16, 576), latent, rope, *layout
    ours = partial(serving.mla_attention, scale=scale)
    return Work(eager, ours, arguments, traffic=latent.nbytes + rope.nbytes, tolerance=5e-2)


@case("attention.ragged-prefill")
def ragged_prefill(make: Inputs) -> Work:
    lengths = torch.randint(16, make.size(cpu=256, gpu=1024), (make.size(cpu=4, gpu=32),)).tolist()
    q, k, v = (make.normal(sum(lengths), heads, 128) for heads in (32, 8, 8))

    def eager(q: Tensor, k: Tensor, v: Tensor, starts: Tensor) -> Tensor:
        parts = zip(*(x.transpose(0, 1)[None].split(lengths, 2) for x in (q, k, v)))
        rows = [sdpa(*each, is_causal=True, enable_gqa=True)[0].transpose(0, 1) for each in parts]
        return torch.cat(rows)

    return Work(eager, serving.ragged_attention, (q, k, v, make.tensor([0, *lengths]).cumsum(0)))


@case("attention.sinks-window")
def sinks_and_window(make: Inputs) -> Work:
    batch = make.size(cpu=8, gpu=64)
    k, v, *layout = paged(make, batch, 1024, (8, 64), (8, 64))

    def eager(sinks: Tensor, q: Tensor, k: Tensor, v: Tensor, table: Tensor, _: Tensor) -> Tensor:
        return with_sinks(q, gathered(k, table[:, -1:]), gathered(v, table[:, -1:]), sinks)

    def ours(sinks: Tensor, *rest: Tensor) -> Tensor:
        return serving.paged_attention(*rest, sinks=sinks, window=PAGE)

    return Work(eager, ours, (make.normal(64).float(), make.normal(batch, 64, 64), k, v, *layout))


@case("sparse.chosen-pages")
def chosen_pages(make: Inputs) -> Work:
    batch = make.size(cpu=4, gpu=64)
    k, v, *layout = paged(make, batch, 8192, (1, 128), (1, 128))

    def eager(chosen: Tensor, q: Tensor, k: Tensor, v: Tensor, table: Tensor, _: Tensor) -> Tensor:
        pages = table.gather(1, chosen[0])
        return decode(q, gathered(k, pages), gathered(v, pages))

    def ours(chosen: Tensor, *rest: Tensor) -> Tensor:
        return serving.paged_attention(*rest, selected=chosen, selected_size=PAGE)

    chosen = make.normal(1, batch, 64).float().topk(16)[1]
    return Work(eager, ours, (chosen, make.normal(batch, 16, 128), k, v, *layout))


@case("sparse.block-scores")
def block_scores(make: Inputs) -> Work:
    batch = make.size(cpu=4, gpu=64)
    k, *layout = paged(make, batch, 8192, (1, 128))

    def eager(q: Tensor, k: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
        return (q @ gathered(k, table)[:, 0].mT).unflatten(2, (-1, PAGE)).amax(3).float()

    ours = partial(serving.block_scores, block_size=PAGE, scale=1.0)
    return Work(eager, ours, (make.normal(batch, 16, 128), k, *layout), traffic=k.nbytes)


@case("sparse.lightning-indexer")
def lightning_indexer(make: Inputs) -> Work:
    """Each side gives its list of positions, and the share of it that lies in the first half."""
    batch, length, count = make.size(cpu=2, gpu=64), 16384, 2048
    k, table, lengths = paged(make, batch, length, (1, 128))
    q, weights = make.normal(batch, 64, 128), make.normal(batch, 64).float()

    def scores(q: Tensor, k: Tensor, weights: Tensor, table: Tensor) -> Tensor:
        return weights[:, None] @ (q @ gathered(k, table)[:, 0].mT).relu().float()

    def with_share(places: Tensor) -> tuple[Tensor, Tensor]:
        return places, (places < length // 2).float().mean(2)

    def eager(*arguments: Tensor) -> tuple[Tensor, Tensor]:
        return with_share(scores(*arguments[:4]).topk(count)[1])

    def ours(*arguments: Tensor) -> tuple[Tensor, Tensor]:
        return with_share(serving.lightning_indexer(*arguments))

    def listed_scores(places: Tensor) -> Tensor:
        """In float32, from the best down. A position listed twice leaves -inf at the end."""
        precise = scores(q.float(), k.float(), weights, table)
        listed = torch.zeros_like(precise, dtype=torch.bool).scatter_(2, places.long(), True)
        return precise.where(listed, -math.inf).topk(count)[0]

    return Work(eager, ours, (q, k, weights, table, lengths), essence=listed_scores)


@case("sparse.shared-kv")
def shared_kv(make: Inputs) -> Work:
    batch = make.size(cpu=4, gpu=64)
    near, *layout = paged(make, batch, 4096, (1, 512))
    far, far_table, _ = paged(make, batch, 1024, (1, 512))

    def eager(
        sinks: Tensor,
        chosen: Tensor,
        far: Tensor,
        far_table: Tensor,
        q: Tensor,
        near: Tensor,
        table: Tensor,
        _: Tensor,
    ) -> Tensor:
        picked = far[far_table.gather(1, chosen[0] // PAGE), chosen[0] % PAGE].transpose(1, 2)
        keys = torch.cat([gathered(near, table[:, -1:]), picked], 2)
        return with_sinks(q, keys, keys, sinks)

    def ours(
        sinks: Tensor, chosen: Tensor, far: Tensor, far_table: Tensor, *rest: Tensor
    ) -> Tensor:
        compressed = {"compressed_cache": far, "compressed_table": far_table, "ratio": 4}
        return serving.shared_kv_attention(
            *rest, window=PAGE, sinks=sinks, selected=chosen, **compressed
        )[0]

    choice = (
        make.normal(64).float(),
        make.normal(1, batch, 1024).float().topk(512)[1],
        far,
        far_table,
    )
    return Work(eager, ours, (*choice, make.normal(batch, 64, 512), near, *layout), tolerance=5e-2)


@case("sparse.estimator")
def estimator(make: Inputs) -> Work:
    """Each side gives its mask, and the share of blocks that it keeps."""
    length, stride, scale, threshold = make.size(cpu=2048, gpu=16384), 8, 0.05, 0.7
    count, group, heads = length // PAGE, PAGE // stride, make.size(cpu=4, gpu=16)
    q, k = (make.normal(1, length, heads, 128) for _ in range(2))

    def masses(q: Tensor, k: Tensor) -> Tensor:
        rows = q.unflatten(1, (-1, stride)).flip(2).permute(0, 3, 1, 2, 4).flatten(3)
        columns = k.unflatten(1, (-1, stride)).permute(0, 3, 1, 2, 4).flatten(3)
        shares = ((rows @ columns.mT).float() * scale).softmax(3)
        return shares.view(-1, count, group, count, group).sum((2, 4))

    def eager(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        ranked, order = masses(q, k).sort(descending=True)
        running = ranked.cumsum(2)
        chosen = running - ranked < threshold * running[..., -1:]
        mask = torch.zeros_like(chosen).scatter_(2, order, chosen)
        return mask, mask.float().mean()

    def ours(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        plain = {"causal": False, "keep_first": False, "keep_last": False}
        mask = serving.estimate_blocks(q, k, scale=scale, threshold=threshold, **plain)
        return mask, mask.float().mean()

    def departures(mask: Tensor) -> Tensor:
        """All 1 where a row keeps its heaviest blocks, enough of them, and none too many."""
        mass = masses(q.float(), k.float())
        kept = mask.view_as(mass).bool()
        lightest, covered = mass.where(kept, math.inf).amin(2), (mass * kept).sum(2)
        needed = threshold * mass.sum(2)
        ratios = (mass * ~kept).amax(2) / lightest, needed / covered, (covered - lightest) / needed
        return torch.stack(ratios).clamp(min=1)

    return Work(eager, ours, (q, k), essence=departures)


@case("sparse.block-prefill")
def block_prefill(make: Inputs) -> Work:
    length, heads = make.size(cpu=1024, gpu=8192), make.size(cpu=2, gpu=8)
    count = length // PAGE
    mask = (make.normal(1, heads, count, count) > 0.7) | torch.eye(count, device=make.device).bool()

    def eager(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        seen = (
            mask[:, :, :, None, :, None]
            .expand(-1, -1, -1, PAGE, -1, PAGE)
            .reshape(1, heads, length, length)
        )
        return sdpa(*(x.transpose(1, 2) for x in (q, k, v)), attn_mask=seen).transpose(1, 2)

    inputs = (make.normal(1, length, heads, 128) for _ in range(3))
    return Work(eager, partial(serving.block_sparse_attention, causal=False), (*inputs, mask))


@case("sparse.compressor")
def compressor(make: Inputs) -> Work:
    tokens, hidden, ratio, depth = make.size(cpu=64, gpu=512), 4096, 4, 512

    def eager(
        x: Tensor,
        value_weight: Tensor,
        gate_weight: Tensor,
        bias: Tensor,
        state: Tensor,
        table: Tensor,
        starts: Tensor,
        positions: Tensor,
        gain: Tensor,
        cos: Tensor,
        sin: Tensor,
    ) -> Tensor:
        values = (x @ value_weight.T).float().view(-1, ratio, depth)
        gates = (x @ gate_weight.T).float().view(-1, ratio, depth) + bias
        state[table[0]] = torch.cat([values, gates], 2)
        keys = torch.rms_norm((gates.softmax(1) * values).sum(1), (depth,), gain, 1e-6)
        plain, first, second = keys.split([depth - 64, 32, 32], 1)
        turned = keys[:, -64:] * cos + torch.cat([-second, first], 1) * sin
        return torch.cat([plain, turned], 1).to(x.dtype)

    keys = tokens // ratio
    weights = (make.normal(depth, hidden) / math.sqrt(hidden) for _ in range(2))
    state = make.normal(keys + 1, ratio, 2 * depth).float(), make.shuffled(keys)[None] + 1
    rest = (
        make.tensor([0, tokens]),
        make.tensor([0]),
        make.normal(depth).float(),
        *make.normal(2, keys, 64).float(),
    )
    arguments = (
        make.normal(tokens, hidden),
        *weights,
        make.normal(ratio, depth).float(),
        *state,
        *rest,
    )
    return Work(eager, lambda *given: serving.compress_keys(*given)[:keys], arguments)
