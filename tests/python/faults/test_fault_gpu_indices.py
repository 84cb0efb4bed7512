"""A bad index on the GPU raises by the next synchronisation, names its op and touches nothing."""

import pytest

import rushlight as torch
from rushlight.nn import functional

# Each takes a 4 by 4 table and four indices.
OPS = {
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_put accumulating": lambda x, i: x.index_put((i, i), x[0], accumulate=True),
    "index_select": lambda x, i: x.index_select(1, i),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_copy": lambda x, i: x.index_copy(0, i, x),
    "index_fill": lambda x, i: x.index_fill(1, i, 2.0),
    "index_reduce": lambda x, i: x.index_reduce(0, i, x, "amax"),
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter(0, i[None], x),
    "scatter of a number": lambda x, i: x.scatter(0, i[None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[None], x, "prod", include_self=False),
    "take": lambda x, i: x.take(i),
    "take_along_dim": lambda x, i: x.take_along_dim(i[None]),
    "put": lambda x, i: x.put(i, x[0]),
    "embedding": lambda x, i: functional.embedding(i, x, scale_grad_by_freq=True),
    "embedding with max_norm": lambda x, i: functional.embedding(i, x * 1, max_norm=1.0),
    "embedding_bag": lambda x, i: functional.embedding_bag(i[None], x),
    "nll_loss": lambda x, i: functional.nll_loss(x, i, x[0].detach()),
    "cross_entropy": lambda x, i: functional.cross_entropy(x, i, label_smoothing=0.1),
    "multi_margin_loss": lambda x, i: functional.multi_margin_loss(x, i),
    "ctc_loss": lambda x, i: functional.ctc_loss(x[:, None], i[None, 2:], [4], [2]),
    "one_hot": lambda x, i: functional.one_hot(i, 4),
    "max_unpool1d": lambda x, i: functional.max_unpool1d(x[:1], i[None], 1),
    "searchsorted": lambda x, i: torch.searchsorted(x[0], x[1], sorter=i),
    "repeat_interleave": lambda x, i: x.repeat_interleave(i, 0, output_size=6),
}
BAD = (IndexError, RuntimeError)


def table():
    return torch.arange(1.0, 17.0, device="cuda").view(4, 4).requires_grad_()


def indices(last):
    return torch.tensor([0, 1, 2, last], device="cuda")


def with_backward(op, x, index):
    result = op(x, index)
    return torch.autograd.grad(result.sum(), x)[0] if result.requires_grad else result


@pytest.mark.parametrize("case", OPS)
def test_forward_and_backward(case):
    x, good = table(), indices(3)
    expected = with_backward(OPS[case], x.detach().cpu().requires_grad_(), good.cpu())
    for bad in (16, 2**32 + 1, -17, -(2**63)):
        with pytest.raises(BAD, match=f"^{case.split()[0]}"):
            with_backward(OPS[case], x, indices(bad))
            torch.cuda.synchronize()
        torch.cuda.synchronize()
    torch.testing.assert_close(with_backward(OPS[case], x, good).cpu(), expected)
    assert x.flatten().tolist() == list(range(1, 17))


@pytest.mark.parametrize("case", ["index", "index_add", "scatter", "embedding", "cross_entropy"])
def test_in_a_captured_graph(case):
    x, index = table(), indices(3)
    expected = with_backward(OPS[case], x, index)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = with_backward(OPS[case], x, index)
    for _ in range(2):
        index.copy_(indices(10**9))
        graph.replay()
        with pytest.raises(BAD, match=f"^{case}.*1000000000"):
            torch.cuda.synchronize()
    index.copy_(indices(3))
    graph.replay()
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("wait", ["item", "cpu", "stream", "event"])
def test_any_synchronisation_raises_once(wait):
    x, stream = table().detach(), torch.cuda.current_stream()
    x.index_fill_(0, torch.tensor([1, 4], device="cuda"), 0)
    with pytest.raises(IndexError, match=r"^index_fill: index 4 is out of bounds"):
        {
            "item": x[0, 0].item,
            "cpu": x.cpu,
            "stream": stream.synchronize,
            "event": stream.record_event().synchronize,
        }[wait]()
    assert x[:, 0].tolist() == [1, 0, 9, 13]


def test_bincount_of_a_negative_value():
    with pytest.raises(BAD, match=r"^bincount"):
        indices(-1).bincount().cpu()


def test_a_write_into_an_empty_dimension_is_refused_at_once():
    with pytest.raises(IndexError, match=r"^index_fill.*out of bounds"):
        torch.empty(0, 2**40, device="cuda").index_fill_(0, indices(3), 1)
