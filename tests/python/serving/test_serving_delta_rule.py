"""The gated delta rule and the triangular inverse, against float64 formulas."""

import itertools

import numpy as np
import pytest
from basics import sigmoid
from kernel_check import blank, close, exact, host, normal, rng, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu.fla import (
    chunk,
    chunk_delta_h,
    chunk_o,
    chunk_scaled_dot_kkt,
    cumsum,
    fused_gdn_gating,
    fused_sigmoid_gating_recurrent,
    kda_chunk_delta_h,
    kda_gate,
    kda_prefill,
    kda_target_verify,
    mega_chunk_gdn,
    solve_tril,
    utils,
    wy_fast,
)

INDEX = torch.int32
RULES = [serving.delta_rule, serving.chunked_delta_rule]


def unit(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def formula(q, k, v, g, beta, state, scale=None):
    """One sequence from a state [heads, V, K]. Gives its outputs and the state after each token."""
    heads = v.shape[1]
    q, k, g = (x.repeat(heads // x.shape[1], 1) for x in (q, k, g))
    out, states = np.zeros_like(v), np.zeros((len(v), *state.shape))
    for t in range(len(v)):
        state = state * np.exp(g[t]).reshape(heads, 1, -1)
        change = (v[t] - np.einsum("hvk,hk->hv", state, k[t])) * beta[t][:, None]
        states[t] = state = state + change[:, :, None] * k[t][:, None]
        out[t] = np.einsum("hvk,hk->hv", state, q[t]) * (scale or q.shape[2] ** -0.5)
    return out, states


class Batch:
    """Packed sequences, and a pool with a spare state."""

    def __init__(self, lengths, heads=(1, 2), depths=(16, 16), dtype=torch.float32, channels=()):
        self.ends = np.cumsum([0, *lengths])
        self.starts, tokens = tensor(self.ends, INDEX), sum(lengths)
        self.q, self.k = (
            tensor(unit(rng.standard_normal((tokens, heads[0], depths[0]))), dtype) for _ in "qk"
        )
        self.v = normal(tokens, heads[1], depths[1], dtype=dtype)
        real = torch.promote_types(dtype, torch.float32)
        self.g = tensor(-0.1 * rng.random((tokens, heads[1], *channels)), real)
        self.beta = tensor(rng.random((tokens, heads[1])), dtype)
        self.pool = normal(len(lengths) + 1, heads[1], *depths[::-1], dtype=real)

    @property
    def tokens(self):
        return self.q, self.k, self.v, self.g, self.beta

    def wanted(self, slots, scale=None, **changed):
        """The outputs, the pool afterwards, and each token's state."""
        given = dict(zip(("q", "k", "v", "g", "beta"), map(host, self.tokens))) | changed
        pool, results = host(self.pool), []
        for slot, span in zip(slots, itertools.pairwise(self.ends)):
            first = pool[slot] * (slot >= 0)
            results.append(formula(*(x[slice(*span)] for x in given.values()), first, scale))
            if slot >= 0 and span[1] > span[0]:
                pool[slot] = results[-1][1][-1]
        out, states = map(np.concatenate, zip(*results))
        return out, pool, states


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
@pytest.mark.parametrize(
    ("lengths", "heads", "depths", "dtype"),
    [
        ([70, 0, 3, 2], (1, 2), (64, 80), torch.bfloat16),
        ([5, 0, 64, 1], (2, 2), (12, 10), torch.float32),
        ([2, 0, 1, 66], (1, 1), (8, 5), torch.float64),
    ],
    ids=str,
)
def test_ragged_batches(rule, lengths, heads, depths, dtype):
    batch, slots = Batch(lengths, heads, depths, dtype), [3, 0, -1, 1]
    out, pool, _ = batch.wanted(slots)
    close(rule(*batch.tokens, batch.pool, tensor(slots, INDEX), batch.starts), out)
    close(batch.pool, pool, 1e-2 if dtype == torch.bfloat16 and rule is RULES[1] else None)


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
def test_equal_lengths_without_a_state_or_a_decay(rule):
    batch = Batch([18, 18])
    batch.pool.zero_()
    q, k = 3 * batch.q, 2 * batch.k
    out, _, _ = batch.wanted([0, 1], 0.5, q=unit(host(q)), k=unit(host(k)), g=0 * host(batch.g))
    q, k, v, beta = (x.unflatten(0, (2, 18)) for x in (q, k, batch.v, batch.beta))
    close(rule(q, k, v, None, beta, scale=0.5, normalize=True).flatten(0, 1), out)


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
def test_stray_tokens_give_zeros_and_a_decay_may_be_total(rule):
    batch = Batch([2, 9, 3])
    batch.g[5] = -np.inf
    out, _, _ = batch.wanted([2, 0, 1])
    out[:2] = out[11:] = 0
    close(rule(*batch.tokens, batch.pool, None, batch.starts[1:3]), out)


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
def test_bad_indices_raise_and_write_nothing(rule):
    batch = Batch([4])
    before = host(batch.pool)
    with pytest.raises(IndexError, match="slot 2 is not one"):
        rule(*batch.tokens, batch.pool, tensor([2], INDEX), batch.starts).cpu()
    with pytest.raises(IndexError, match="from 0 to 5"):
        rule(*batch.tokens, batch.pool, tensor([0], INDEX), tensor([0, 5], INDEX)).cpu()
    with pytest.raises(RuntimeError, match="'state' must have shape"):
        rule(*batch.tokens, batch.pool[:, :1], None, batch.starts)
    exact(batch.pool, before)


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
def test_a_graph_follows_new_starts_and_slots(rule, device):
    if device == "cpu":
        pytest.skip("only a GPU has graphs")
    batch, graph = Batch([3, 0, 66]), torch.cuda.CUDAGraph()
    out, pool, _ = batch.wanted([2, 1, 0])
    slots, starts = tensor([0, 1, 3], INDEX), tensor([0, 1, 2, 3], INDEX)
    with torch.cuda.graph(graph):
        got = rule(*batch.tokens, batch.pool, slots, starts)
    slots.copy_(tensor([2, 1, 0], INDEX))
    starts.copy_(batch.starts)
    graph.replay()
    close(got, out)
    close(batch.pool, pool)


@pytest.mark.parametrize("channels", [(), (16,)], ids=str)
def test_fused_gates_on_a_transposed_pool(channels):
    batch, slots = Batch([1, 3, 1], depths=(16, 40), channels=channels), [2, 0, -1]
    gate, rate, bias = 10 * normal(*batch.g.shape), normal(2), normal(2, *channels)
    decay = np.logaddexp(0, 2 * (host(gate) + host(bias))) / 2
    decay *= -np.exp(host(rate)).reshape(2, *[1] * len(channels))
    out, pool, _ = batch.wanted(slots, g=decay, beta=sigmoid(host(batch.beta)))
    source = batch.pool.mT.contiguous()
    got = fused_sigmoid_gating_recurrent.fused_sigmoid_gating_delta_rule_update_npu(
        *(rate, gate.flatten(1), bias.flatten(), 2.0, 20.0),
        *(2 * batch.q[None], 3 * batch.k[None], batch.v[None], batch.beta),
        *(source, tensor(slots, INDEX), None, True, batch.starts, bool(channels)),
    )
    close(got[0], out)
    close(source.mT, pool)
    if channels:
        close(kda_gate.fused_kda_gate_npu(gate.flatten(1), rate, 16, gate_bias=bias, beta=2), decay)
    else:
        g, beta = fused_gdn_gating.fused_gdn_gating_npu(rate, gate, batch.beta, bias, 2.0)
        close(g, decay[None])
        close(beta, sigmoid(host(batch.beta))[None])


def test_drafts_with_a_bounded_decay_for_each_channel():
    batch = Batch([3, 3])
    gate, rate, bias, snapshots = normal(6, 1, 16), normal(1), normal(16), blank(3, 3, 2, 16, 16)
    decay = -5 * sigmoid(np.exp(host(rate)) * (host(gate) + host(bias)))
    out, _, states = batch.wanted([2, 0], g=decay, beta=sigmoid(host(batch.beta)))
    before, wanted = host(batch.pool), host(snapshots)
    wanted[1] = states[:3]
    got = kda_target_verify.kda_target_verify_npu(
        A_log=rate,
        dt_bias=bias,
        a=gate,
        b=batch.beta,
        lower_bound=-5,
        **{name: x[None] for name, x in zip("qkv", batch.tokens)},
        initial_state_source=batch.pool,
        initial_state_indices=tensor([2, 0], INDEX),
        intermediate_states_buffer=snapshots,
        intermediate_state_indices=tensor([1, -1], INDEX),
        cache_steps=3,
    )
    close(got[0], out)
    close(snapshots, wanted)
    exact(batch.pool, before)


def test_the_operator_resumes_from_accepted_drafts():
    batch = Batch([3, 3])
    state, drafts = batch.pool.clone(), normal(9, 2, 16, 16)
    batch.pool[0] = drafts[1]
    out, _, states = batch.wanted([2, 0], 0.3, beta=sigmoid(host(batch.beta)))
    out[5], wanted = 0, host(drafts)
    wanted[[6, 7, 8, 0, 1]] = states[:5]
    mixed = torch.cat([x.flatten(1) for x in batch.tokens[:3]], 1).view(2, 3, -1)
    places, beta = tensor([[6, 7, 8], [0, 1, 2]], INDEX), batch.beta.view(2, 3, 2)
    lengths, slots, accepted = (tensor(x, INDEX) for x in ([3, 2], [2, 0], [1, 2]))
    rule = torch.ops.npu.recurrent_gated_delta_rule
    got = rule(mixed, state, beta, 0.3, lengths, places, 1, 2, drafts, slots, accepted, batch.g)
    close(got.flatten(0, 1), out)
    close(drafts, wanted)

    g = batch.g.view(2, 3, 2)[:, :1]
    rule(mixed[:, :1], batch.pool, beta[:, :1], 0.3, accepted * 0 + 1, slots[:, None], 1, 2, g=g)
    close(batch.pool[[2, 0]], states[[0, 3]])
    with pytest.raises(IndexError, match="a length is 4"):
        rule(mixed, drafts, beta, 0.3, lengths + 1, places, 1, 2).cpu()


@pytest.mark.parametrize("rule", RULES, ids=["recurrent", "chunked"])
def test_batches_with_nothing_in_them(rule):
    batch = Batch([2])
    before, (q, k, v, g, beta) = host(batch.pool), batch.tokens
    exact(rule(*batch.tokens, batch.pool, None, batch.starts[:1]), np.zeros(v.shape))
    assert rule(*(x[None, :0] for x in batch.tokens), batch.pool).shape == (1, 0, 2, 16)
    assert rule(q, k, v[..., :0], g, beta, batch.pool[:, :, :0], None, batch.starts).numel() == 0
    exact(batch.pool, before)


def test_the_chunked_aliases():
    batch = Batch([70, 0, 9])
    out, pool, states = batch.wanted(range(3))
    q, k, v, g, beta = tokens = [x[None] for x in batch.tokens]
    first, starts = batch.pool[:3].mT, batch.starts
    got, final, h = chunk.chunk_gated_delta_rule_npu(
        2 * q, 3 * k, v, g, beta, None, first, True, starts, use_qk_l2norm_in_kernel=True
    )
    close(got[0], out)
    close(final.mT, pool[:3])
    close(h[0].mT, np.stack([host(batch.pool[0]), states[63], host(batch.pool[2])]))
    close(chunk.chunk_gated_delta_rule_npu_native(*tokens, None, first, True, starts)[0][0], out)

    sums = cumsum.chunk_local_cumsum(g, 64, cu_seqlens=starts)
    gram = chunk_scaled_dot_kkt.chunk_scaled_dot_kkt_fwd_npu(k, beta, sums, starts)
    inverse = solve_tril.solve_tril_npu(gram, starts)
    w, u = wy_fast.recompute_w_u_fwd_npu(k, v, beta, sums, inverse, starts)
    h, new, _ = chunk_delta_h.chunk_gated_delta_rule_fwd_h_npu(
        k, w, u, sums, first, cu_seqlens=starts
    )
    close(chunk_o.chunk_fwd_o_npu(q, k, new, h, sums, cu_seqlens=starts)[0], out)


def test_other_chunk_sizes():
    batch = Batch([40], (1, 1), dtype=torch.float16)
    out, pool, _ = batch.wanted([0])
    tokens, first = [x[None] for x in batch.tokens], batch.pool[:1].mT
    mega = mega_chunk_gdn.run_mega_chunk_gdn(*tokens, None, first, True, None)
    native = chunk.chunk_gated_delta_rule_native(
        *tokens, 16, first[0], True, tri_inv_fn=chunk.fast_inv_tril
    )
    for got, final in (mega[1:4:2], native):
        close(got[0], out)
        close(final.mT, pool[:1], 2e-3)


def test_the_stages_for_a_decay_by_channel():
    batch = Batch([70], (1, 1), channels=(16,))
    out, pool, _ = batch.wanted([1])
    q, k, v, g, beta = (x[None] for x in batch.tokens)
    sums = cumsum.chunk_local_cumsum(g, 64, scale=np.log2(np.e))
    gram, scores = np.zeros((2, 1, 70, 1, 64))
    for span in (slice(0, 64), slice(64, 70)):
        qs, ks, gs, betas = (host(x)[0, span, 0] for x in (q, k, sums, beta))
        faded = ks * 2 ** (gs[:, None] - gs)
        gram[0, span, 0, : len(ks)] = np.einsum("i,id,ijd->ij", betas, ks, faded)
        scores[0, span, 0, : len(ks)] = np.einsum("id,ijd->ij", qs, faded) / 4
    w, u, kg = kda_prefill.recompute_w_u_fwd_npu(
        k, v, beta, solve_tril.solve_tril_npu(tensor(gram)), sums
    )
    h, new = kda_chunk_delta_h.chunk_gated_delta_rule_fwd_h_npu(
        kg, w, u, None, sums, batch.pool, tensor([1], INDEX), use_exp2=True
    )
    got = blank(*v.shape)
    kda_prefill.chunk_gla_fwd_o_gk_npu(q, new, sums, tensor(scores), h, got, 0.25)
    close(got[0], out)
    close(batch.pool, pool)


def test_sums_backwards_with_heads_first():
    g = normal(2, 3, 6)
    wanted = [x[..., ::-1].cumsum(2)[..., ::-1] for x in np.split(host(g), [4], 2)]
    close(cumsum.chunk_local_cumsum(g, 4, True, head_first=True), np.concatenate(wanted, 2))


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, torch.float32), (23, torch.float64), (128, torch.float16)], ids=str
)
def test_triangular_inverse(n, dtype):
    x = normal(2, 1, n, n, dtype=dtype) / 8
    wanted = np.linalg.inv(np.eye(n) + np.tril(host(x), -1))
    close(torch.ops.npu.triangular_inverse(x), wanted)
    close(torch.ops.npu.triangular_inverse(x.tril().mT), wanted)
    ones = tensor(np.tri(n), dtype)
    exact(serving.triangular_inverse(ones), np.eye(n) - np.eye(n, k=-1))


