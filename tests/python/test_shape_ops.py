"""Ops that copy elements into a new arrangement, against PyTorch."""

import os
import subprocess
import sys

import pytest
from op_check import DEVICES, case, check_all, floats, ints, refusal

WIDTHS = ("float32", "float64", "bfloat16", "int8", "bool")


def pad(torch, *arguments):
    return torch.nn.functional.pad(*arguments)


def channels_last(torch, x):
    joined = torch.cat([x.contiguous(memory_format=torch.channels_last)] * 2, 1)
    return joined, joined.stride()


CASES = [
    case(
        "cat",
        lambda torch, a, b: torch.cat([a, b], 1),
        floats(3, 5, 2),
        floats(3, 1, 2),
        dtypes=WIDTHS,
        order=2,
    ),
    case(
        "cat-cache",
        lambda torch, a, b: torch.cat([a, b.transpose(1, 2)], -2),
        floats(2, 3, 70, 64),
        floats(2, 2, 3, 64),
        dtypes=WIDTHS,
    ),
    case(
        "cat-halves",
        lambda torch, x: torch.cat([-x[..., 8:], x[..., :8]], -1),
        floats(2, 3, 40, 16),
    ),
    case("cat-many", lambda torch, x: torch.cat(x.split(2, 1)[::-1], 1), floats(3, 21)),
    case("cat-threads", lambda torch, a, b: torch.cat([a, b], 1), floats(20, 3000), floats(20, 5)),
    case(
        "cat-transposed",
        lambda torch, a, b: torch.cat([a.t(), b.t(), a.t()]),
        floats(40, 50),
        floats(40, 2),
    ),
    case(
        "cat-rank-6",
        lambda torch, x: torch.cat([x[:, :2, :2, :2, :2, :2]] * 2, 3),
        floats(2, 3, 3, 3, 3, 3),
    ),
    case(
        "cat-expanded",
        lambda torch, a, b: torch.cat([a.expand(4, 3), b.expand(4, 2)], 1),
        floats(3),
        floats(4, 1),
    ),
    case("cat-promotes", lambda torch, a, i: torch.cat([i, a, a.half()]), floats(3), ints(2)),
    case(
        "cat-placeholder",
        lambda torch, e, x: (torch.cat([e, x], -2), torch.cat([e, e], 3)),
        floats(0),
        floats(2, 3, 4),
    ),
    case("cat-empty", lambda torch, e, x: torch.concat([e, x, e]), floats(0, 3), floats(2, 3)),
    case("cat-channels-last", channels_last, floats(2, 3, 4, 5)),
    case(
        "stack",
        lambda torch, a, b: [torch.stack([a, b, a], d) for d in (0, 1, -1)],
        floats(3, 4),
        floats(3, 4),
    ),
    case("stack-scalars", lambda torch, x: torch.stack(x.unbind()), floats(7)),
    case(
        "stack-variants",
        lambda torch, x: [
            f([y, y])
            for f in (torch.hstack, torch.vstack, torch.dstack, torch.column_stack)
            for y in (x, x[0], x[0, 0])
        ],
        floats(2, 3),
    ),
    case(
        "atleast",
        lambda torch, x: [
            torch.atleast_1d(x[0]),
            torch.atleast_2d(x, x[0]),
            torch.atleast_3d([x, x[None]]),
        ],
        floats(3),
    ),
    case(
        "meshgrid",
        lambda torch, a, b: [torch.meshgrid(a, b, a[0], indexing=i) for i in ("ij", "xy")],
        floats(2),
        floats(3),
    ),
    case(
        "broadcast_tensors",
        lambda torch, a, b: torch.broadcast_tensors(a, b),
        floats(2, 1),
        floats(3),
    ),
    case(
        "pad",
        lambda torch, x: pad(torch, x, (1, 2, 0, 3), "constant", 1),
        floats(2, 3, 4),
        dtypes=WIDTHS,
        order=2,
    ),
    case(
        "pad-cuts",
        lambda torch, x: (pad(torch, x, (-1, 2, 1, -2)), pad(torch, x, (-4, 1))),
        floats(3, 4),
    ),
    *(
        case(
            f"pad-{mode}",
            lambda torch, x, mode=mode: [
                pad(torch, x, p, mode) for p in ((2, 1, 0, 2), (-1, 3, 1, 1, 1, 0))
            ],
            floats(2, 3, 4, 5),
            order=2,
        )
        for mode in ("reflect", "replicate", "circular")
    ),
    case(
        "flip",
        lambda torch, x: [x.flip(d) for d in ([0], [2], [0, 1, 2], [])],
        floats(3, 4, 20),
        dtypes=WIDTHS,
    ),
    case(
        "flip-wide",
        lambda torch, x: (x.flipud(), x.fliplr(), x.t().flip(1), x[:0].flip(0), x[0, 0].flip(0)),
        floats(3, 1100),
    ),
    case(
        "roll",
        lambda torch, x: (x.roll(5), x.roll((-1, 9), (0, 1)), x.roll(0, 1), x[:0].roll(1, 0)),
        floats(3, 4),
    ),
    case(
        "repeat",
        lambda torch, x: (x.repeat(2, 1, 3), x.t().repeat(1, 1), x.repeat(0, 2), x.tile(2)),
        floats(3, 4),
        order=2,
    ),
    case(
        "repeat_interleave",
        lambda torch, x: (
            x.repeat_interleave(2),
            x.repeat_interleave(3, 0),
            x.repeat_interleave(0, -1),
        ),
        floats(3, 4),
    ),
    case(
        "tril",
        lambda torch, x: [x.tril(d) for d in (0, -2, 130, -(2**62))],
        floats(2, 19, 150),
        dtypes=WIDTHS,
    ),
    case("triu", lambda torch, x: [x.t().triu(d) for d in (1, -40, 2**62)], floats(70, 600)),
    case("triu-in-place", lambda torch, x: (x * 1).triu_(), floats(3, 3), order=2),
    case(
        "diag",
        lambda torch, x: (x.diag(1), x[0].diag(-2), x.diagflat(), x.diag_embed(1, 2, 0)),
        floats(3, 4),
    ),
    case("rot90", lambda torch, x: [x.rot90(k, (2, 0)) for k in range(-1, 4)], floats(2, 3, 4)),
    case("trace", lambda torch, x: x.trace(), floats(3, 4), dtypes=("float32", "int8")),
    case(
        "triangle-indices",
        lambda torch: (
            torch.tril_indices(4, 3, -1),
            torch.triu_indices(3, 5, 1),
            torch.triu_indices(0, 2),
        ),
    ),
    refusal("cat-nothing", lambda torch: torch.cat([])),
    refusal("cat-scalars", lambda torch, x: torch.cat([x, x]), floats()),
    refusal("cat-shapes", lambda torch, x: torch.cat([x, x.t()]), floats(2, 3)),
    refusal("cat-dim", lambda torch, x: torch.cat([x, x], 2), floats(2, 3)),
    refusal("stack-shapes", lambda torch, x: torch.stack([x, x[0]]), floats(2, 3)),
    refusal("meshgrid-matrix", lambda torch, x: torch.meshgrid(x, x, indexing="ij"), floats(2, 3)),
    refusal("pad-odd", lambda torch, x: pad(torch, x, (1,)), floats(2, 3)),
    refusal("pad-cuts-too-much", lambda torch, x: pad(torch, x, (-2, -2)), floats(2, 3)),
    refusal("pad-mode", lambda torch, x: pad(torch, x, (1, 1), "mirror"), floats(2, 3)),
    refusal(
        "pad-reflects-too-far", lambda torch, x: pad(torch, x, (3, 1), "reflect"), floats(2, 3)
    ),
    refusal("flip-twice", lambda torch, x: x.flip(0, 0), floats(2)),
    refusal("roll-dims", lambda torch, x: x.roll((1, 2), 0), floats(2)),
    refusal("repeat-short", lambda torch, x: x.repeat(2), floats(2, 3)),
    refusal("tril-vector", lambda torch, x: x.tril(), floats(2)),
]

test_matches_pytorch = check_all(CASES)

DECODING = """
import sys, rushlight as torch
torch.set_default_device(sys.argv[1])
table, cache, ids = torch.zeros(9, 256), torch.zeros(4 * 1024 * 64), torch.zeros(1024).long()

def step(length):
    tokens = ids[:length][None]
    new = torch.embedding(table, tokens).view(1, length, 4, 64).transpose(1, 2)
    torch.cat([cache[:0], new], -2)
    torch.cat([cache[: 256 * length].view(1, 4, length, 64), new[:, :, -1:]], -2)
    torch.cat([tokens, tokens[:, :1]], -1).cumsum(-1)

step(8)
print("warm", file=sys.stderr, flush=True)
for length in (1, 2, 3, 16, 17, 255, 1000, 1024):
    step(length)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_growing_cache_needs_no_new_kernel(device):
    log = subprocess.run(
        [sys.executable, "-c", DECODING, device],
        env=os.environ | {"RUSHLIGHT_DEBUG": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    first, later = log.split("warm\n")
    assert " cat " in first
    assert later == ""
