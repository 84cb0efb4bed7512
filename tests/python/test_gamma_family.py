"""Relatives of the gamma function, Bessel functions, and the samplers that work by rejection."""

import math

import numpy as np
import pytest
import torch
from op_check import DEVICES, case, check_all, floats, ints, refusal, values

import rushlight

BOTH = ("float32", "float64")
INF, NAN = math.inf, math.nan
EDGES = [0.0, 1.0, 2.5, -1.0, INF]

CASES = [
    case("polygamma-0", lambda torch, x: torch.polygamma(0, x), floats(40, low=0.5, high=9)),
    case("trigamma", lambda torch, x: x.polygamma(1), floats(40, low=0.1, high=30), order=2),
    case("trigamma-negative", lambda torch, x: x.polygamma(1), values([-0.3, -2.5, -70.75])),
    case(
        "polygamma",
        lambda torch, x: [torch.polygamma(n, x) for n in (2, 3, 9)],
        values([0.7, 1.0, 4.5, -0.6, -3.25]),
        dtypes=BOTH,
    ),
    case("lgamma", lambda torch, x: x.lgamma(), floats(40, low=0.1, high=30), order=2),
    case(
        "zeta",
        lambda torch, s, q: torch.special.zeta(s, q),
        values([[0.5], [1.0], [1.5], [2.0], [3.0]]),
        values([0.5, 1.0, 30.0, 0.0, -1.5]),
        dtypes=BOTH,
        order=0,
    ),
    case("mvlgamma", lambda torch, x: x.mvlgamma(3), floats(2, 5, low=1.5, high=9), dtypes=BOTH),
    *[
        case(
            name,
            lambda torch, x, name=name: [getattr(torch.special, name)(x * k) for k in (1, 9.9, 14)],
            values([0.0, 0.3, -1.0, 2.0, -2.05]),
            dtypes=BOTH,
        )
        for name in ("i0", "i0e", "i1", "i1e")
    ],
    *[
        case(
            name,
            lambda torch, a, x, name=name: getattr(torch, name)(a.detach(), x),
            floats(7, 1, low=0.05, high=12),
            floats(30, low=0.01, high=25),
            dtypes=BOTH,
            order=2,
        )
        for name in ("igamma", "igammac")
    ],
    case(
        "igamma-edges",
        lambda torch, x: [torch.igamma(x[:, None], x), torch.igammac(x[:, None], x)],
        values(EDGES),
        order=0,
    ),
    case(
        "igamma-large",
        lambda torch, a, z: torch.igamma(a, a + z * a.sqrt()),
        values([[2.0**8], [2.0**18], [2.0**20], [2.0**30]]),
        values([-2.0, 0.0, 0.5]),
        order=0,
    ),
    refusal("polygamma", lambda torch, x: torch.polygamma(-1, x), floats(3)),
    refusal("mvlgamma", lambda torch, x: x.mvlgamma(0), floats(3)),
    refusal("igamma", lambda torch, x: torch.igamma(x, x), ints(3)),
    refusal("poisson", lambda torch, x: torch.poisson(x), values([1.0, -1.0])),
]

test_gamma_family = check_all(CASES)


@pytest.mark.parametrize("device", DEVICES)
def test_gamma_samples_keep_their_quantile(device):
    shapes = [0.05, 0.7, 1.0, 3.0, 15.0, 4e3, 5e6] * 6
    rushlight.manual_seed(0)
    shape = rushlight.tensor(shapes, dtype=rushlight.float64, device=device, requires_grad=True)
    sample = rushlight._standard_gamma(shape)
    sample.sum().backward()

    a, x = (torch.tensor(each, dtype=torch.float64) for each in (shapes, sample.tolist()))
    step = 1e-4 * torch.minimum(a, a.sqrt())
    by_shape = (torch.igamma(a + step, x) - torch.igamma(a - step, x)) / (2 * step)
    density = torch.distributions.Gamma(a, 1.0).log_prob(x).exp()
    np.testing.assert_allclose(shape.grad.tolist(), -by_shape / density, rtol=1e-6)


def assert_follows(samples, cdf):
    """Kolmogorov's test, at a level of about 1e-4."""
    points, counts = torch.tensor(samples.tolist(), dtype=torch.float64).unique(return_counts=True)
    distance = (counts.cumsum(0) / len(samples) - cdf(points)).abs().max()
    assert distance < 2.2 / math.sqrt(len(samples))


def filled(value, device):
    rushlight.manual_seed(1)
    count = 100_000 if device == "cpu" else 4_000
    return rushlight.full((count,), value, dtype=rushlight.float64, device=device)


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [0.02, 0.9, 1.0, 7.5, 1e8])
def test_gamma(shape, device):
    samples = rushlight._standard_gamma(filled(shape, device))
    assert_follows(samples, lambda x: torch.igamma(double(shape), x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0.1, 9.9, 10.0, 45.0, 1e13, 1e17])
def test_poisson(rate, device):
    samples = rushlight.poisson(filled(rate, device))
    assert_follows(samples, lambda k: torch.igammac(k + 1, double(rate)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (90, 0.95), (5000, 0.7)])
def test_binomial(n, p, device):
    samples = rushlight.binomial(filled(n, device), filled(p, device))
    masses = torch.distributions.Binomial(n, double(p)).log_prob(double(range(n + 1))).exp()
    assert_follows(samples, lambda k: masses.cumsum(0)[k.long()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("concentration", [1e-9, 0.8, 30.0, 1e9])
def test_von_mises(concentration, device):
    samples = rushlight.ops.aten._standard_von_mises(filled(concentration, device))
    grid = np.linspace(-1, 1, 20_001) * min(math.pi, 9 / math.sqrt(concentration))
    area = np.exp(-2 * concentration * np.sin(grid / 2) ** 2).cumsum()
    assert_follows(samples, lambda x: double(np.interp(x, grid, area / area[-1])))


@pytest.mark.parametrize("device", DEVICES)
def test_degenerate_parameters_end(device):
    def tensor(*data):
        return rushlight.tensor(data, dtype=rushlight.float64, device=device)

    same = np.testing.assert_array_equal
    same(rushlight._standard_gamma(tensor(INF, NAN, -1)).tolist(), [INF, NAN, NAN])
    same(rushlight.poisson(tensor(0, INF, 1e300)).tolist(), [0, INF, 1e300])
    counts = rushlight.binomial(tensor(0, 7, 7, 7, 1e300), tensor(0.5, 0, 1, NAN, 0.5))
    same(counts.tolist(), [0, 0, 7, NAN, 5e299])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.flatten()[:1300],
        lambda x: x[:, :19, :70],
        lambda x: x[:2, :, :5],
        lambda x: x.view(3, -1)[:, :600],
        lambda x: x[0].T,
    ],
)
def test_a_long_formula_reaches_every_element_on_a_gpu(view):
    q = np.random.default_rng(0).uniform(0.5, 9, (3, 70, 75))
    ours = view(rushlight.tensor(q, device="cuda"))
    exponent = rushlight.full(ours.shape, 3.0, dtype=rushlight.float64, device="cuda")
    expected = torch.special.zeta(3.0, view(torch.tensor(q)))
    np.testing.assert_allclose(rushlight.special.zeta(exponent, ours).tolist(), expected, 1e-12)
