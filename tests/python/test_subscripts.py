"""`x[...]` and `x[...] = value`, against PyTorch: chosen cases, and seeded random ones."""

import random

import numpy as np
import pytest
import torch as reference
from op_check import DEVICES, bools, case, check_all, floats, ints, refusal

import rushlight


def assigned(x, index, value):
    y = x * 1
    y[index] = value
    return y


def augmented(torch, x, i):
    y = x * 1
    y[:, i] += 2 * x[:, :1]
    y[y > 1] *= 3
    return y


CASES = [
    case(
        "basic",
        lambda torch, x: (x[1], x[-1, 1:], x[..., ::2], x[None, :, None, 1], x[5:], x[()]),
        floats(3, 4, 5),
    ),
    case(
        "neighbours",
        lambda torch, x, i, j: x[:, i, j],
        floats(2, 4, 5, 9),
        ints(3, 1, low=-4, high=4),
        ints(2, high=5),
        order=2,
    ),
    case(
        "apart", lambda torch, x, i: x[i, :, i], floats(4, 2, 4, 3), ints(5, high=4, dtype="int32")
    ),
    case(
        "lists",
        lambda torch, x: (
            x[[2, 0]],
            x[[]],
            x[[0, 1], [[1], [2]]],
            x[[True, False, True]],
            x[range(2)],
        ),
        floats(3, 4),
    ),
    case(
        "numpy",
        lambda torch, x: (x[np.array([2, 0])], x[np.int64(1)], x[:, np.array([True, False] * 2)]),
        floats(3, 4),
    ),
    case(
        "mask",
        lambda torch, x, m: (x[m], x[m, 1], x[:, m[0]], x[m[:, 0], :, [1]]),
        floats(3, 4, 2),
        bools(3, 4),
    ),
    case(
        "flags",
        lambda torch, x: (x[True], x[False], x[:, True, [0, 2]], x[0, 0][True]),
        floats(2, 3),
    ),
    case("host-indices", lambda torch, x, i: x[i.cpu()], floats(4, 3), ints(5, high=4)),
    case(
        "fill-mask", lambda torch, x, m: assigned(x, (slice(None), m), 7), floats(2, 3, 4), bools(3)
    ),
    case(
        "fill-mask-tensor",
        lambda torch, x, m, v: assigned(x, m, v),
        floats(3, 4),
        bools(3, 4),
        floats(),
    ),
    case(
        "fill-host-scalar",
        lambda torch, x, v: assigned(x, [0, 2], v.cpu()),
        floats(3, 40),
        floats(),
    ),
    case(
        "assign-rows",
        lambda torch, x, v: assigned(x, [3, 1], v),
        floats(4, 300),
        floats(1, 1, 2, 300),
        order=2,
    ),
    case("augmented", augmented, floats(3, 4), ints(1, high=4)),
    refusal("range", lambda torch, x: x[[0, 3]], floats(3, 2)),
    refusal("negative-range", lambda torch, x: assigned(x, [-4], 1), floats(3, 2)),
    refusal("too-many", lambda torch, x: x[[0], [0], [0]], floats(3, 2)),
    refusal("float", lambda torch, x: x[x], floats(3)),
    refusal("broadcast", lambda torch, x: x[[0, 1, 2], [0, 1]], floats(3, 2)),
    refusal("mask-shape", lambda torch, x, m: x[m], floats(3, 2), bools(2)),
    refusal("empty-dimension", lambda torch, x: x[[0]], floats(0, 2)),
    refusal("value-shape", lambda torch, x: assigned(x, [0, 1], x), floats(3, 2)),
    refusal("value-dtype", lambda torch, x: assigned(x, [0, 1, 2], x.double()), floats(3, 2)),
]

test_matches_pytorch = check_all(CASES)


def random_entry(rng, sizes):
    """The source of one entry for the dimensions `sizes`, and how many of them it uses."""
    kind = rng.choice(["int", "slice", "slice", "none", "list", "tensor", "tensor", "mask", "flag"])
    if kind == "none" or not sizes:
        return "None", 0
    if kind == "flag":
        return rng.choice(["True", "None", "None"]), 0
    size = sizes[0]
    reach = max(size + (rng.random() < 0.04), 1)  # Now and then out of range.
    data = np.random.default_rng(rng.getrandbits(32))
    if kind == "int":
        return str(rng.randrange(-reach, reach)), 1
    if kind == "slice":
        start, stop = (rng.choice(["", "", rng.randint(-size - 1, size + 1)]) for _ in range(2))
        return f"{start}:{stop}:{rng.choice([1, 1, 2])}", 1
    if kind == "mask":
        used = sizes[: rng.choice([1, 1, 2])]
        flags = (data.random(used) < 0.6).ravel().tolist()
        return f"tensor({flags}).bool().view({used})", len(used)
    places = data.integers(-reach, reach, rng.choice([(), (1,), (2,), (2,), (3, 1), (1, 2)]))
    return str(places.tolist()) if kind == "list" else f"tensor({places.tolist()})", 1


def random_subscript(rng, shape):
    entries, left = [], list(shape)
    ellipsis = rng.randrange(6)
    for place in range(rng.randint(1, 4)):
        if place == ellipsis:
            # The entries after it take the last dimensions.
            left = left[rng.randint(0, len(left)) :]
            entries.append("...")
            while left:
                entry, used = random_entry(rng, left)
                entries.append(entry)
                left = left[used:]
            break
        entry, used = random_entry(rng, left)
        entries.append(entry)
        left = left[used:]
    return ", ".join(entries) + ","


# Equal indices get equal values, so it does not matter which write wins.
PROGRAM = """
leaf = tensor(data).requires_grad_()
x = leaf.transpose(0, -1).contiguous().transpose(0, -1) if transposed else leaf
read = x[{0}]
written, filled = x * 1, x * 1
written[{0}] = read * read
filled[{0}] = -3
((written * x).sum() + (filled * x).sum() + read.sum()).backward()
results = [(tuple(y.shape), y.tolist()) for y in (read, written, filled, leaf.grad)]
"""


def outcome(torch, device, subscript, data, transposed):
    def tensor(values):
        return torch.tensor(values, device=device)

    names = {"tensor": tensor, "data": data, "transposed": transposed}
    try:
        exec(PROGRAM.format(subscript), names)
    except (IndexError, RuntimeError) as error:
        settle(torch, device)
        return type(error)
    return names["results"]


def settle(torch, device):
    """Takes the report of a bad index that a GPU may still hold."""
    try:
        torch.zeros(1, device=device).tolist()
    except IndexError:
        pass


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
def test_random_subscripts(seed, device):
    rng = random.Random(seed)
    succeeded = 0
    for _ in range(40):
        shape = [
            rng.choice([1, 2, 2, 3, 4, 9, 0 if rng.random() < 0.2 else 2])
            for _ in range(rng.randint(1, 4))
        ]
        data = np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)
        arguments = (random_subscript(rng, shape), data, rng.random() < 0.3)
        expected = outcome(reference, "cpu", *arguments)
        assert outcome(rushlight, device, *arguments) == expected, (shape, arguments[0])
        succeeded += isinstance(expected, list)
    assert succeeded >= 20
