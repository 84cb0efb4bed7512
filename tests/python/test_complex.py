"""Complex numbers in ops, views, autograd and everything that stores a tensor."""

import copy
import io
import itertools
import pickle
import warnings

import numpy as np
import pytest
import torch as reference
from op_check import DEVICES, Input, bools, case, check_all, complexes, floats, ints, refusal
from side_by_side import like_pytorch, outcome

import rushlight as rl
from rushlight.autograd import gradcheck, gradgradcheck

ELEMENTARY = """
    sqrt exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
""".split()
UNARY = "abs angle sgn exp2 log2 log10 rsqrt reciprocal sigmoid sinc square neg conj_physical"
REAL = Input(floats(3, 5).draw, "float32")
Z = complexes(3, 5)


def of(name, function, *inputs, order=1, dtypes=("complex64",)):
    return case(name, function, *inputs, dtypes=dtypes, order=order)


def in_both(name, function, *inputs, order=1):
    """A complex128 is too wide to move as one word, so kernels access it in another way."""
    return of(name, function, *inputs, order=order, dtypes=("complex64", "complex128"))


def refused(name, function, *inputs):
    return refusal(name, function, *inputs, dtypes=("complex64",))


def written_through_views(torch, x, y):
    z = x * 1
    early = z.conj().imag
    z.imag.mul_(y.real)
    z.conj()[0].add_(y[1])
    z.mH.imag[1:] = 2
    pairs = torch.view_as_real(y) * 1
    torch.view_as_complex(pairs)[1:].mul_(x[0])
    return z, early, pairs


def multiplied_in_place(torch, x, y):
    with torch.no_grad():
        return x.clone().mul_(y), x.clone().t().div_(y.t())


