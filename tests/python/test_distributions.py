"""Every distribution beside PyTorch's: densities, moments, samples and gradients."""

import copy
import importlib
import inspect
import math
import pickle
import pkgutil

import pytest
import torch
from op_check import DEVICES
from side_by_side import assert_same, like_pytorch, outcome

import rushlight


def definite(x):
    factor = x[..., None] * x[..., None, :].cos()
    return factor @ factor.mT + x.exp().diag_embed()


# Each takes the module, and three real tensors of the shape (2, 3).
FAMILIES = {
    "Bernoulli": lambda D, x, y, z: D.Bernoulli(logits=x),
    "Bernoulli-probs": lambda D, x, y, z: D.Bernoulli(x.sigmoid()),
    "Beta": lambda D, x, y, z: D.Beta(x.exp(), y[0].exp() + 1),
    "Binomial": lambda D, x, y, z: D.Binomial(30, logits=x),
    "Categorical": lambda D, x, y, z: D.Categorical(logits=x),
    "Categorical-probs": lambda D, x, y, z: D.Categorical(x.exp()),
    "Cauchy": lambda D, x, y, z: D.Cauchy(x, y.exp()),
    "Chi2": lambda D, x, y, z: D.Chi2(2 * x.exp()),
    "ContinuousBernoulli": lambda D, x, y, z: D.ContinuousBernoulli(logits=x),
    "Dirichlet": lambda D, x, y, z: D.Dirichlet(x.exp()),
    "Exponential": lambda D, x, y, z: D.Exponential(x.exp()),
    "FisherSnedecor": lambda D, x, y, z: D.FisherSnedecor(3 * x.exp(), y.exp() + 20),
    "Gamma": lambda D, x, y, z: D.Gamma(x.exp(), y.exp()),
    "GeneralizedPareto": lambda D, x, y, z: D.GeneralizedPareto(x, y.exp(), z / 9),
    "Geometric": lambda D, x, y, z: D.Geometric(logits=x),
    "Gumbel": lambda D, x, y, z: D.Gumbel(x, y.exp()),
    "HalfCauchy": lambda D, x, y, z: D.HalfCauchy(x.exp()),
    "HalfNormal": lambda D, x, y, z: D.HalfNormal(x.exp()),
    "Independent": lambda D, x, y, z: D.Independent(D.Normal(x, y.exp()), 1),
    "InverseGamma": lambda D, x, y, z: D.InverseGamma(x.exp() + 8, y.exp()),
    "Kumaraswamy": lambda D, x, y, z: D.Kumaraswamy(x.exp() + 1, y.exp() + 1),
    "LKJCholesky": lambda D, x, y, z: D.LKJCholesky(4, x[0].exp()),
    "Laplace": lambda D, x, y, z: D.Laplace(x, y.exp()),
    "LogNormal": lambda D, x, y, z: D.LogNormal(x, y.sigmoid() / 2),
    "LogisticNormal": lambda D, x, y, z: D.LogisticNormal(x, y.exp()),
    "LowRankMultivariateNormal": lambda D, x, y, z: D.LowRankMultivariateNormal(x, y.T, z[0].exp()),
    "MixtureSameFamily": lambda D, x, y, z: D.MixtureSameFamily(
        D.Categorical(logits=z), D.Normal(x, y.exp())
    ),
    "MixtureSameFamily-vectors": lambda D, x, y, z: D.MixtureSameFamily(
        D.Categorical(logits=z[:, 0]), D.Independent(D.Normal(x, y.exp()), 1)
    ),
    "Multinomial": lambda D, x, y, z: D.Multinomial(5, logits=x),
    "MultivariateNormal": lambda D, x, y, z: D.MultivariateNormal(x, definite(y[0])),
    "MultivariateNormal-precision": lambda D, x, y, z: D.MultivariateNormal(
        x[0], precision_matrix=definite(y)
    ),
    "MultivariateNormal-tril": lambda D, x, y, z: D.MultivariateNormal(
        x, scale_tril=definite(y).tril()
    ),
    "NegativeBinomial": lambda D, x, y, z: D.NegativeBinomial(4 * y.exp(), logits=x),
    "Normal": lambda D, x, y, z: D.Normal(x, y[0].exp()),
    "OneHotCategorical": lambda D, x, y, z: D.OneHotCategorical(logits=x),
    "OneHotCategoricalStraightThrough": lambda D, x, y, z: D.OneHotCategoricalStraightThrough(
        x.exp()
    ),
    "Pareto": lambda D, x, y, z: D.Pareto(x.exp(), y.exp() + 9),
    "Poisson": lambda D, x, y, z: D.Poisson(9 * x.exp()),
    "RelaxedBernoulli": lambda D, x, y, z: D.RelaxedBernoulli(y[0, 0].exp(), logits=x),
    "RelaxedOneHotCategorical": lambda D, x, y, z: D.RelaxedOneHotCategorical(
        y[0, 0].exp(), x.exp()
    ),
    "StudentT": lambda D, x, y, z: D.StudentT(z.exp() + 8, x, y.exp()),
    "TransformedDistribution": lambda D, x, y, z: D.TransformedDistribution(
        D.Normal(x[0], y[0].sigmoid()), [D.AffineTransform(z, -0.5), D.TanhTransform()]
    ),
    "Uniform": lambda D, x, y, z: D.Uniform(x.sigmoid() / 2, 0.5 + y.sigmoid() / 2),
    "VonMises": lambda D, x, y, z: D.VonMises(x, 3 * y.exp()),
    "Weibull": lambda D, x, y, z: D.Weibull(x.exp(), y.exp() + 1),
    "Wishart": lambda D, x, y, z: D.Wishart(x[:, 0].exp() + 5, definite(y)),
}
# These draw by rejection, so their samples are not PyTorch's.
OWN_STREAM = """
    Beta Binomial Chi2 Dirichlet FisherSnedecor Gamma InverseGamma LKJCholesky NegativeBinomial
    Poisson StudentT VonMises Wishart
""".split()


