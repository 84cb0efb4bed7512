"""Views against PyTorch: each op, and seeded random chains of views and writes."""

import random

import numpy as np
import pytest
import torch as reference
from op_check import DEVICES, case, check_all, floats, ints, refusal

import rushlight


def geometry(tensor):
    """Strides and the offset matter only where there is a next element."""
    if tensor.numel() == 0:
        return ()
    strides = [s for s, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return (*strides, tensor.storage_offset(), tensor.is_contiguous())


def views(name, function, *shape):
    def observe(torch, x):
        return [(view, geometry(view)) for view in function(x)]

    return case(name, observe, floats(*shape), order=2)


CASES = [
    views(
        "view",
        lambda x: (
            x.view(-1),
            x.view(4, 1, 6),
            x[:, 1:].view(2, 8),
            x.permute(1, 2, 0).view(6, 2, 2),
            x[:0].view(5, 0),
        ),
        2,
        3,
        4,
    ),
    views(
        "reshape",
        lambda x: (
            x.reshape(6, -1),
            x.transpose(0, 1).reshape(-1),
            x.reshape_as(x[0].expand(2, 3, 4)),
            x.transpose(1, 2).ravel(),
        ),
        2,
        3,
        4,
    ),
    views(
        "flatten",
        lambda x: (
            x.flatten(),
            x.flatten(1),
            x.flatten(0, 0),
            x[0, 0, 0].flatten(),
            x.unflatten(-1, (2, -1)),
        ),
        2,
        3,
        4,
    ),
    views(
        "squeeze",
        lambda x: (
            x.squeeze(),
            x.squeeze(0),
            x.squeeze(1),
            x.squeeze((0, 2)),
            x.unsqueeze(-1),
            x.unsqueeze(1),
        ),
        1,
        3,
        1,
    ),
    views(
        "permute",
        lambda x: (
            x.permute(2, 0, 1),
            x.transpose(-1, 0),
            x[0].t(),
            x.movedim(0, 2),
            x.movedim((0, 1), (2, 0)),
            x.mT,
            x[1].T,
            x.swapaxes(0, 1),
        ),
        2,
        3,
        4,
    ),
    views(
        "expand",
        lambda x: (x.expand(2, 3, 4), x.expand(-1, 5), x.expand(3, 0), x.broadcast_to((1, 3, 2))),
        3,
        1,
    ),
    views(
        "diagonal",
        lambda x: (x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-2, 1, 2), x.diagonal(7)),
        3,
        4,
        5,
    ),
    views(
        "unfold",
        lambda x: (
            x.unfold(1, 3, 1),
            x.unfold(1, 2, 3),
            x.unfold(0, 2, 1),
            x[0, 0].unfold(0, 1, 1),
        ),
        2,
        7,
    ),
    views(
        "as_strided",
        lambda x: (
            x.as_strided((2, 2), (1, 3), 1),
            x.as_strided((3, 3), (1, 1)),
            x[1].as_strided((2, 3), (0, 1)),
        ),
        3,
        4,
    ),
    views(
        "select",
        lambda x: (x.select(1, -1), x.narrow(1, 1, 2), x.narrow(0, -2, 2), x.narrow(1, 4, 0)),
        3,
        4,
    ),
    views(
        "split",
        lambda x: (*x.split(3, 1), *x.split([1, 0, 2]), *x.chunk(4, 1), *x.unbind(-1)),
        3,
        7,
    ),
    views(
        "tensor_split",
        lambda x: (*x.tensor_split(3, 1), *x.tensor_split([2, 1, 9], 1), *x.tensor_split(5)),
        3,
        7,
    ),
    case(
        "view-dtype",
        lambda torch, x: (x.view(torch.int32), x.view(torch.uint8), x.t().view(torch.float64) == 0),
        ints(2, 3),
    ),
    views(
        "named-splits",
        lambda x: (*x.vsplit(2), *x.hsplit([1]), *x.dsplit(2), *x[0, 0].hsplit(4)),
        2,
        3,
        4,
    ),
    case(
        "tensor_split-by-tensor",
        lambda torch, x, i: x.tensor_split(i.cpu(), 1),
        floats(2, 9),
        ints(3),
    ),
    case("split-one-used", lambda torch, x: x.split(2)[1], floats(5)),
    case(
        "in-place",
        lambda torch, x: (
            (x * 1).unsqueeze_(0).transpose_(1, 2),
            (x * 1).t_(),
            (x[:1] * 1).squeeze_(),
        ),
        floats(2, 3),
    ),
    refusal("view-strides", lambda torch, x: x.t().view(-1), floats(2, 3)),
    refusal("view-size", lambda torch, x: x.view(4, -1), floats(2, 3)),
    refusal("view-ambiguous", lambda torch, x: x.view(0, -1), floats(0, 3)),
    refusal("permute-repeats", lambda torch, x: x.permute(0, 0), floats(2, 3)),
    refusal("transpose-dim", lambda torch, x: x.transpose(0, 2), floats(2, 3)),
    refusal("expand-size", lambda torch, x: x.expand(4, 3), floats(2, 3)),
    refusal("expand-new-dimension", lambda torch, x: x.expand(-1, 2, 3), floats(2, 3)),
    refusal("select-range", lambda torch, x: x.select(1, 3), floats(2, 3)),
    refusal("narrow-length", lambda torch, x: x.narrow(1, 2, 2), floats(2, 3)),
    refusal("split-sizes", lambda torch, x: x.split([1, 2]), floats(2, 3)),
    refusal("as_strided-extent", lambda torch, x: x.as_strided((4, 2), (2, 1)), floats(2, 3)),
    refusal("write-expanded", lambda torch, x: x.expand(2, 3).add_(1), floats(3)),
]

