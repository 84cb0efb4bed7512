"""Ops that read and write at given indices, against PyTorch."""

import pytest
from op_check import DEVICES, FLOATS, bools, case, check_all, floats, ints, refusal, values

import rushlight

WIDTHS = ("float32", "float64", "bfloat16", "int8", "bool")
SUMMED = (*FLOATS, "int64", "int16", "uint8", "bool")
# No two entries of a column are equal, so that the winner of a write is defined.
DISTINCT = values([[0, 3, 1], [2, 0, 3]], "int64")
PICKS = values([3, 0, 3, 1], "int64")
ONCE = values([3, 0, 1], "int64")


def F(torch):
    return torch.nn.functional


def reduction(reduce, include_self):
    return case(
        f"scatter_reduce-{reduce}-{include_self}",
        lambda torch, x, i, s: x.scatter_reduce(0, i, s, reduce, include_self=include_self),
        floats(5, 3, low=-4, high=4),
        ints(6, 3, high=4),
        floats(6, 3, low=-4, high=4),
        dtypes=("float32", "int32"),
    )


CASES = [
    case(
        "gather",
        lambda torch, x, i: x.gather(1, i),
        floats(4, 7, 3, low=0),
        ints(3, 9, 2, high=7),
        dtypes=WIDTHS,
        order=2,
    ),
    case(
        "gather-strided",
        lambda torch, x, i: x.t().gather(0, i.t()),
        floats(4, 7),
        ints(4, 5, high=7, dtype="int32"),
    ),
    case(
        "gather-rows",
        lambda torch, x, i: x.gather(1, i.expand(2, 5, 300)),
        floats(2, 7, 300),
        ints(2, 5, 1, high=7),
    ),
    case(
        "gather-rank-5",
        lambda torch, x, i: x.gather(2, i),
        floats(3, 3, 4, 3, 3),
        ints(2, 2, 2, 2, 2, high=4),
    ),
    case(
        "gather-threads",
        lambda torch, x, i: x.gather(1, i),
        floats(3, 500),
        ints(3, 9000, high=500),
    ),
    case("gather-scalar", lambda torch, x, i: x.gather(0, i), floats(), ints(3, high=1), order=0),
    case("gather-empty", lambda torch, x, i: x.gather(0, i), floats(3, 2), ints(0, 2)),
    case(
        "take_along_dim",
        lambda torch, x, i: x.take_along_dim(i, 1),
        floats(3, 4),
        ints(1, 6, low=-4, high=4),
    ),
    case("take_along_dim-flat", lambda torch, x, i: x.take_along_dim(i), floats(3, 4), ints(2, 3)),
    case(
        "scatter",
        lambda torch, x, i, s: x.scatter(0, i, s),
        floats(4, 5, low=0),
        DISTINCT,
        floats(2, 3, low=0),
        dtypes=WIDTHS,
        order=2,
    ),
    case(
        "scatter-larger-source",
        lambda torch, x, i, s: x.scatter(0, i, s),
        floats(4, 5),
        DISTINCT,
        floats(3, 4),
        order=0,
    ),
    case(
        "scatter-value",
        lambda torch, x, i: x.scatter(1, i, 2.5),
        floats(4, 5),
        ints(3, 4, high=5),
        dtypes=("float32", "int64"),
    ),
    case(
        "scatter-in-place",
        lambda torch, x, i, s: (x * 2).t().scatter_(0, i, s),
        floats(5, 4),
        DISTINCT,
        floats(2, 3),
    ),
    case(
        "scatter-multiply",
        lambda torch, x, i: x.scatter(1, i, 3, reduce="multiply"),
        floats(4, 5, low=0),
        ints(3, 4, high=5),
        dtypes=SUMMED,
        order=0,
    ),
    case(
        "scatter_add",
        lambda torch, x, i, s: x.scatter_add(1, i, s),
        floats(3, 5, low=0),
        ints(3, 7, high=5),
        floats(3, 7, low=0),
        dtypes=SUMMED,
        order=2,
    ),
    case(
        "scatter_add-threads",
        lambda torch, x, i, s: x.scatter_add(1, i, s),
        floats(4, 50),
        ints(4, 5000, high=50),
        floats(4, 5000),
        dtypes=("float64",),
    ),
    *(reduction(r, i) for r in ("sum", "prod", "mean", "amax", "amin") for i in (True, False)),
    case(
        "scatter_reduce-zeros",
        lambda torch, x, i, s: x.scatter_reduce(0, i, s, "prod"),
        values([2, 0, 3, 0]),
        values([0, 0, 1, 2, 2, 3], "int64"),
        values([0, 5, 4, 0, 0, 0]),
    ),
    case(
        "scatter_reduce-ties",
        lambda torch, x, i, s: x.scatter_reduce(0, i, s, "amax"),
        values([2, 0]),
        values([0, 0, 1, 1], "int64"),
        values([2, 2, 4, 4]),
    ),
    case(
        "index_select",
        lambda torch, x, i: x.index_select(1, i),
        floats(3, 4, 20, low=0),
        PICKS,
        dtypes=WIDTHS,
        order=2,
    ),
    case("index_select-last", lambda torch, x, i: x.index_select(-1, i[::2]), floats(3, 4), PICKS),
    case(
        "index_select-scalars",
        lambda torch, x, i: (x.index_select(0, i), x[0].index_select(0, i)),
        floats(3),
        ints(high=1),
    ),
    case(
        "index_add",
        lambda torch, x, i, s: x.index_add(0, i, s),
        floats(4, 70, low=0),
        PICKS,
        floats(4, 70, low=0),
        dtypes=SUMMED,
    ),
    case(
        "index_add-alpha",
        lambda torch, x, i, s: x.index_add(1, i, s, alpha=-2),
        floats(2, 4),
        PICKS,
        floats(2, 4),
        order=2,
    ),
    case(
        "index_add-threads",
        lambda torch, x, i, s: x.index_add(0, i, s),
        floats(5, 1100),
        ints(64, high=5),
        floats(64, 1100),
    ),
    case(
        "index_copy",
        lambda torch, x, i, s: x.index_copy(1, i, s),
        floats(2, 5, 300),
        ONCE,
        floats(2, 3, 300),
        order=2,
    ),
    case("index_fill", lambda torch, x, i: x.index_fill(1, i - 1, 7), floats(2, 5, 9), PICKS),
    case(
        "index_fill-tensor",
        lambda torch, x, i, v: x.index_fill(0, i, v),
        floats(5, 3),
        PICKS,
        floats(),
    ),
    case(
        "index_reduce",
        lambda torch, x, i, s: x.index_reduce(0, i, s, "amin"),
        floats(4, 9),
        PICKS,
        floats(4, 9),
    ),
    case(
        "embedding",
        lambda torch, i, w: F(torch).embedding(i, w),
        ints(2, 6),
        floats(10, 300),
        dtypes=FLOATS,
        order=2,
    ),
    case("embedding-padding", lambda torch, i, w: F(torch).embedding(i, w, 3), PICKS, floats(5, 3)),
    case(
        "embedding-frequency",
        lambda torch, i, w: F(torch).embedding(i, w, scale_grad_by_freq=True),
        PICKS,
        floats(5, 3),
    ),
    case(
        "embedding-transposed",
        lambda torch, i, w: F(torch).embedding(i.t(), w.t()),
        ints(2, 3, dtype="int32"),
        floats(20, 10),
    ),
    case(
        "embedding-edges",
        lambda torch, i, w: (F(torch).embedding(i, w), F(torch).embedding(i[None][:0], w)),
        ints(),
        floats(10, 3),
    ),
    case(
        "index_put-accumulate",
        lambda torch, x, i, v: x.index_put((i, i[:, None]), v, True),
        floats(4, 4, 2, low=0),
        PICKS,
        floats(4, 1, low=0),
        dtypes=SUMMED,
    ),
    case("take", lambda torch, x, i: x.t().take(i), floats(3, 4), ints(2, 5, low=-12, high=12)),
    case(
        "put",
        lambda torch, x, i, s: x.t().put(i, s, accumulate=True),
        floats(3, 4),
        PICKS,
        floats(2, 2),
    ),
    case(
        "nonzero",
        lambda torch, x: x.transpose(0, 2).nonzero(),
        floats(7, 30, 11, low=0),
        dtypes=("int8", "bool", "float16"),
        order=0,
    ),
    case("nonzero-sparse", lambda torch, x: (x > 1.999).nonzero(), floats(70_000), order=0),
    case(
        "nonzero-edges",
        lambda torch, x: (
            x[0].nonzero(),
            x[1].nonzero(as_tuple=True),
            x[:0].nonzero(),
            x.nonzero(),
        ),
        values([0, float("nan"), -0.0]),
        order=0,
    ),
    case("where-condition", lambda torch, m: torch.where(m), bools(4, 5)),
    case(
        "masked_select",
        lambda torch, x, m: x.masked_select(m),
        floats(3, 1, 5),
        bools(4, 5),
        order=2,
    ),
    case(
        "masked_scatter",
        lambda torch, x, m, s: x.masked_scatter(m, s),
        floats(3, 5),
        bools(5),
        floats(4, 4),
        order=2,
    ),
    case(
        "masked_scatter-nothing",
        lambda torch, x, s: x.masked_scatter(x > 9, s),
        floats(3),
        floats(0),
    ),
    case("one_hot", lambda torch, i: (F(torch).one_hot(i), F(torch).one_hot(i, 12)), ints(3, 4)),
    case(
        "bincount",
        lambda torch, i, w: (i.bincount(minlength=12), i.bincount(w)),
        ints(50, dtype="uint8"),
        floats(50),
        dtypes=("float32", "int32"),
        order=0,
    ),
    case(
        "histc",
        lambda torch, x: (x.histc(7), x.histc(4, -1, 1), x[:1].histc(3)),
        floats(300),
        dtypes=("float32", "float64"),
        order=0,
    ),
    case(
        "repeat_interleave",
        lambda torch, x, n: (
            x.repeat_interleave(n, 1),
            x.repeat_interleave(n[:1]),
            torch.repeat_interleave(n, output_size=7),
        ),
        floats(2, 4),
        PICKS,
    ),
    refusal("gather-range", lambda torch, x, i: x.gather(0, i), floats(3), PICKS),
    refusal("gather-negative", lambda torch, x, i: x.gather(0, -i), floats(9), PICKS),
    refusal("gather-rank", lambda torch, x, i: x.gather(0, i), floats(4, 4), PICKS),
    refusal("gather-larger", lambda torch, x, i: x.gather(0, i), floats(4, 2), DISTINCT),
    refusal("gather-float", lambda torch, x: x.gather(0, x), floats(4)),
    refusal("scatter-range", lambda torch, x, i: x.scatter(0, i, 1.0), floats(3), PICKS),
    refusal("scatter-dtype", lambda torch, x, i: x.scatter(0, i, i), floats(4), PICKS),
    refusal("scatter-small-source", lambda torch, x, i: x.scatter(0, i, x[:2]), floats(4), PICKS),
    refusal("scatter-overlap", lambda torch, x, i: x.scatter_(0, i, x), floats(4), PICKS),
    refusal(
        "scatter_reduce-name",
        lambda torch, x, i: x.scatter_reduce(0, i, x, "mode"),
        floats(4),
        PICKS,
    ),
    refusal("index_select-range", lambda torch, x, i: x.index_select(0, i), floats(3, 9), PICKS),
    refusal("index_select-matrix", lambda torch, x, i: x.index_select(0, i), floats(4), DISTINCT),
    refusal(
        "index_add-range",
        lambda torch, x, i, s: x.index_add(0, i, s),
        floats(3, 2),
        PICKS,
        floats(4, 2),
    ),
    refusal("index_add-count", lambda torch, x, i: x.index_add(0, i, x), floats(4, 2), ONCE),
    refusal("index_copy-count", lambda torch, x, i: x.index_copy(0, i, x), floats(4, 2), ONCE),
    refusal("index_fill-range", lambda torch, x, i: x.index_fill(0, i, 1), floats(3), PICKS),
    refusal("embedding-range", lambda torch, i, w: F(torch).embedding(i, w), PICKS, floats(3, 300)),
    refusal("take-empty", lambda torch, x, i: x.take(i), floats(0), PICKS),
    refusal("masked_select-dtype", lambda torch, x: x.masked_select(x), floats(3)),
    refusal("masked_scatter-short", lambda torch, x: x.masked_scatter(x < 9, x[:2]), floats(3)),
    refusal("one_hot-range", lambda torch, i: F(torch).one_hot(i, 3), PICKS),
    refusal("bincount-negative", lambda torch, i: (i - 1).bincount(), PICKS),
    refusal("histc-range", lambda torch, x: x.histc(3, 2, 1), floats(3)),
    refusal(
        "repeat_interleave-negative",
        lambda torch, x, n: x.repeat_interleave(n - 1),
        floats(4),
        PICKS,
    ),
    refusal(
        "repeat_interleave-size",
        lambda torch, x, n: x.repeat_interleave(n, output_size=5),
        floats(4),
        PICKS,
    ),
]