def build(lib, name, device="cpu", seed=0):
    """A distribution, and the leaf that its parameters come from."""
    generator = torch.Generator().manual_seed(seed)
    numbers = (2 * torch.rand(3, 2, 3, dtype=torch.float32, generator=generator) - 1).tolist()
    leaf = lib.tensor(numbers, dtype=lib.float64, device=device, requires_grad=True)
    return FAMILIES[name](lib.distributions, *leaf), leaf


def with_gradient(lib, compute, leaf):
    value = outcome(compute)
    if isinstance(value, str):
        return value
    # What is constant need not be part of the graph.
    weights = lib.arange(value.numel(), device=value.device).reshape(value.shape).double().cos()
    total = (value * weights).sum() + 0 * leaf.sum()
    gradient = outcome(lambda: lib.autograd.grad(total, leaf, retain_graph=True)[0])
    return value.detach(), gradient if value.isfinite().all() else None


def describe(lib, name, points, device="cpu"):
    p, leaf = build(lib, name, device)
    value = lib.tensor(points.tolist(), dtype=lib.float64, device=device)
    shares = lib.tensor([[[0.2]], [[0.9]]], dtype=lib.float64, device=device)
    calls = {
        "log_prob": lambda: p.log_prob(value),
        "cdf": lambda: p.cdf(value),
        "icdf": lambda: p.icdf(shares),
        "entropy": p.entropy,
        "enumerate_support": p.enumerate_support,
        "expand": lambda: p.expand((5, *p.batch_shape)).log_prob(value[0]),
    }
    names = "mean variance stddev probs logits scale_tril covariance_matrix precision_matrix"
    calls |= {key: lambda key=key: getattr(p, key) for key in names.split()}
    seen = {key: with_gradient(lib, call, leaf) for key, call in calls.items()}
    if name != "Kumaraswamy":  # PyTorch's is NaN.
        seen["mode"] = outcome(lambda: p.mode.detach().double())
    support = p.support
    return seen | {
        "shapes": [tuple(p.batch_shape), tuple(p.event_shape), tuple(p.sample((2,)).shape)],
        "flags": [p.has_rsample, p.has_enumerate_support, support.is_discrete, support.event_dim],
        "parameters": list(p.arg_constraints),
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FAMILIES)
def test_formulas(name, device):
    torch.manual_seed(0)
    points = build(torch, name)[0].sample((4,))
    torch.set_default_dtype(torch.float64)  # Its GeneralizedPareto needs that.
    try:
        expected = describe(torch, name, points)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(describe(rushlight, name, points, device), expected)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in OWN_STREAM])