def test_inverses_of_partial_chunks():
    x, wanted = normal(1, 45, 2, 32) / 4, np.zeros((45, 2, 32))
    for start, end in [(0, 32), (32, 37), (37, 44)]:
        lower = np.tril(host(x)[0, start:end, :, : end - start].swapaxes(0, 1), -1)
        inverse = np.linalg.inv(np.eye(end - start) + lower)
        wanted[start:end, :, : end - start] = inverse.swapaxes(0, 1)
    close(solve_tril.solve_tril_npu(x, tensor([0, 37, 37, 44], torch.int64))[0], wanted)
    with pytest.raises(IndexError, match="from 9 to 3"):
        serving.chunk_inverse(x, tensor([0, 9, 3, 45], INDEX)).cpu()
    with pytest.raises(IndexError, match="to 45"):
        serving.chunk_inverse(x, tensor([-(2**63), 45], torch.int64)).cpu()


def test_helpers():
    starts = tensor([0, 5, 5, 7], INDEX)
    exact(utils.prepare_chunk_indices(starts, 4), [[0, 0], [0, 1], [2, 0]])
    starts[1] = 2
    exact(utils.prepare_chunk_indices(starts, 4), [[0, 0], [1, 0], [2, 0]])
    qkvz, ba = tensor([np.arange(12)]), tensor([np.arange(8)])
    grouped = [[[0, 6, 1, 7, 2, 3, 8, 9]], [[[4], [5], [10], [11]]], [[0, 1, 4, 5]], [[2, 3, 6, 7]]]
    plain = [[np.arange(8)], [[[8], [9], [10], [11]]], [[0, 1, 2, 3]], [[4, 5, 6, 7]]]
    for split, wanted in (
        (utils.fused_qkvzba_split_reshape_cat, grouped),
        (utils.fused_qkvzba_split_reshape_cat_contiguous, plain),
    ):
        for got, part in zip(split(qkvz, ba, 2, 4, 1, 1), wanted, strict=True):
            exact(got, part)