test_matches_pytorch = check_all(CASES)


@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_index_is_named_with_the_size(device):
    table = rushlight.zeros(4, 3, device=device)
    with pytest.raises(IndexError, match=f"index {2**40} .* dimension 1 with size 3"):
        table[:, rushlight.tensor([0, 2**40], device=device)].cpu()
    assert table[[1]].tolist() == [[0, 0, 0]]


def test_a_bad_index_leaves_a_cpu_target_unchanged():
    target = rushlight.zeros(4, 20)
    with pytest.raises(IndexError):
        target[[0, 1, 4]] = 1
    assert not target.any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_frequent_token_keeps_its_gradient_in_bfloat16(device):
    weight = rushlight.zeros(3, 2, dtype=rushlight.bfloat16, device=device, requires_grad=True)
    tokens = rushlight.ones(1024, dtype=rushlight.int64, device=device)
    rushlight.nn.functional.embedding(tokens, weight).sum().backward()
    assert weight.grad.tolist() == [[0, 0], [1024, 1024], [0, 0]]


@pytest.mark.parametrize("reduce", ["prod", "amax"])
def test_scatter_reduce_gradients_match_finite_differences(reduce):
    """For a source larger than the index, and a tie with an element that is left out."""
    start = rushlight.tensor([3.0, 0.5], dtype=rushlight.float64)
    source = rushlight.tensor([3.0, 0.0, -2.0, 7.0], dtype=rushlight.float64, requires_grad=True)
    index = rushlight.tensor([0, 1, 1])

    def total(src):
        return start.scatter_reduce(0, index, src, reduce, include_self=False).sum()

    total(source).backward()
    steps = rushlight.eye(4, dtype=rushlight.float64) / 8
    slopes = [4 * (total(source + step) - total(source - step)).item() for step in steps]
    assert source.grad.tolist() == slopes