@like_pytorch
def test_same_seed_same_samples(lib, name):
    p, leaf = build(lib, name)
    yield p.sample(), p.sample((7, 2))
    yield with_gradient(lib, lambda: p.rsample((3,)), leaf)


def assert_mean_is(samples, expected):
    error = (samples.mean(0) - expected).abs()
    assert (error <= 4.5 * samples.std(0) / math.sqrt(len(samples)) + 1e-12).all()


@pytest.mark.parametrize("name", OWN_STREAM)
def test_sample_moments(name):
    rushlight.manual_seed(0)
    p, _ = build(rushlight, name)
    samples = p.sample((20_000,))
    assert p.support.check(samples).all()
    if name == "LKJCholesky":
        correlations = (samples @ samples.mT)[..., [1, 3, 3], [0, 0, 2]]
        assert_mean_is(correlations, 0)
        assert_mean_is(correlations.square(), 1 / (2 * p.concentration[:, None] + p.dim - 1))
    elif name == "VonMises":
        assert_mean_is((samples - p.mean).sin(), 0)
        assert_mean_is((samples - p.mean).cos(), 1 - p.variance)
    else:
        assert_mean_is(samples, p.mean)
        assert_mean_is((samples - p.mean).square(), p.variance)


@pytest.mark.parametrize("name", ["Beta", "Dirichlet", "FisherSnedecor", "Gamma", "Wishart"])
def test_gradients_of_samples_are_unbiased(name):
    rushlight.manual_seed(0)
    p, leaf = build(rushlight, name)

    def gradient(mean):
        return rushlight.autograd.grad(mean[..., 0].sum(), leaf, retain_graph=True)[0]

    estimates = rushlight.stack([gradient(p.rsample((200,)).mean(0)) for _ in range(60)])
    assert_mean_is(estimates, gradient(p.mean))


PAIRS = [
    (p.__name__, q.__name__)
    for p, q in torch.distributions.kl._KL_REGISTRY
    if p.__name__ not in ("ExponentialFamily", "TransformedDistribution")
]
PAIRS += [(name, name) for name in ("Chi2", "InverseGamma", "LogNormal", "Weibull")]
PAIRS += [("Normal", "Cauchy"), ("Normal", "Poisson")]


@pytest.mark.parametrize(("first", "second"), PAIRS)
@like_pytorch
def test_divergence(lib, first, second):
    (p, p_leaf), (q, q_leaf) = build(lib, first), build(lib, second, seed=1)
    for leaf in (p_leaf, q_leaf):
        yield with_gradient(lib, lambda: lib.distributions.kl_divergence(p, q), leaf)


def test_divergence_of_wisharts():
    rushlight.manual_seed(0)
    p, q = build(rushlight, "Wishart")[0], build(rushlight, "Wishart", seed=1)[0]
    samples = p.sample((5_000,))
    found = rushlight.distributions.kl_divergence(p, q)
    assert_mean_is(p.log_prob(samples) - q.log_prob(samples), found)


