"""`scaled_dot_product_attention`, against PyTorch."""

import numpy as np
import pytest
from op_check import DEVICES, FLOATS, bools, case, check_all, floats, refusal, values

import rushlight

INF = float("inf")


def attend(**options):
    def run(torch, q, k, v, mask=None):
        fixed = None if mask is None else mask.detach()
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, fixed, **options)

    return run


def heads(queries, keys, depth=16, batch=(2, 2)):
    return floats(*batch, queries, depth), floats(*batch, keys, depth), floats(*batch, keys, depth)


def packed(torch, qkv):
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
    return attend(is_causal=True)(torch, q, k, v)


def lowest_mask(torch, q, k, v, seen):
    mask = torch.zeros(seen.shape, dtype=q.dtype).masked_fill(~seen, torch.finfo(q.dtype).min)
    return attend()(torch, q, k, v, mask)


def learned_mask(torch, q, k, v, mask):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def tangent(torch, q, k, v, direction):
    return torch.func.jvp(lambda x: attend(is_causal=True)(torch, x, k, v), (q,), (direction,))


SIZES = [(5, 5), (70, 150), (150, 70), (260, 260)]
HALF_BLIND = [[True, False, True], [False, False, False]]

# PyTorch's fused kernel has no second derivative, so those cases have three dimensions.
CASES = [
    *(case(f"plain-{n}", attend(), *heads(*n, batch=(1, 2))) for n in SIZES),
    *(case(f"causal-{n}", attend(is_causal=True), *heads(*n, batch=(1, 2))) for n in SIZES),
    case("decode", attend(), *heads(1, 150)),
    # With one key in sight, the true gradient of the query is zero and the rest is rounding.
    case("decode-causal", attend(is_causal=True), *heads(1, 150), order=0),
    case("one-key", attend(), *heads(1, 1), order=0),
    case("one-head", attend(is_causal=True), *heads(150, 150, batch=(1, 1))),
    case("dtypes", attend(is_causal=True), *heads(140, 140, 64, (1, 1)), dtypes=FLOATS),
    case("dtypes-decode", attend(), *heads(1, 40, 64), dtypes=FLOATS),
    *(
        case(f"depth-{n}", attend(), *heads(20, 20, n, (1, 1)), dtypes=("float32", "bfloat16"))
        for n in (3, 80, 256, 300)
    ),
    case("value-depth", attend(scale=0.3), *heads(9, 7)[:2], floats(2, 2, 7, 40)),
    case("negative-scale", attend(scale=-0.3, is_causal=True), *heads(9, 7, batch=(2,))),
    case("packed", packed, floats(2, 9, 3, 4, 8)),
    case("strided-depth", lambda torch, *x: attend()(torch, *(t.mT for t in x)), *heads(9, 9, 9)),
    case("of-sum", lambda *x: attend()(*x).sum(), *heads(9, 7)),
    *(
        case(
            f"grouped-{n}",
            attend(enable_gqa=True, is_causal=n > 1),
            floats(2, 6, n, 16),
            *heads(n, 9)[1:],
        )
        for n in (1, 9)
    ),
    case("shared-head", attend(), floats(2, 3, 5, 16), *heads(5, 9, batch=(2, 1))[1:]),
    case("shared-batch", attend(), floats(2, 3, 5, 16), *heads(5, 9, batch=(1, 3))[1:]),
    case("matrices", attend(), *heads(5, 9, batch=())),
    case("five-dimensions", attend(), *heads(5, 9, batch=(2, 3, 2)), bools(3, 1, 5, 9)),
    *(
        case(f"{kind.__name__}-mask-{shape}", attend(), *heads(70, 90), kind(*shape))
        for kind in (bools, floats)
        for shape in [(70, 90), (2, 1, 1, 90), (2, 2, 70, 90), (70, 1)]
    ),
    *(
        case(
            f"blocks-{causal}-{n}",
            attend(is_causal=causal),
            *heads(*n, 64, (1, 3)),
            dtypes=("bfloat16",),
        )
        for causal, n in [(True, (300, 300)), (False, (200, 270))]
    ),
    case(
        "blocks-mask", attend(), *heads(200, 144, 32, (1, 2)), bools(200, 144), dtypes=("float16",)
    ),
    case("long-decode", attend(), *heads(1, 1300, batch=(1, 2)), order=0),
    case("long-few", attend(), *heads(3, 1100, batch=(2, 1)), floats(3, 1100), order=0),
    case(
        "long-grouped-decode",
        lambda torch, *x: attend(enable_gqa=True)(
            torch, *x, torch.arange(1300, device=x[0].device)[None] > 700
        ),
        floats(1, 8, 1, 32),
        *heads(1, 1300, 32, (1, 2))[1:],
        dtypes=("bfloat16",),
        order=0,
    ),
    case("decode-mask", attend(), *heads(1, 90), bools(2, 1, 1, 90)),
    case("narrow-mask", attend(), *heads(20, 24), bools(20, 24), dtypes=("bfloat16",)),
    case("narrow-float-mask", attend(), *heads(20, 24), floats(20, 24), dtypes=("float16",)),
    case("blind-query", attend(), *heads(2, 3), values(HALF_BLIND, "bool")),
    case("blind-query-float", attend(), *heads(2, 3), values([[0, -INF, 1], [-INF] * 3])),
    case("lowest-mask", lowest_mask, *heads(2, 3, batch=(2,)), values(HALF_BLIND, "bool")),
    case("learned-mask", learned_mask, *heads(5, 9), floats(2, 1, 5, 9)),
    case("twice", attend(is_causal=True), *heads(5, 9, batch=(2,)), order=2),
    case("twice-masked", attend(), *heads(2, 3, batch=(2,)), values(HALF_BLIND, "bool"), order=2),
    case("forward-mode", tangent, *heads(5, 9, batch=(2,)), floats(2, 5, 16), order=0),
    case("drops-all", attend(dropout_p=1.0), *heads(5, 9)),
    case("no-queries", attend(), *heads(0, 9)),
    case("no-keys", attend(), *heads(5, 0)),
    case("no-batch", attend(), *heads(5, 9, batch=(0, 2))),
    refusal("depths", attend(), floats(2, 2, 5, 8), *heads(5, 9)[1:]),
    refusal("ungrouped", attend(), floats(2, 6, 5, 16), *heads(5, 9)[1:]),
    refusal("groups", attend(enable_gqa=True), floats(2, 3, 5, 16), *heads(5, 9)[1:]),
    refusal("mask-shape", attend(), *heads(5, 9), bools(5, 8)),
    refusal("dtypes", lambda torch, q, k, v: attend()(torch, q, k, v.double()), *heads(5, 9)),
]

