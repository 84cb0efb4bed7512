"""Splitting, normalising, rotating and storing heads, against float64 formulas."""

import numpy as np
import pytest
from kernel_check import UNWRITTEN, blank, close, exact, host, integers, normal, rng, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu.mem_cache.kv_cache_store import (
    store_kv_cache_prefix_valid_npu_triton,
)
from rushlight._npu.sgl_kernel_npu.norm import split_qkv_rmsnorm_mrope as mrope
from rushlight._npu.sgl_kernel_npu.norm import split_qkv_rmsnorm_rope as split
from rushlight._npu.sgl_kernel_npu.norm import (
    split_qkv_rmsnorm_rope_pos_cache_half_npu as by_position,
)
from rushlight._npu.sgl_kernel_npu.norm.fused_rope_qk_mqa import fused_rope_qk_mqa
from rushlight._npu.sgl_kernel_npu.norm.split_qkv_tp_rmsnorm_rope import split_qkv_tp_rmsnorm_rope

EPS = 1e-2


def rms(x, weight=1, bias=0):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS) * weight + bias


def rotated(x, cos, sin, interleaved=False):
    """As complex numbers. `x` is [tokens, heads, depth], and the others [tokens, pairs]."""
    n, x = cos.shape[1], x.copy()
    a, b = (slice(0, 2 * n, 2), slice(1, 2 * n, 2)) if interleaved else (slice(n), slice(n, 2 * n))
    z = (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)[:, None]
    x[..., a], x[..., b] = z.real, z.imag
    return x


def rotated_by_halves(x, cos, sin):
    """With a column of angles for each rotated element."""
    n = cos.shape[1] // 2
    first, second = rotated(x, cos[:, :n], sin[:, :n]), rotated(x, cos[:, n:], sin[:, n:])
    return np.concatenate([first[..., :n], second[..., n:]], -1)


def heads_of(packed, depth, *counts):
    return np.split(host(packed).reshape(len(packed), -1, depth), np.cumsum(counts)[:-1], 1)


def all_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        close(ours, theirs.reshape(len(theirs), -1))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    "depth, pairs, eps, dtype",
    [
        (128, 64, EPS, torch.bfloat16),
        (96, 16, EPS, torch.float16),
        (23, 5, EPS, torch.float64),
        (576, 32, None, torch.float32),
        (600, 256, EPS, torch.float32),
    ],
)
def test_rope(depth, pairs, eps, dtype, interleaved):
    q, k = normal(19, 9, depth, dtype=dtype), normal(1, 19, depth, dtype=dtype).transpose(0, 1)
    cos, sin, positions = normal(40, pairs), normal(40, pairs), integers(0, 40, 19)
    norm = {"query_weight": normal(depth), "query_bias": normal(depth)} if eps else {}
    got = serving.rope(q, k, cos, sin, positions, interleaved=interleaved, eps=eps, **norm)
    heads = (rms(host(q), *map(host, norm.values())), rms(host(k))) if eps else (host(q), host(k))
    for ours, x in zip(got, heads, strict=True):
        assert ours.dtype == dtype
        close(ours, rotated(x, host(cos)[host(positions)], host(sin)[host(positions)], interleaved))


@pytest.mark.parametrize("neox", [True, False])
def test_fused_rope_and_split(neox):
    packed, cos, sin = normal(5, 8 * 32), normal(5, 16), normal(5, 16)
    q, k, v = heads_of(packed, 32, 4, 2, 2)
    halves = host(cos)[:, :8], host(cos)[:, 8:], not neox
    for got, x in zip(fused_rope_qk_mqa(tensor(q), tensor(k), cos, 16, neox), (q, k), strict=True):
        close(got, rotated(x, *halves))

    def turn(x):
        if neox:
            return rotated_by_halves(x, host(cos), host(sin))
        return rotated(x, host(cos)[:, :8], host(sin)[:, :8], True)

    arguments = packed, sin.view(5, 1, 1, 16), cos.view(5, 1, 1, 16), 128, 64, 32
    all_close(split.split_qkv_rmsnorm_rope(*arguments, is_neox_style=neox), [turn(q), turn(k), v])
    w = normal(4, 32)
    all_close(
        split.split_qkv_rmsnorm_rope(*arguments, EPS, *w, neox),
        [turn(rms(q, *host(w)[::2])), turn(rms(k, *host(w)[1::2])), v],
    )