@like_pytorch
def test_edges(lib):
    D, T = lib.distributions, lib.tensor
    yield D.kl_divergence(D.Bernoulli(T([0.0, 1, 0.5, 0.5])), D.Bernoulli(T([0.0, 1, 0, 1])))
    yield D.kl_divergence(D.Categorical(T([[0.0, 1], [1, 1]])), D.Categorical(T([0.0, 1])))
    yield D.kl_divergence(D.Binomial(3, T(0.5)), D.Binomial(2, T(0.5)))
    yield D.kl_divergence(D.Uniform(T([0.5, -1, 0.5]), T([1.0, 1, 3])), D.Uniform(0.0, 2.0))
    yield D.kl_divergence(D.Beta(2.0, 3.0), D.Uniform(-1.0, 2.0))
    yield D.kl_divergence(D.Uniform(1.0, 2.0), D.Pareto(0.5, 3.0))
    heavy = D.Pareto(1.0, T([0.5, 1.5, 3]))
    yield heavy.mean, heavy.variance, D.kl_divergence(heavy, D.Normal(0.0, 1.0))
    masked = D.Categorical(logits=T([-math.inf, 1, 2]))
    yield masked.entropy(), masked.log_prob(T([0, 1])), masked.sample((5,))
    yield D.Multinomial(3, logits=masked.logits).log_prob(T([0.0, 1, 2]))
    yield D.Geometric(T(1.0)).log_prob(T([0.0, 1]))
    yield D.NegativeBinomial(T([0.0, 3]), T(0.6)).log_prob(T(0.0))
    yield D.StudentT(T([1.0, 2, 3])).variance, D.Bernoulli(T([0.5, 0.7])).mode
    yield D.ContinuousBernoulli(0.5).icdf(T(0.3)), D.ContinuousBernoulli(0.5).variance
    yield D.GeneralizedPareto(0.0, 2.0, 0.0).log_cdf(T(1.0))
    yield D.Normal(lib.zeros(40), 2).sample(), D.Gamma(2.0, 3.0).log_prob(1.5)
    yield repr(D.Normal(0, 1)), repr(D.Independent(D.Normal(lib.zeros(2), 1), 1))


def test_edges_that_pytorch_gets_wrong():
    D = rushlight.distributions
    grid = rushlight.linspace(0.001, 0.999, 999, dtype=rushlight.float64)
    peaked, tilted = D.Kumaraswamy(2.0, 3.0), D.ContinuousBernoulli(0.3)
    assert abs(peaked.mode - grid[peaked.log_prob(grid).argmax()]) < 1e-3
    assert D.Weibull(1.0, 0.5).mode == 0
    assert abs(D.kl_divergence(D.Uniform(0.0, 1.0), tilted) + tilted.log_prob(grid).mean()) < 1e-6
    assert D.kl_divergence(D.Poisson(0.0), D.Poisson(2.0)) == 2


def test_a_sparse_dirichlet_picks_one_corner():
    rushlight.manual_seed(0)
    shares = rushlight.distributions.Dirichlet(rushlight.full((3,), 1e-4)).sample((1000,))
    assert shares.amax(-1).mean() > 0.99


@like_pytorch
def test_refusals(lib):
    D, T = lib.distributions, lib.tensor
    for action in [
        lambda: D.Normal(0.0, -1.0),
        lambda: D.Normal(math.nan, 1.0),
        lambda: D.Normal("0", 1.0),
        lambda: D.Normal(0.0, 1.0).log_prob(1.0),
        lambda: D.Normal(lib.zeros(2), 1.0).log_prob(lib.zeros(3)),
        lambda: D.Normal(lib.zeros(2), 1.0).expand([3]),
        lambda: D.Normal(0.0, -1.0, validate_args=False).mean,
        lambda: D.LogNormal(0.0, -1.0),
        lambda: D.Uniform(1.0, 1.0),
        lambda: D.Bernoulli(),
        lambda: D.Bernoulli(0.5, 0.5),
        lambda: D.Bernoulli(0.5).log_prob(T(0.5)),
        lambda: D.Geometric(0.0),
        lambda: D.Categorical(T([-1.0, 2])),
        lambda: D.Categorical(T([1.0, 2])).log_prob(T(2)),
        lambda: D.Dirichlet(lib.ones(3)).log_prob(T(1.0)),
        lambda: D.Binomial(T([2, 3]), T(0.5)).entropy(),
        lambda: D.MultivariateNormal(lib.zeros(2), lib.ones(2, 2)),
        lambda: D.MultivariateNormal(lib.zeros(2), lib.ones(2, 2), validate_args=False),
        lambda: D.LowRankMultivariateNormal(lib.zeros(2), lib.ones(3, 1), lib.ones(2)),
        lambda: D.Wishart(1.0, lib.eye(2)),
        lambda: D.RelaxedBernoulli(T(1.0), 2.0),
        lambda: D.Independent(D.Normal(0.0, 1.0), 1),
        lambda: D.MixtureSameFamily(D.Categorical(lib.ones(2)), D.Normal(lib.zeros(3), 1)),
    ]:
        yield outcome(action)


