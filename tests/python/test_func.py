"""Forward mode and the transforms of `torch.func`, beside PyTorch's."""

import pytest
from op_check import case, check_all, floats, ints, refusal
from side_by_side import like_pytorch, submodule

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def normalized(t, x):
    if t is rl:
        return t.nn.functional.layer_norm(x, x.shape[-1:])
    # PyTorch's own op treats its mean and variance as constants in the gradient of a tangent.
    return (x - x.mean(-1, keepdim=True)) * (x.var(-1, False, True) + 1e-5).rsqrt()


def mlp(t, w, x):
    hidden = t.nn.functional.linear(x, w, w[:, 0]).tanh()
    return normalized(t, hidden).log_softmax(-1)


def rearrange(t, x):
    y = t.cat([x[1:].sin(), x[:1] * x[2]]).flip(0)
    y[0] = y[1].clone() * x[0]
    y.view(-1)[1:].mul_(2)
    return y.cumsum(0) * x.detach()


def dual(t, x, direction):
    forward_ad = t.autograd.forward_ad
    with forward_ad.dual_level():
        y = forward_ad.make_dual(x * 1, direction * 1).exp() * x
        y[:, 0].mul_(y[:, 1].clone())
        return tuple(forward_ad.unpack_dual(y))


def per_example_gradients(t, w, x, labels):
    def loss(w, row, label):
        return t.nn.functional.cross_entropy(mlp(t, w, row[None]), label[None])

    return t.func.vmap(t.func.grad(loss), in_dims=(None, 0, 0))(w, x, labels)


def ensemble(t, weights, x):
    layer = t.nn.Linear(3, 4, bias=False)
    return t.vmap(lambda w: t.func.functional_call(layer, {"weight": w}, x), out_dims=1)(weights)


def exact(name, function, *inputs, order=1):
    return case(name, function, *inputs, dtypes=("float64",), order=order)


W, X = floats(4, 3), floats(5, 3)
test_transform = check_all(
    [
        exact("dual", dual, X, X),
        exact("jvp", lambda t, w, x, d: t.func.jvp(lambda x: mlp(t, w, x), (x,), (d,)), W, X, X),
        exact("jvp-views", lambda t, x, d: t.func.jvp(lambda x: rearrange(t, x), (x,), (d,)), X, X),
        exact("vmap", lambda t, w, x: t.vmap(lambda x: mlp(t, w, x))(x), W, X, order=2),
        exact(
            "vmap-weights",
            lambda t, w, x: t.vmap(lambda w: mlp(t, w, x), 2, -1)(w),
            floats(4, 3, 2),
            X,
        ),
        exact("vmap-views", lambda t, x: t.vmap(lambda x: rearrange(t, x), 1)(x), floats(3, 4, 2)),
        exact(
            "vmap-nested",
            lambda t, a, b: t.vmap(lambda a: t.vmap(lambda b: (a * b).sum() + a @ b)(b))(a),
            W,
            X,
        ),
        exact(
            "vmap-chunks", lambda t, x: t.vmap(lambda x: (x.exp(), x.max(0)[1]), chunk_size=2)(x), X
        ),
        exact("vmap-shared-output", lambda t, w, x: t.vmap(lambda _: w * 2)(x), W, X),
        exact(
            "vmap-indexing",
            lambda t, x, i: t.vmap(lambda row, i: row[i])(x, i),
            X,
            ints(5, 2, high=3),
        ),
        exact(
            "vmap-promotion", lambda t, x: t.vmap(lambda s: s * x[0].float())(x[:, 0]), X, order=0
        ),
        exact(
            "grad-of-grad",
            lambda t, x: t.func.grad(
                lambda x: t.func.grad(lambda y: (x * y).sin().sum())(x).prod()
            )(x),
            floats(3),
        ),
        exact(
            "grad-of-vmap",
            lambda t, w, x: t.func.grad(lambda w: t.vmap(lambda x: mlp(t, w, x)[0])(x).sum())(w),
            W,
            X,
        ),
        exact("per-example", per_example_gradients, W, X, ints(5, high=4)),
        exact("vjp", lambda t, x, v: t.func.vjp(t.mul, x, x)[1](v), X, X),
        exact(
            "jacrev",
            lambda t, w, x: t.func.jacrev(lambda w, x: (mlp(t, w, x), x.sum()), (0, 1))(w, x),
            W,
            floats(3),
        ),
        exact(
            "jacrev-views", lambda t, x: t.func.jacrev(lambda x: rearrange(t, x))(x), floats(3, 2)
        ),
        exact(
            "jacrev-of-vmap",
            lambda t, w, x: t.func.jacrev(lambda w: t.vmap(lambda x: mlp(t, w, x))(x))(w),
            W,
            X,
        ),
        exact(
            "jacfwd",
            lambda t, w, x: t.func.jacfwd(lambda w, x: (mlp(t, w, x), x.sum()), (0, 1))(w, x),
            W,
            floats(3),
        ),
        exact(
            "jacfwd-of-vmap",
            lambda t, w, x: t.func.jacfwd(lambda w: t.vmap(lambda x: mlp(t, w, x))(x))(w),
            W,
            X,
        ),
        exact(
            "jacfwd-twice",
            lambda t, x: t.func.jacfwd(t.func.jacfwd(lambda x: x.sin() * x.sum()))(x),
            floats(3),
        ),
        exact(
            "hessian", lambda t, w, x: t.func.hessian(lambda x: mlp(t, w, x)[0])(x), W, floats(3)
        ),
        exact(
            "hessian-untracked",
            lambda t, w, x: t.func.hessian(lambda x: mlp(t, w, x)[0])(x),
            W,
            floats(3),
            order=0,
        ),
        exact(
            "vmap-of-hessian",
            lambda t, x: t.vmap(t.func.hessian(lambda x: rearrange(t, x).prod()))(x),
            X,
            order=0,
        ),
        exact("ensemble", ensemble, floats(2, 4, 3), X),
        refusal("item", lambda t, x: t.vmap(lambda row: row * row[0].item())(x), X),
        refusal("sizes", lambda t, w, x: t.vmap(t.add)(w, x), W, X),
        refusal("shared-target", lambda t, x: t.vmap(lambda row: t.zeros(3).add_(row))(x), X),
        refusal("random", lambda t, x: t.vmap(lambda row: row + t.randn(3))(x), X),
        refusal("vector-loss", lambda t, x: t.func.grad(t.sin)(x), X),
        refusal(
            "backward",
            lambda t, w, x: t.vmap(lambda row: (row * w.requires_grad_()).sum().backward())(x),
            W,
            X,
        ),
    ]
)