test_attention = check_all(CASES)


@pytest.mark.parametrize("device", [*DEVICES, "meta"])
def test_output_is_laid_out_like_the_query(device):
    q = rushlight.zeros(2, 9, 4, 8, device=device).transpose(1, 2)
    assert attend()(rushlight, q, q, q).transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 2e-2)])
def test_dropout_on_a_gpu_drops_the_same_weights_in_every_pass(dtype, tolerance):
    queries, keys, p = 200, 64, 0.25
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((1, 3, n, 64)) for n in (queries, keys, keys, queries)]
    q, k, v, upstream = (
        rushlight.tensor(x, device="cuda").to(getattr(rushlight, dtype)) for x in arrays
    )
    inputs = [x.requires_grad_() for x in (q, k, v)]

    def dropped(value, seed=1):
        rushlight.manual_seed(seed)
        return attend(dropout_p=p)(rushlight, q, k, value)

    # Values that are the identity show the weights themselves.
    identity = rushlight.eye(keys, device="cuda", dtype=q.dtype).expand(1, 3, keys, keys)
    kept = (dropped(identity) != 0).cpu()
    assert abs(kept.double().mean().item() - (1 - p)) < 0.01
    others = [(dropped(identity, 2) != 0).cpu()]
    others += [kept.roll(shift, dim) for dim in (1, 2, 3) for shift in (1, 8, 16)]
    for other in others:
        assert abs((kept & other).double().mean().item() - (1 - p) ** 2) < 0.015

    wide = [x.detach().cpu().double().requires_grad_() for x in inputs]
    want = ((wide[0] @ wide[1].mT / 8).softmax(-1) * kept / (1 - p)) @ wide[2]
    expected = [want, *rushlight.autograd.grad(want, wide, upstream.cpu().double())]
    for create_graph in (False, True):
        out = dropped(v)
        gradients = rushlight.autograd.grad(out, inputs, upstream, create_graph=create_graph)
        for got, right in zip([out, *gradients], expected):
            assert (got.cpu() - right).abs().max() < tolerance * right.abs().max()