@like_pytorch
def test_subclasses(lib):
    D = lib.distributions

    class Waiting(D.ExponentialFamily):
        arg_constraints = {"rate": D.constraints.positive}
        _mean_carrier_measure = 0
        _natural_params = property(lambda self: (-self.rate,))

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

        def _log_normalizer(self, x):
            return -(-x).log()

    class Squashed(D.TransformedDistribution):
        def __init__(self, loc):
            super().__init__(D.Normal(loc, 1.0), D.TanhTransform(cache_size=1))

    class Expandable(Squashed):
        def expand(self, batch_shape, _instance=None):
            return super().expand(batch_shape, self._get_checked_instance(Expandable, _instance))

    class Special(D.Normal):
        pass

    # PyTorch's own ExponentialFamily drops some gradients, so its closed forms are the reference.
    kind = D.Exponential if lib is torch else Waiting
    rate = lib.tensor([0.5, 2.0], requires_grad=True)
    yield with_gradient(lib, kind(rate).entropy, rate)
    yield with_gradient(lib, lambda: D.kl_divergence(kind(rate), kind(1 + rate * rate)), rate)
    saturated = Squashed(lib.tensor(15.0))
    yield saturated.log_prob(saturated.rsample()), outcome(lambda: saturated.expand([2]))
    yield Expandable(lib.tensor(0.0)).expand([2]).sample()
    yield D.kl_divergence(Special(0.0, 1.0).expand([2]), D.Normal(1.0, 2.0))
    D.register_kl(Special, D.Normal)(lambda p, q: "special")
    yield D.kl_divergence(Special(0.0, 1.0), D.Normal(1.0, 2.0))


@like_pytorch
def test_validation_inside_vmap(lib):
    density = lib.vmap(lambda scale: lib.distributions.Normal(0.0, scale).log_prob(2 * scale))
    yield density(lib.tensor([1.0, 2.0]))
    with pytest.raises((ValueError, RuntimeError)):
        density(lib.tensor([1.0, -2.0]))


@pytest.mark.parametrize("name", ["Beta", "Gumbel", "MultivariateNormal"])
def test_copies(name):
    with rushlight.no_grad():
        leaf = rushlight.rand(3, 2, 3)
        p = FAMILIES[name](rushlight.distributions, *leaf)
    value = p.sample()
    for other in (pickle.loads(pickle.dumps(p)), copy.deepcopy(p)):
        assert type(other) is type(p) and other.log_prob(value).equal(p.log_prob(value))


def parameters_of(member):
    return [(p.name, repr(p.default)) for p in inspect.signature(member).parameters.values()]


@pytest.mark.parametrize(
    "path", ["", *(f".{each.name}" for each in pkgutil.iter_modules(torch.distributions.__path__))]
)
def test_every_public_name_is_there(path):
    theirs, ours = (
        importlib.import_module(f"{lib}.distributions{path}") for lib in ("torch", "rushlight")
    )
    for name in theirs.__all__:
        member, mine = getattr(theirs, name), getattr(ours, name)
        if not isinstance(member, type):
            continue
        assert {key for key in dir(member) if key[0] != "_"} <= set(dir(mine)), name
        is_abstract = name in ("Distribution", "ExponentialFamily")
        if path != ".constraints" and not is_abstract:
            assert parameters_of(mine) == parameters_of(member), name
        if not path and issubclass(member, torch.distributions.Distribution):
            assert name in FAMILIES or is_abstract