@pytest.mark.parametrize(("randomness", "distinct"), [("same", 1), ("different", 4)])
def test_randomness(randomness, distinct):
    drawn = rl.vmap(lambda x: x + rl.rand(3), randomness=randomness)(rl.zeros(4, 3))
    assert len({tuple(row) for row in drawn.tolist()}) == distinct


@like_pytorch
def test_indexing_by_what_differs_between_examples(lib):
    """transformers builds attention masks this way."""
    table, at = lib.randn(3, 4, requires_grad=True), lib.tensor([2, 0, -1])
    with submodule(lib, "_dynamo._trace_wrapped_higher_order_op").TransformGetItemToIndex():
        pairs = lib.vmap(lib.vmap(lambda i, j: table[i, j], (None, 0)), (0, None))(at, at[:2] + 1)
        own = lib.vmap(lambda rows, i: rows[i])(table, at)
    yield pairs, own
    yield lib.autograd.grad(lib.vmap(lambda rows, i: rows[i])(table, at[:, None]).sum(), table)
    yield lib.vmap(lambda rows: rows[at[:, None], at[1:]])(lib.randn(2, 3, 4, 2))
    yield lib.vmap(lambda rows, i: rows[:, i])(lib.randn(3, 4, 2), lib.tensor([[0], [1], [0]]))


@like_pytorch
def test_moments_sorts_and_flips_of_each_example(lib):
    x = lib.randn(3, 4, 5)
    before = rl._C.batching_fallback_count()
    yield lib.vmap(lambda row: lib.var_mean(row, 0))(x), lib.vmap(lambda row: row.std(-1))(x)
    yield lib.vmap(lambda row: row.sort(0))(x), lib.vmap(lambda row: row.topk(2))(x)
    yield lib.vmap(lambda row: row.flip(0, -1), 1)(x)
    assert rl._C.batching_fallback_count() == before


def test_common_ops_do_not_loop_over_examples():
    before = rl._C.batching_fallback_count()
    rl.vmap(rl.func.grad(lambda w, x: mlp(rl, w, x).sum()), (None, 0))(
        rl.ones(4, 3), rl.ones(5, 2, 3)
    )
    assert rl._C.batching_fallback_count() == before
    rl.vmap(rl.argmax)(rl.ones(2, 3))
    assert rl._C.batching_fallback_count() == before + 1


def test_a_gradient_has_no_history_unless_something_outside_needs_it():
    x, scale = rl.ones(3), rl.ones((), requires_grad=True)
    assert not rl.func.grad(lambda x: (x * x).sum())(x).requires_grad
    assert rl.func.grad(lambda x: (x * x * scale).sum())(x).requires_grad


def test_a_batched_tensor_prints_all_its_examples():
    printed = []
    rl.vmap(lambda x: printed.append(repr(x)) or x)(rl.arange(2))
    assert "tensor([0, 1])" in printed[0]


def test_tangents_end_with_their_level():
    forward_ad = rl.autograd.forward_ad
    with forward_ad.dual_level():
        y = forward_ad.make_dual(rl.ones(2), rl.ones(2)) * 2
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(y + 1).tangent is None


@like_pytorch
def test_a_hessian_has_history_only_if_its_input_has(lib):
    hessian = lib.func.hessian(lambda x: x.sin().prod())
    x = lib.tensor([0.5, 1.0])
    yield hessian(x), lib.func.jacrev(hessian)(x), lib.func.jacfwd(hessian)(x)
    yield lib.autograd.grad(hessian(x.requires_grad_()).sum(), x)


@like_pytorch
def test_a_result_of_forward_mode_is_an_ordinary_tensor(lib):
    for use in (lambda y: y.share_memory_().is_shared(), lambda y: y.resize_(5).shape):
        yield use(lib.func.jvp(lib.sin, (lib.ones(2),), (lib.ones(2),))[0])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_chunks_draw_the_same_numbers(device):
    draw = rl.vmap(lambda x: x + rl.rand(3, device=device), randomness="same", chunk_size=2)
    first, second = (draw(rl.zeros(5, 3, device=device)).tolist() for _ in range(2))
    assert first == [first[0]] * 5 != second