test_matches_pytorch = check_all(CASES)

# The elements of these may share memory, so nothing is written through them.
OVERLAPPING = ("expand", "unfold")


def random_view(rng, shape):
    rank = len(shape)
    choices = [f".unsqueeze({rng.randint(0, rank)})", ".squeeze()", ".reshape(-1)", "[...]"]
    if rank > 0:
        dim, other = rng.randrange(rank), rng.randrange(rank)
        at = rng.randrange(shape[dim])
        choices += [
            f".select({dim}, {at})",
            f".narrow({dim}, {at}, {rng.randint(1, shape[dim] - at)})",
            f"[{':, ' * dim}{at // 2}::2]",
            f".transpose({dim}, {other})",
            f".permute({rng.sample(range(rank), rank)})",
            f".diagonal(0, {dim}, {other})",
            f".flatten({min(dim, other)}, {max(dim, other)})",
            f".unflatten({dim}, (2, -1))",
            f".chunk(2, {dim})[-1]",
            f".unbind({dim})[{at}]",
            f".expand(2, *{list(shape)})",
            f".unfold({dim}, {at + 1}, 1)",
        ]
    return rng.choice(choices)


def random_write(rng, target, names):
    source = f"like({rng.choice(names)}, {target})"
    return rng.choice(
        [
            f"{target}.mul_(-2)",
            f"{target}.add_({source})",
            f"{target}.mul_({source})",
            f"{target}.copy_({source})",
            f"{target}.fill_(like({rng.choice(names)}, leaf[0, 0, 0]))",
            f"{target}.zero_()",
            f"{target}.masked_fill_({target} > 0, 1)",
            f"{target}[{target} < 0] = 2",
            f"{target}[..., [-1]] = {source}[..., :1]",
            f"{target}.index_add_(0, first, {source}[:1])",
        ]
    )


def start(torch, device, data):
    def like(source, target):
        """New memory in the shape of `target`, filled from `source`."""
        count = target.numel()
        return source.reshape(-1).repeat(-(-count // source.numel()))[:count].view(target.shape)

    leaf = torch.tensor(data, device=device, requires_grad=True)
    first = torch.zeros(1, dtype=torch.int64, device=device)
    # One base has a history, and the other gets one only by being written to.
    bases = {"v0": leaf * 1, "v1": leaf.detach().permute(2, 0, 1) + 1}
    return {"leaf": leaf, "first": first, "like": like, **bases}


def finish(names, count):
    tensors = [names[f"v{i}"] for i in range(count)]
    seen = [(t.tolist(), geometry(t), t.requires_grad) for t in tensors]
    loss = sum((t * t * (i + 1)).sum() for i, t in enumerate(tensors))
    loss.backward()
    return seen, names["leaf"].grad.tolist()


def random_chain(rng, data):
    """Lines that PyTorch accepts, how many tensors they name, and what they end with."""
    lines, writable, count = [], ["v0", "v1"], 2
    for _ in range(rng.randint(3, 14)):
        names = start(reference, "cpu", data)
        exec("\n".join(lines), names)
        known = [f"v{i}" for i in range(count)]
        parent = rng.choice(known)
        is_view = rng.random() < 0.6
        if is_view:
            line = f"v{count} = {parent}{random_view(rng, names[parent].shape)}"
        else:
            line = random_write(rng, rng.choice(writable), known)
        try:
            exec(line, names)
            finish(names, count + is_view)
        except (RuntimeError, IndexError):
            continue
        lines.append(line)
        if is_view and parent in writable and not any(op in line for op in OVERLAPPING):
            writable.append(f"v{count}")
        count += is_view
    return "\n".join(lines), count


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(6))
def test_random_chains_of_views_and_writes(seed, device):
    rng = random.Random(seed)
    # Small whole numbers keep every sum exact.
    data = np.random.default_rng(seed).integers(-3, 4, (2, 4, 3)).astype(np.float64)
    for _ in range(20):
        program, count = random_chain(rng, data)
        ours, theirs = start(rushlight, device, data), start(reference, "cpu", data)
        exec(program, ours)
        exec(program, theirs)
        assert finish(ours, count) == finish(theirs, count), program