test_ops = check_all(
    [
        *(
            of(name, lambda t, x, name=name: getattr(x, name)(), Z)
            for name in [*ELEMENTARY, *UNARY.split()]
        ),
        in_both(
            "arithmetic",
            lambda t, x, y: (x * y.conj() / (y - 2j)).add(x, alpha=1 + 1j),
            Z,
            Z,
            order=2,
        ),
        of("mixed", lambda t, z, x: (z * x, x / z, x * 1j, x.double() + z[0, 0]), Z, REAL),
        of("powers", lambda t, x, y: (x**y, x**0.5, x ** (1 + 1j), 2j**x), Z, Z),
        of(
            "blends",
            lambda t, x, y: (x.lerp(y, 0.3j), x.addcdiv(x, y, value=2j), t.logaddexp(x, y)),
            Z,
            Z,
        ),
        of("parts", lambda t, x, y: (t.complex(x, y), t.polar(x.abs(), y)), REAL, REAL, order=2),
        of(
            "tests",
            lambda t, x: (x == x[0], x.isreal(), x.isclose(x * (1 + 1e-7j)), x.bool(), x.any(1)),
            Z,
        ),
        of(
            "selection",
            lambda t, x, m: (x.where(m, 1j), x.masked_fill(m, 2j), x[m]),
            Z,
            bools(3, 5),
        ),
        in_both("views", written_through_views, Z, Z, order=2),
        in_both("in-place", multiplied_in_place, complexes(40, 37), complexes(40, 37), order=0),
        of(
            "casts",
            lambda t, z, x: (z.cdouble(), z.float(), x.cfloat(), z.long(), z.chalf().cfloat()),
            Z,
            REAL,
            order=0,
        ),
        in_both(
            "sums",
            lambda t, x: (x.sum(), x.mean(0), x.prod(1), x.cumsum(1), x.cumprod(0)),
            Z,
            order=2,
        ),
        of("statistics", lambda t, x: (*t.var_mean(x, 1), x.std(), x.logsumexp(0)), Z),
        of("norms", lambda t, x: [t.linalg.vector_norm(x, p, 1) for p in (1, 2, 3, t.inf)], Z),
        in_both(
            "products",
            lambda t, x, y: (x @ y.mH, x.mH @ y, x @ y[0], t.vdot(x[0], y[1])),
            Z,
            Z,
            order=2,
        ),
        of(
            "lopsided",
            lambda t, v, m: (v @ m, v @ m.T, m @ v, m.T @ v),
            complexes(9),
            complexes(9, 9),
        ),
        of(
            "batched",
            lambda t, x, y: t.baddbmm(y, x, y, beta=2j, alpha=1 - 1j),
            complexes(2, 3, 3),
            complexes(2, 3, 4),
        ),
        of(
            "conv",
            lambda t, x, w, b: t.conv1d(x, w, b, padding=1),
            complexes(2, 3, 6),
            complexes(4, 3, 2),
            complexes(4),
        ),
        in_both(
            "indexing",
            lambda t, x, i: (
                x.gather(1, i),
                x.scatter_add(1, i, x),
                x.index_add(0, i[:, 0], x, alpha=2),
            ),
            Z,
            ints(3, 5, high=3),
        ),
        in_both(
            "shapes",
            lambda t, x: (
                t.cat([x, x.conj()], 1),
                x.flip(0).tril(),
                t.nn.functional.pad(x, (1, 1)),
            ),
            Z,
        ),
        of("loss", lambda t, x, y: t.nn.functional.l1_loss(x, y), Z, Z),
        of(
            "factories",
            lambda t: (
                t.full((2,), 1j),
                t.linspace(1j, 2, 5),
                t.logspace(0, 1j, 3),
                t.eye(2, dtype=t.cdouble),
            ),
        ),
        *(
            refused(name, lambda t, x, name=name: getattr(x, name)(), Z)
            for name in "max floor sign relu erf argmin histc random_".split()
        ),
        refused("order", lambda t, x: x < x, Z),
        refused("softmax", lambda t, x: x.softmax(0), Z),
        refused("in-a-real", lambda t, x, z: x.add_(z), REAL, Z),
        refused("fill-a-real", lambda t, x: x.fill_(1j), REAL),
        refused("imag-of-a-real", lambda t, x: x.imag, REAL),
        refused("pairs-of-a-conjugate", lambda t, x: t.view_as_real(x.conj()), Z),
        refused("odd-pairs", lambda t, x: t.view_as_complex(x[:, :2]), REAL),
    ]
)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ELEMENTARY)
def test_branch_cuts_and_extremes(name, dtype):
    """NumPy follows the C standard, whose signs of zero pick the side of a cut."""
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, 1e-9, 0.5, 1, 1.001, 2, 30, 88.9, 1e20, limits.max, np.inf]
    parts = [sign * size for size in sizes for sign in (1.0, -1.0)]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    with np.errstate(all="ignore"):
        function = getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)
        wide = z.astype(np.clongdouble)
        expected = function(wide)
        if name in ("log1p", "expm1"):  # NumPy's lose digits near 0, and overflow early.
            series = wide + wide**2 / (2 if name == "expm1" else -2)
            plain = (
                np.exp(wide) - 1
                if name == "expm1"
                else np.log(wide + np.clongdouble(complex(1, -0.0)))
            )
            expected = np.where(abs(wide) < 1e-8, series, plain)
        got, expected = getattr(rl.from_numpy(z), name)().numpy(), expected.astype(dtype)
        # The standard leaves open the signs of what has no limit.
        is_open = np.isnan(expected)
        assert (np.isnan(got) == is_open).all(), z[np.isnan(got) != is_open]
        room = 8 * limits.eps * np.minimum(abs(expected), limits.max) + limits.tiny
        for part in (np.real, np.imag):
            agrees = is_open | (part(got) == part(expected)) | (abs(part(got - expected)) <= room)
            assert agrees.all(), list(zip(z[~agrees], got[~agrees], expected[~agrees], strict=True))