def test_gated_gemma_split():
    packed, cos, sin, w = normal(3, 8 * 64), normal(3, 16), normal(3, 16), normal(2, 64)
    gated, k, v = heads_of(packed, 64, 6, 1, 1)
    q, k = (
        rotated_by_halves(rms(x, 1 + weight), host(cos), host(sin))
        for x, weight in zip((gated[:, ::2], k), host(w))
    )
    got = split.split_qkvgate_gemma_rmsnorm_rope(packed, sin, cos, 192, 64, 64, 16, EPS, *w)
    all_close(got, [q, k, v, gated[:, 1::2]])


@pytest.mark.parametrize(
    "interleaved, axes", [(False, [0, 0, 0, 0, 0, 1, 1, 2]), (True, [0, 1, 2, 0, 1, 0, 0, 0])]
)
def test_mrope(interleaved, axes):
    gated = interleaved
    packed, table, w = normal(11, (4 + 2 * gated) * 32), normal(3, 11, 16), normal(4, 32)
    q, k, v = heads_of(packed, 32, 2 + 2 * gated, 1, 1)
    q, gate = (q[:, ::2], q[:, 1::2]) if gated else (q, q[:, :0])
    cos, sin = np.split(host(table)[axes * 2, :, np.arange(16)].T, 2, 1)
    arguments = (
        packed,
        w[0],
        w[1],
        table,
        2,
        1,
        32,
        EPS,
        [5, 2, 1],
        interleaved,
        16,
        w[2],
        w[3],
        gated,
    )
    got = mrope.triton_split_qkv_rmsnorm_mrope(*arguments)
    all_close(
        got,
        [
            rotated(rms(q, *host(w)[::2]), cos, sin),
            rotated(rms(k, *host(w)[1::2]), cos, sin),
            v,
            gate,
        ],
    )
    assert [t.shape for t in mrope.triton_split_qkv_rmsnorm_mrope_fake(*arguments)] == [
        t.shape for t in got
    ]


def test_positions_are_clamped_and_the_norm_rounded():
    packed, table, w = normal(4, 64, dtype=torch.bfloat16), normal(9, 16), normal(2, 16)
    q, k, v = heads_of(packed, 16, 2, 1, 1)
    cos, sin = np.split(host(table)[[0, 8, 3, 8]], 2, 1)
    q, k = (host(tensor(rms(x, weight), torch.bfloat16)) for x, weight in zip((q, k), host(w)))
    got = by_position.split_qkv_rmsnorm_rope_pos_cache_half_npu(
        packed, tensor([-1, 8, 3, 9], torch.int64), table, 32, 16, 16, EPS, *w
    )
    for ours, want in zip(got, [rotated(q, cos, sin), rotated(k, cos, sin), v], strict=True):
        exact(ours, host(tensor(want, torch.bfloat16)).reshape(4, -1))


def test_norm_over_all_heads():
    packed, cos, sin, wq, wk = normal(3, 96), normal(3, 8), normal(3, 8), normal(64), normal(16)
    q, k, v = heads_of(packed, 16, 4, 1, 1)
    q, k = (
        rotated(rms(x.reshape(3, -1), host(w)).reshape(x.shape), host(cos)[:, :4], host(sin)[:, :4])
        for x, w in ((q, wq), (k, wk))
    )
    all_close(
        split_qkv_tp_rmsnorm_rope(packed, cos, sin, 64, 16, 16, EPS, wq, wk, 8, 1, None), [q, k, v]
    )