def test_meta_tensors_get_shapes():
    x = rushlight.empty(5, 6, device="meta")
    i = rushlight.empty(3, dtype=rushlight.int64, device="meta")
    assert x[:, i].shape == x.index_select(1, i).shape == (5, 3)
    assert x.index_add(0, i, x[:3]).shape == x.scatter(0, i[None], 1).shape == (5, 6)
    with pytest.raises(NotImplementedError, match="depends on data"):
        x.nonzero()


@pytest.mark.parametrize("device", DEVICES)
def test_offsets_need_more_than_32_bits(device):
    # Only the pages that are touched take memory.
    table = rushlight.empty(2**12 + 1, 2**20, dtype=rushlight.uint8, device=device)[:, :300]
    rows = rushlight.tensor([2**12, 0, 2**11], dtype=rushlight.int32, device=device)
    marks = rushlight.tensor([[1], [2], [3]], dtype=rushlight.uint8, device=device)
    table[rows] = marks
    table[:, 7].index_add_(0, rows, marks[:, 0])
    assert table[2**12, 6:9].tolist() == [1, 2, 1]
    assert table[rows][:, 6:8].tolist() == [[1, 2], [2, 4], [3, 6]]
    assert table[rows, 7].tolist() == [2, 4, 6]
    ends = table[:: 2**12]
    assert rushlight.cat([ends, ends])[:, 7].tolist() == [4, 2, 4, 2]
    assert ends.flip(0)[:, 7].tolist() == [2, 4]