@pytest.mark.parametrize("device", DEVICES)
def test_division_neither_overflows_nor_hides_zero(device):
    top = np.array([3e38 + 1e37j, 1e-30j, 1 - 1j, 0j])
    bottom = np.array([1e37 + 3e38j, 1e-30 + 1e-30j, 0j, 0j])
    with np.errstate(all="ignore"):
        expected = top / bottom
    for dtype in (rl.complex64, rl.complex128):
        x, y = (rl.from_numpy(each).to(device, dtype) for each in (top, bottom))
        got = (x / y).cpu().numpy()
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(expected), rtol=1e-6)


DERIVATIVES = {
    "holomorphic": lambda x, y: (x * y).exp() / y.sqrt() + x.acosh(),
    "polar": lambda x, y: (x.abs() * y.sgn(), x.angle(), rl.polar(x.real, y.imag)),
    "views": lambda x, y: written_through_views(rl, x, y),
    "products": lambda x, y: (x @ y.mH, x.cumprod(1), rl.linalg.vector_norm(y), x.var(1)),
    "index_add": lambda x, y: x.index_add(0, rl.tensor([1, 1]), y, alpha=2j),
    "fft": lambda x, y: (rl.fft.fft2(x), rl.fft.irfft(y)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_match_finite_differences(name):
    generator = rl.Generator().manual_seed(1)
    inputs = [rl.randn(2, 3, dtype=rl.cdouble, generator=generator).requires_grad_() for _ in "xy"]
    assert gradcheck(DERIVATIVES[name], inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(DERIVATIVES[name], inputs, fast_mode=True)


def test_gradcheck_notices_a_missing_conjugate():
    class Square(rl.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return grad * 2 * ctx.saved_tensors[0]

    z = rl.tensor([1 + 2j], dtype=rl.cdouble, requires_grad=True)
    assert not gradcheck(Square.apply, z, raise_exception=False)


@like_pytorch
def test_seeds_and_transforms(torch):
    z = torch.randn(2, 3, dtype=torch.cfloat, requires_grad=True)
    yield outcome(z.sum().backward), outcome(lambda: z.backward(torch.ones(2, 3)))
    z.conj().backward(torch.full((2, 3), 1j).conj())
    yield z.grad, z.grad.is_conj()
    z = z.detach()
    yield torch.func.grad(lambda z: (z * z).imag.sum())(z)
    yield torch.func.jvp(lambda z: z.conj().imag * z, (z,), (z * 1j,))
    yield torch.vmap(lambda z: z * z.real)(z.conj())
    yield outcome(lambda: torch.func.jacrev(torch.sin)(z))


@like_pytorch
def test_numbers_and_promotion(torch):
    z = torch.tensor([[1 + 2j, 3], [True, np.complex64(0.5j)]])
    yield z, z.tolist(), z.conj()[0, 0].item(), z.conj().imag.tolist(), complex(z[0, 0])
    yield float(z[0, 1]), bool(z[1, 1]), outcome(lambda: float(z[0, 0])), 3 in z
    yield outcome(lambda: torch.tensor([1j], dtype=torch.float32)), outcome(lambda: z[1j])
    for dtype in (torch.int64, torch.float16, torch.float64):
        x = torch.ones(2, dtype=dtype)
        yield torch.result_type(x, 1j), torch.result_type(x, z[0, 0]), torch.result_type(x[0], z)
    z[0] = 2j
    z.real, z.imag = z.imag + 1, 4
    yield z, torch.tensor([complex("nan+infj")]).nan_to_num(1.0, 2.0)
    yield torch.randn(20, dtype=torch.cfloat), torch.rand(3, dtype=torch.cdouble)


@like_pytorch
def test_a_conjugate_is_a_lazy_view(torch):
    z = torch.tensor([[1 + 2j, 3 - 4j]])
    view = z.conj()
    z.mul_(2)
    yield view, view.data_ptr() == z.data_ptr(), torch.is_conj(view), view.imag.is_neg()
    yield [t.is_conj() for t in (view[0], view.detach(), view.conj(), view.clone(), z.mH, z.H)]
    yield outcome(view.numpy), view.numpy(force=True).tolist(), outcome(view.imag.numpy)
    yield view.resolve_conj().is_conj(), z.resolve_conj() is z, view.imag.resolve_neg().is_neg()
    yield outcome(lambda: view.view(torch.float32))
    yield copy.deepcopy(view), pickle.loads(pickle.dumps([view, view.imag]))
    other = torch.zeros(1, dtype=torch.cfloat)
    other.data = view
    yield other, z.conj_physical_()


@pytest.mark.parametrize(("writer", "reader"), [(rl, reference), (reference, rl)])
def test_files_cross_over(writer, reader):
    z = writer.tensor([1 + 2j, 3 - 4j])
    stored = [z, z.conj(), z.clone().conj().imag, z.cdouble()]
    writer.save(stored, file := io.BytesIO())
    file.seek(0)
    assert [t.tolist() for t in reader.load(file)] == [t.tolist() for t in stored]


@like_pytorch
def test_printing(torch):
    yield repr(torch.tensor(1j)), repr(torch.tensor([1.5 - 2j, -10 + 0.25j], dtype=torch.cdouble))
    yield (
        repr(torch.tensor([1e10 + 1j, complex("nan-infj")])),
        repr(torch.empty(0, dtype=torch.cfloat)),
    )
    yield repr(torch.arange(2000).view(2, -1) * (1 - 0.5j)), repr(torch.arange(20) * 1j)


@pytest.mark.parametrize("name", "SGD Adam AdamW Adagrad Adamax RMSprop Rprop LBFGS".split())
@like_pytorch
def test_optimisers(torch, name):
    layer = torch.nn.Linear(3, 2, dtype=torch.cfloat)
    options = {
        "SGD": {"momentum": 0.9},
        "Adagrad": {"initial_accumulator_value": 0.1},
        "LBFGS": {"max_iter": 2},
    }
    optimizer = getattr(torch.optim, name)(layer.parameters(), lr=0.05, **options.get(name, {}))
    x = torch.randn(4, 3, dtype=torch.cfloat)

    def closure():
        optimizer.zero_grad()
        loss = layer(x).abs().square().mean()
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    yield list(layer.parameters())
    if name != "LBFGS":
        yield dict(sorted(optimizer.state[layer.weight].items()))


@pytest.mark.parametrize(
    "convert",
    [
        lambda z: z.float(),
        lambda z: z.to(rl.int32),
        lambda z: rl.empty(2).copy_(z),
        lambda z: z.type_as(rl.empty(2)),
    ],
)
def test_dropping_the_imaginary_part_warns(convert):
    z = rl.tensor([1 + 2j, 3 - 4j])
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert convert(z).tolist() == [1, 3]
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        convert(z)


@pytest.mark.filterwarnings("error")
def test_what_loses_nothing_does_not_warn():
    x = rl.tensor([1.0, -2], requires_grad=True)
    z = x * 1j + x.cfloat()
    (z.abs().sum() + rl.fft.rfft(x, 11)[0].real).backward()
    assert z.bool().all() and x.grad.tolist() == pytest.approx([1 + 2**0.5, 1 - 2**0.5], 1e-5)


def test_dropout_keeps_or_drops_both_parts():
    z = rl.full((100,), 3 - 6j, dtype=rl.complex128, requires_grad=True)
    dropped = rl.nn.functional.dropout(z, 0.25)
    kept = dropped != 0
    assert 0 < kept.sum() < 100
    assert dropped[kept].tolist() == pytest.approx([4 - 8j] * int(kept.sum()), rel=1e-14)
    dropped.real.sum().backward()
    assert z.grad.tolist() == pytest.approx((kept.double() / 0.75).tolist(), rel=1e-14)
