"""Probability distributions with differentiable densities and, where possible, samples."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from rushlight.distributions import constraints as constraints
from rushlight.distributions import transforms
from rushlight.distributions.constraint_registry import biject_to, transform_to
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.kl import kl_divergence, register_kl

# PyTorch has a module for each family, where we have a file for each kind of them.
_FAMILIES = {
    "_bounded": "continuous_bernoulli:ContinuousBernoulli uniform:Uniform von_mises:VonMises",
    "_categorical": """
        categorical:Categorical multinomial:Multinomial one_hot_categorical:OneHotCategorical
        one_hot_categorical:OneHotCategoricalStraightThrough
    """,
    "_compound": """
        independent:Independent mixture_same_family:MixtureSameFamily
        transformed_distribution:TransformedDistribution
    """,
    "_counts": """
        bernoulli:Bernoulli binomial:Binomial geometric:Geometric
        negative_binomial:NegativeBinomial poisson:Poisson
    """,
    "_derived": """
        gumbel:Gumbel half_cauchy:HalfCauchy half_normal:HalfNormal inverse_gamma:InverseGamma
        kumaraswamy:Kumaraswamy log_normal:LogNormal logistic_normal:LogisticNormal pareto:Pareto
        weibull:Weibull
    """,
    "_gamma": """
        beta:Beta chi2:Chi2 dirichlet:Dirichlet exponential:Exponential
        fishersnedecor:FisherSnedecor gamma:Gamma
    """,
    "_location_scale": """
        cauchy:Cauchy generalized_pareto:GeneralizedPareto laplace:Laplace normal:Normal
        studentT:StudentT
    """,
    "_multivariate": """
        lkj_cholesky:LKJCholesky lowrank_multivariate_normal:LowRankMultivariateNormal
        multivariate_normal:MultivariateNormal wishart:Wishart
    """,
    "_relaxed": """
        relaxed_bernoulli:LogitRelaxedBernoulli relaxed_bernoulli:RelaxedBernoulli
        relaxed_categorical:ExpRelaxedCategorical relaxed_categorical:RelaxedOneHotCategorical
    """,
}

__all__ = [
    "Distribution", "ExponentialFamily", "biject_to", "kl_divergence", "register_kl", "transform_to"
]  # fmt: skip


def _publish(family: type, path: str) -> None:
    """Puts `family` into the submodule `path`, which pickles will then name."""
    name = family.__module__ = f"{__name__}.{path}"
    if name not in sys.modules:
        sys.modules[name] = globals()[path] = module_from_spec(ModuleSpec(name, None))
    members = vars(sys.modules[name])
    members[family.__name__] = globals()[family.__name__] = family
    members.setdefault("__all__", []).append(family.__name__)
    __all__.append(family.__name__)


def _publish_all() -> None:
    for home, entries in _FAMILIES.items():
        for path, _, name in (entry.partition(":") for entry in entries.split()):
            _publish(getattr(import_module(f"{__name__}.{home}"), name), path)
    for name in transforms.__all__:
        member = globals()[name] = getattr(transforms, name)
        if isinstance(member, type):
            member.__module__ = transforms.__name__
    __all__.extend(transforms.__all__)


_publish_all()