@pytest.mark.parametrize("page_stride", [5, 7])
def test_rope_and_store(page_stride):
    q, k, v = normal(21, 6, 64), normal(21, 3, 64), normal(21, 3, 40)
    cos, sin = normal(21, 32), normal(21, 32)
    keys = blank(3, 6, page_stride, 64).permute(1, 2, 0, 3)[:, :5]
    values = blank(30, 3, 40, dtype=torch.float16)
    slots = rng.permutation(30)[:21]
    slots[[2, 20]] = -1
    got = serving.rope_and_store(q, k, v, cos, sin, None, keys, values, tensor(slots, torch.int32))
    close(got, rotated(host(q), host(cos), host(sin)))
    for cache, rows in (keys, rotated(host(k), host(cos), host(sin))), (values, host(v)):
        want = np.full((30, *rows.shape[1:]), float(UNWRITTEN))
        want[slots[slots >= 0]] = rows[slots >= 0]
        close(cache, want.reshape(cache.shape))


def test_storing_prefixes():
    k, v = (
        integers(-99, 99, 9, 2, 300, dtype=torch.int8),
        integers(-99, 99, 9, 1, 3, dtype=torch.int8),
    )
    keys, values = blank(12, 2, 300, dtype=torch.int8), blank(12, 1, 3, dtype=torch.int8)
    slots = tensor([[7, 2, 99], [-5, 99, 99], [0, 11, 4]], torch.int64)
    assert (
        store_kv_cache_prefix_valid_npu_triton(
            keys, values, k, v, slots, tensor([2, 0, 3], torch.int32)
        )
        is None
    )
    for cache, rows in (keys, k), (values, v):
        want = np.full(cache.shape, UNWRITTEN)
        want[[7, 2, 0, 11, 4]] = host(rows)[[0, 1, 6, 7, 8]]
        exact(cache, want)


def test_storing_rows_of_the_cache_itself():
    keys, values = normal(70, 1, 8), normal(70, 1, 8)
    want = host(keys)[::-1]
    assert (
        serving.store_kv(keys, values, keys, values, tensor(np.arange(70)[::-1], torch.int64))
        is None
    )
    exact(keys, want)


@pytest.mark.parametrize("bad", [4, -2, 2**40])
def test_bad_indices(bad):
    x, memory = normal(2, 1, 8), blank(2, 8, 1, 8)
    indices = tensor([1, bad], torch.int64)
    with pytest.raises(IndexError, match=f"slot {bad} is not one of the cache's 4"):
        serving.store_kv(x, x, memory[0, 2:6], memory[1, 2:6], indices)
        host(memory)
    assert (np.delete(host(memory), 3, 1) == UNWRITTEN).all()
    with pytest.raises(IndexError, match=f"position {bad} is not"):
        host(serving.rope(x, x, normal(4, 4), normal(4, 4), indices)[0])


def test_no_tokens():
    got = split.split_qkv_rmsnorm_rope(normal(0, 64), normal(0, 16), normal(0, 16), 32, 16, 16)
    assert [t.shape for t in got] == [(0, 32), (0, 16), (0, 16)]


def test_refusals():
    x, table, slots = normal(3, 2, 8), normal(3, 4), integers(0, 3, 3)
    for call, words in [
        (lambda: serving.rope(x[0], x, table, table), "'heads' must have shape"),
        (lambda: serving.rope(x, x[:2], table, table), "'heads' must have shape"),
        (lambda: serving.rope(x, x, table[:2], table[:2]), "'cos' must have shape"),
        (lambda: serving.rope(x, x, table, table[:, :2]), "'sin' must have shape"),
        (lambda: serving.rope(x, x, normal(3, 5), normal(3, 5)), "5 pairs"),
        (lambda: serving.rope(x, x, table, table, key_weight=normal(8)), "needs 'eps'"),
        (
            lambda: serving.store_kv(x, x, blank(5, 2, 7), blank(5, 2, 8), slots),
            "'cache' must have",
        ),
        (lambda: serving.store_kv(x, x, blank(5, 2, 8).int(), blank(5, 2, 8), slots), "must hold"),
        (lambda: serving.store_kv(x, x, x[:1].expand(4, 2, 8), x, slots), "share one memory"),
        (lambda: serving.mrope_angles(normal(3, 2, 8), [1, 1, 1]), "do not cover"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
    with pytest.raises(ValueError, match="needs shape"):
        split.split_qkv_rmsnorm_rope(normal(3, 60), table, table, 32, 16, 16)
