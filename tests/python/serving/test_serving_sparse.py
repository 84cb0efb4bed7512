"""Choosing keys, compressing them and attending to the chosen, against float64 formulas."""

import numpy as np
import pytest
from kernel_check import close, exact, host, normal, rng, tensor, zeros
from sequences import INDEX, Batch, formula

import rushlight as torch
from rushlight import serving
from rushlight._npu import attentions
from rushlight._npu.sgl_kernel_npu.attention import decode_attention, sinks_attention
from rushlight._npu.sgl_kernel_npu.indexer import flash_block_score_decode


def each_token(batch):
    """Each query, with the keys that it sees."""
    q, k = host(batch.q), host(batch.k)
    for b in range(len(batch.key_ends) - 1):
        for token in range(batch.query_ends[b], batch.query_ends[b + 1]):
            later = batch.query_ends[b + 1] - 1 - token
            yield q[token], k[batch.key_ends[b] : batch.key_ends[b + 1] - later]


def padded(values, length):
    room = [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])]
    return np.pad(values, room, constant_values=-np.inf)


def scores_of_blocks(batch, size, count, join):
    rows = []
    for q, k in each_token(batch):
        scores = np.einsum("hd,khd->hk", q, k.repeat(len(q) // k.shape[1], 1)) * q.shape[1] ** -0.5
        rows.append(join.reduce(padded(scores, size * count).reshape(len(q), count, size), 2))
    return np.stack(rows)


@pytest.mark.parametrize(("queries", "soft"), [(None, False), ([20, 0, 5], True)], ids=str)
def test_block_scores(queries, soft):
    batch = Batch([300, 0, 21], queries)
    got = serving.block_scores(
        batch.q, batch.caches[0], *batch.layout, block_size=24, logsumexp=soft
    )
    close(got, scores_of_blocks(batch, 24, got.shape[2], np.logaddexp if soft else np.maximum))


def test_the_first_and_the_local_blocks_are_always_chosen():
    scores = tensor([[[0, 5, 9, 7, 1, -np.inf]], [[3, -np.inf, *[-np.inf] * 4]]])
    exact(serving.select_blocks(scores, 3, first=1, local=1), [[[0, 4, 2], [0, -1, -1]]])


def scores_of_positions(batch, weights, room):
    pairs = zip(each_token(batch), host(weights))
    return np.stack([padded(w @ np.maximum(q @ k[:, 0].T, 0), room) for (q, k), w in pairs])


@pytest.mark.parametrize(("queries", "heads"), [(None, 64), ([9, 0, 3], 6)], ids=str)
def test_lightning_indexer(queries, heads):
    batch = Batch([150, 0, 7], queries, (heads, 1), dtype=torch.bfloat16)
    weights = normal(len(batch.q), heads).abs()
    arguments = batch.q, batch.caches[0], weights, *batch.layout
    scores = serving.index_scores(*arguments)[:, 0]
    wanted = scores_of_positions(batch, weights, scores.shape[1])
    close(scores, wanted, 1e-4)
    order = np.argsort(-wanted, 1, kind="stable")[:, :12]
    order[np.take_along_axis(wanted, order, 1) == -np.inf] = -1
    exact(serving.lightning_indexer(*arguments, count=12)[:, 0].sort()[0], np.sort(order))


def test_a_bad_page_raises_while_scoring():
    batch = Batch([40], heads=(4, 1))
    batch.layout[0][0, 1] = 77
    with pytest.raises(IndexError, match="page 77"):
        serving.block_scores(batch.q, batch.caches[0], *batch.layout, block_size=16).cpu()
    with pytest.raises(IndexError, match="page 77"):
        serving.index_scores(batch.q, batch.caches[0], normal(1, 4), *batch.layout).cpu()


@pytest.mark.parametrize("choosing", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_shared_kv_attention(choosing, gaps):
    near, far, sinks = Batch([50, 3], [5, 2], (4, 1)), Batch([12, 0], None, (4, 1)), normal(4)
    selected = rng.permuted(np.tile(np.arange(-1, 12), (1, 7, 1)), axis=2)[..., :5]
    wanted = []
    for token, (q, k) in enumerate(each_token(near)):
        places = [p for p in range(len(k) // 4) if not choosing or p in selected[0, token]]
        keys = np.concatenate([k[-8:], host(far.k)[places]])
        wanted.append(formula(q[None], keys, keys, scale=0.2, sinks=sinks)[0])
    rows, starts, used = list(range(7)), near.layout[2], None
    if gaps:
        rows = [0, 1, 2, 3, 4, 0, 0, 5, 6, 0]
        starts, used = tensor([0, 7, 10], INDEX), tensor([5, 2], INDEX)
        wanted = np.insert(wanted, [5, 5, 7], 0, axis=0)
    selected = tensor(selected[:, rows], INDEX).transpose(0, 1)
    got, _ = torch.ops.npu.sparse_attn_sharedkv(
        near.q[rows],
        ori_kv=near.caches[0],
        ori_block_table=near.layout[0],
        seqused_kv=near.layout[1],
        cu_seqlens_q=starts,
        seqused_q=used,
        cmp_kv=far.caches[0],
        cmp_block_table=far.layout[0],
        cmp_ratio=4,
        cmp_sparse_indices=selected if choosing else None,
        sinks=sinks,
        softmax_scale=0.2,
        ori_win_left=7,
        layout_q="TND",
    )
    close(got, wanted)


def compressed(x, weights, bias, gain, angles, spans, interleaved):
    """All keys of one sequence."""
    ratio, depth, turning = len(bias), len(gain), angles.shape[1]
    values, gates = x @ weights[0].T, x @ weights[1].T + bias[np.arange(len(x)) % ratio]
    keys = np.zeros((len(x) // ratio, depth))
    for number, key in enumerate(keys):
        first = (number + 1 - spans) * ratio
        rows = np.arange(max(first, 0), (number + 1) * ratio)[:, None]
        columns = (rows - first) // ratio * depth + np.arange(depth)
        shares = np.exp(gates[rows, columns])
        key[:] = (shares * values[rows, columns]).sum(0) / shares.sum(0)
        key *= gain / np.sqrt((key**2).mean() + 1e-6)
        tail = key[-turning:]
        pairs = tail.reshape(-1, 2).T if interleaved else tail.reshape(2, -1)
        other = np.stack([-pairs[1], pairs[0]], int(interleaved)).ravel()
        tail[:] = tail * np.cos(angles[number]) + other * np.sin(angles[number])
    return keys


@pytest.mark.parametrize(("spans", "ring"), [(1, False), (2, False), (2, True)])
def test_keys_are_compressed_across_calls(spans, ring):
    ratio, depth, page = 4, 24, 4
    inputs = [normal(length, 20) for length in (19, 6, 13)]
    weights, bias, gain = (
        normal(2, spans * depth, 20) / 4,
        normal(ratio, spans * depth),
        normal(depth),
    )
    angles = rng.standard_normal((5, 8))
    settings = host(weights), host(bias), host(gain), angles, spans, ring
    wanted = [compressed(host(x), *settings) for x in inputs]
    state = zeros(16, page, 2 * spans * depth)
    pages, done = rng.permutation(15).reshape(3, 5) + 1, np.zeros(3, int)
    for counts in np.array([[10, 0, 3], [1, 6, 1], [8, 0, 9]]):
        table = pages
        if ring:  # Twelve rows for each sequence, listed from the oldest that may be read.
            places = done[:, None] + np.arange(-spans * ratio, 10)
            table = np.arange(3)[:, None] * 12 + places % 12
        spans_of_keys = [range(a // ratio, b // ratio) for a, b in zip(done, done + counts)]
        turns = angles[[number for numbers in spans_of_keys for number in numbers]]
        got = serving.compress_keys(
            torch.cat([x[a : a + n] for x, a, n in zip(inputs, done.tolist(), counts.tolist())]),
            *weights,
            bias,
            state,
            tensor(table, INDEX),
            tensor([0, *counts.cumsum()], INDEX),
            tensor(done, INDEX),
            gain,
            tensor(np.cos(turns)),
            tensor(np.sin(turns)),
            interleaved=ring,
            ring=ring,
        )
        close(
            got[: len(turns)],
            np.concatenate([keys[n] for keys, n in zip(wanted, spans_of_keys)]),
            1e-4,
        )
        assert not got[len(turns) :].any()
        done += counts


def test_the_compressor_writes_no_row_outside_its_state():
    memory = zeros(4, 4, 16)
    table, starts, first = tensor([[2]], INDEX), tensor([0, 3], INDEX), tensor([0], INDEX)
    arguments = normal(3, 8), *normal(2, 8, 8), normal(4, 8), memory[:2], table, starts, first
    with pytest.raises(IndexError, match="lists 2, but the state has room for 2"):
        serving.compress_keys(*arguments, normal(8), *normal(2, 1, 4)).cpu()
    assert not memory.any()


@pytest.mark.parametrize(
    "page, starts, position, options",
    [
        (1, [1, -(2**63)], 0, {}),
        (1, [0, 4], 2**63 - 1, {}),
        (2**62, [0, 4], 0, {}),
        (1, [0, 4], 0, {"padded_length": 2}),
    ],
)
def test_the_compressor_raises_for_what_overflows(page, starts, position, options):
    layout = (tensor(each, torch.int64) for each in ([[page]], starts, [position]))
    arguments = normal(4, 8), *normal(2, 8, 8), normal(2, 8), zeros(2, 4, 16), *layout
    with pytest.raises(IndexError):
        serving.compress_keys(*arguments, normal(8), *normal(2, 2, 4), **options).cpu()


@pytest.mark.parametrize("causal", [False, True])
def test_pooled_scores(causal):
    q, k = normal(1, 2, 130, 80, dtype=torch.bfloat16), normal(1, 1, 150, 80, dtype=torch.bfloat16)
    scores = 0.2 * host(q) @ host(k).swapaxes(2, 3)
    scores[..., ~np.tri(130, 150, 20, bool) & causal] = -np.inf
    wanted = np.logaddexp.reduce(padded(scores, 160).reshape(1, 2, 130, 10, 16), 4)
    close(serving.pooled_scores(q, k, 16, scale=0.2, causal=causal), wanted)


def estimated(q, k, size, stride, scale, threshold):
    """The causal mask of one head."""
    count, group = len(q) // size, size // stride
    rows, columns = np.indices((len(q) // stride,) * 2)
    products = q @ k.T
    sums = sum(
        products[rows * stride + stride - 1 - i, columns * stride + i] for i in range(stride)
    )
    shares = np.exp(sums * scale) * (columns <= rows)
    mass = (shares / shares.sum(1, keepdims=True)).reshape(count, group, count, group).sum((1, 3))
    mask = np.eye(count, dtype=bool)
    mask[:, 0] = True
    for row in range(count):
        others, covered = range(1, row), 0
        for block in sorted(others, key=lambda block: -mass[row, block]):
            mask[row, block] = covered < threshold * mass[row, others].sum()
            covered += mass[row, block]
    return mask


def test_estimated_blocks_are_attended_to():
    q, k, v = normal(1, 2, 96, 8), normal(1, 1, 96, 8), normal(1, 1, 96, 8)
    shape = {"sparse_size": 16, "num_heads": 2, "num_key_value_heads": 1, "scale_value": 0.3}
    mask, counts = torch.ops.attentions.sparse_block_estimate(
        q, k, stride=4, threshold=0.6, **shape
    )
    wanted = np.stack([estimated(head, host(k)[0, 0], 16, 4, 0.3, 0.6) for head in host(q)[0]])
    exact(mask[0], np.pad(wanted, [(0, 0), (0, 0), (0, 26)]))
    exact(counts[0], wanted.sum(2))
    allowed = wanted.repeat(16, 1).repeat(16, 2)
    rows = formula(*(host(x)[0].swapaxes(0, 1) for x in (q, k, v)), scale=0.3, allowed=allowed)
    close(
        attentions.ada_block_sparse_attention(q, k, v, mask, counts, **shape)[0],
        rows.swapaxes(0, 1),
    )


def test_listed_blocks_of_packed_sequences():
    batch = Batch([50, 20], [30, 9], (2, 2))
    lists = rng.permuted(np.tile(np.arange(7), (3, 2, 1)), axis=2)
    counts = rng.integers(0, 7, (3, 2))
    got, _ = attentions.rainfusionattention(
        batch.q,
        batch.k,
        batch.v,
        tensor(lists, torch.int64),
        tensor(counts, torch.int64),
        [16, 8],
        actual_seq_qlen=[30, 9],
        actual_seq_kvlen=[50, 20],
        head_num=2,
        scale=0.2,
    )
    seen = (np.argsort(lists) < counts[..., None]).swapaxes(0, 1).repeat(16, 1).repeat(8, 2)
    q, k, v = host(batch.q), host(batch.k), host(batch.v)
    close(got[:30], formula(q[:30], k[:50], v[:50], 0.2, False, allowed=seen[:, :30, :50]))
    close(got[30:], formula(q[30:], k[50:], v[50:], 0.2, False, allowed=seen[:, 32:41, :20]))


def test_dense_attention_skips_padded_keys():
    q, k, v = normal(2, 4, 20, 32), normal(2, 2, 30, 32), normal(2, 2, 30, 32)
    totals, got = attentions.la(q, k, v, scale_value=0.1, head_num=4, pre_tokens=5)
    q, k, v = host(q)[1], host(k)[1, :, :25], host(v)[1, :, :25]
    close(got[1], formula(*(x.swapaxes(0, 1) for x in (q, k, v)), 0.1, False).swapaxes(0, 1))
    close(totals[1], np.logaddexp.reduce(0.1 * q @ k.repeat(2, 0).swapaxes(1, 2), 2))


def test_the_names_of_sgl_kernel_npu():
    batch, sinks, out = Batch([70, 9]), normal(4), zeros(2, 4, 32)
    table, lengths, _ = batch.layout
    decode_attention.decode_gqa(batch.q, *batch.caches, out, lengths, 0.2, 16, table)
    close(out, batch.wanted(scale=0.2))
    got = sinks_attention.attention_sinks_triton(
        batch.q.flatten(1), *batch.caches, sinks, table, lengths, 0.2, 8, 4, 2
    )
    close(got, batch.wanted(scale=0.2, window=8, sinks=sinks).reshape(2, -1))
    got, blocks = flash_block_score_decode.flash_decode_bnsd_with_topk_idx(
        batch.q, None, *batch.caches, table, lengths, 70, 16, 1, 0, 0
    )
    close(got, batch.wanted())
    exact(blocks[..., 0], scores_of_blocks(batch, 16, 5, np.maximum).argmax(2).T)


def test_the_indexer_of_padded_queries():
    batch = Batch([40, 9], [3, 2], (6, 1), dtype=torch.bfloat16)
    weights, rows = normal(5, 6).abs(), tensor([[0, 1, 2], [3, 4, 0]], torch.int64)
    got = torch.ops.npu.lightning_indexer(
        batch.q[rows],
        batch.caches[0],
        weights[rows],
        tensor([3, 2], INDEX),
        batch.layout[1],
        batch.layout[0],
        "BSND",
        "PA_BSND",
        1,
        3,
    )
    exact(got.flatten(), [*scores_of_positions(batch, weights, 40).argmax(1), -1])
