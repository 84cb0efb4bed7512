"""Normal distributions over vectors, and distributions over their covariances."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight import Tensor, linalg
from rushlight._aten import aten
from rushlight.distributions import constraints
from rushlight.distributions._family import (
    Family,
    Parameter,
    Validate,
    formula,
    the_one_given,
    validated,
)
from rushlight.distributions._location_scale import LOG_ROOT_TAU
from rushlight.distributions.distribution import Shape
from rushlight.distributions.exp_family import ExponentialFamily
from rushlight.distributions.utils import _diagonal, _holds_everywhere, broadcast_all, lazy_property


def squared_solution(lower: Tensor, columns: Tensor) -> Tensor:
    """The sum of the squares of lower^-1 columns."""
    # A factor that the whole batch shares is applied to all columns at once, and not copied.
    shared = max(columns.ndim - lower.ndim, 0)
    leading, count = columns.shape[:shared], columns.shape[-1]
    wide = columns.reshape(math.prod(leading), *columns.shape[shared:]).movedim(0, -2).flatten(-2)
    squares = linalg.solve_triangular(lower, wide, upper=False).square().sum(-2)
    totals = squares.unflatten(-1, (math.prod(leading), count)).sum(-1).movedim(-1, 0)
    return totals.reshape((*leading, *totals.shape[1:]))


def _times_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrices.mT).squeeze(-2)


def _broadcast_batches(owner: Any, *shapes: Shape) -> Shape:
    try:
        return rushlight.broadcast_shapes(*shapes)
    except RuntimeError as error:
        raise ValueError(f"{type(owner).__name__}: the batches do not fit: {error}") from None


def _bartlett_factor(shapes: Tensor) -> Tensor:
    """Lower triangles of normal variables, whose diagonals are chi with 2 * shapes degrees."""
    noise = shapes.new_empty((*shapes.shape, shapes.shape[-1])).normal_()
    return noise.tril(-1) + (2 * aten._standard_gamma(shapes)).sqrt().diag_embed()


def _half_steps(model: Tensor, count: int) -> Tensor:
    return rushlight.arange(count, dtype=model.dtype, device=model.device) / 2


class _Scaled(Family):
    """Has a positive definite matrix, whose lower factor `_tril` is not spread over the batch."""

    _tril: Any
    _matrix_constraints = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._spread(self._tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._spread(self._tril @ self._tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._spread(self._tril.cholesky_inverse())

    def _spread(self, matrices: Tensor) -> Tensor:
        return matrices.expand((*self.batch_shape, -1, -1))

    def _half_log_det(self) -> Tensor:
        return _diagonal(self._tril).log().sum(-1)

    def _whitened(self, columns: Tensor) -> Tensor:
        """The trace of columns^T covariance^-1 columns."""
        return squared_solution(self._tril, columns)

    def _given_matrix(self, *choices: Tensor | None) -> tuple[str, Tensor]:
        name, matrix = the_one_given(self, **dict(zip(self._matrix_constraints, choices)))
        if matrix.ndim < 2:
            raise ValueError(f"{type(self).__name__}: {name} needs at least two dimensions")
        return name, matrix

    def _hold_matrix(self, name: str, matrix: Tensor) -> None:
        if self._validate_args:
            demand = f"the parameter {name} must satisfy"
            self._require(self._matrix_constraints[name], matrix, demand)
        vars(self)[name] = self._spread(matrix)
        if name == "precision_matrix":
            # Reversed, a lower factor is an upper one, whose inverse is the one wanted, transposed.
            upper = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            identity = rushlight.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
            self._tril = linalg.solve_triangular(upper.mT, identity, upper=False)
        else:
            self._tril = matrix if name == "scale_tril" else linalg.cholesky(matrix)


class _Gaussian(_Scaled):
    loc: Tensor
    support = constraints.real_vector
    has_rsample = True
    mean = formula(lambda self: self.loc)
    mode = mean

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._whitened((value - self.loc).unsqueeze(-1))
        return distance / -2 - (self._half_log_det() + self.event_shape[0] * LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        standard = self.event_shape[0] * (0.5 + LOG_ROOT_TAU)
        return (standard + self._half_log_det()).expand(self.batch_shape)

    def _hold_loc(self, loc: Tensor, batches: list[Shape], validate_args: Validate) -> None:
        batch = _broadcast_batches(self, loc.shape[:-1], *batches)
        if loc.ndim == 0:
            raise ValueError(f"{type(self).__name__}: loc needs at least one dimension")
        self.loc = loc.expand((*batch, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)


class MultivariateNormal(_Gaussian):
    """Takes one of a covariance, its inverse, or its lower Cholesky factor, which is quickest."""

    arg_constraints = {"loc": constraints.real_vector} | _Scaled._matrix_constraints
    variance = formula(lambda self: self._tril.square().sum(-1).expand(self.loc.shape))

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        name, matrix = self._given_matrix(covariance_matrix, precision_matrix, scale_tril)
        self._hold_loc(loc, [matrix.shape[:-2]], validate_args)
        self._hold_matrix(name, matrix)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + _times_vectors(self._tril, self._empty(self.loc, sample_shape).normal_())


class LowRankMultivariateNormal(_Gaussian):
    """The covariance is cov_factor cov_factor^T + diag(cov_diag), and is never formed."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    variance = formula(lambda self: self.cov_diag + self._factor.square().sum(-1))

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: Validate = None
    ) -> None:
        if not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:] != ():
            shapes = ", ".join(str(tuple(each.shape)) for each in (loc, cov_factor, cov_diag))
            raise ValueError(
                f"expected the shapes (..., n), (..., n, k), (..., n), but got {shapes}"
            )
        batch = _broadcast_batches(self, loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self._factor, self._diag = cov_factor, cov_diag
        self.cov_factor = cov_factor.expand((*batch, -1, -1))
        self.cov_diag = cov_diag.expand((*batch, -1))
        self._hold_loc(loc, [batch], validate_args)
        # Woodbury's identity needs only this small matrix to be factorised.
        self._weighted = cov_factor.mT / cov_diag.unsqueeze(-2)
        ones = cov_factor.new_ones(cov_factor.shape[-1])
        self._inner_tril = linalg.cholesky(self._weighted @ cov_factor + ones.diag())

    @lazy_property
    def _tril(self) -> Tensor:
        return linalg.cholesky(self._factor @ self._factor.mT + self._diag.diag_embed())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        rank = self._factor.shape[-1]
        shared = self.loc.new_empty((*sample_shape, *self.batch_shape, rank)).normal_()
        own = self._empty(self.loc, sample_shape).normal_()
        return self.loc + _times_vectors(self._factor, shared) + own * self._diag.sqrt()

    def _half_log_det(self) -> Tensor:
        return _diagonal(self._inner_tril).log().sum(-1) + self._diag.log().sum(-1) / 2

    def _whitened(self, columns: Tensor) -> Tensor:
        plain = (columns.square().sum(-1) / self._diag).sum(-1)
        return plain - squared_solution(self._inner_tril, self._weighted @ columns)

    def _precision_diagonal(self) -> Tensor:
        solved = linalg.solve_triangular(self._inner_tril, self._weighted, upper=False)
        return 1 / self._diag - solved.square().sum(-2)


class Wishart(_Scaled, ExponentialFamily):
    """The scatter matrix of `df` normal vectors that have the given covariance."""

    support = constraints.positive_definite
    has_rsample = True
    _side = formula(lambda self: self.event_shape[-1])
    mean = formula(lambda self: self.df[..., None, None] * self.covariance_matrix)

    def __init__(
        self,
        df: Parameter,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: Validate = None,
    ) -> None:
        name, matrix = self._given_matrix(covariance_matrix, precision_matrix, scale_tril)
        degrees = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        self.df = degrees.expand(rushlight.broadcast_shapes(degrees.shape, matrix.shape[:-2]))
        super().__init__(self.df.shape, matrix.shape[-2:], validate_args)
        self._hold_matrix(name, matrix)

    @formula
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return self._matrix_constraints | {"df": constraints.greater_than(self._side - 1)}

    @formula
    def mode(self) -> Tensor:
        excess = self.df - (self._side + 1)
        return excess.where(excess > 0, math.nan)[..., None, None] * self.covariance_matrix

    @formula
    def variance(self) -> Tensor:
        spreads = _diagonal(self.covariance_matrix)
        products = spreads.unsqueeze(-1) * spreads.unsqueeze(-2)
        return self.df[..., None, None] * (products + self.covariance_matrix.square())

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Tensor:
        """A sample that rounding has made singular is drawn again, 10 times unless told."""
        shapes = self._gamma_shapes().expand((*sample_shape, *self.batch_shape, -1))

        def draw() -> Tensor:
            factor = self._tril @ _bartlett_factor(shapes)
            return factor @ factor.mT

        sample = draw()
        for _ in range(10 if max_try_correction is None else max_try_correction):
            sound = self.support.check(sample)
            if _holds_everywhere(sound):
                break
            sample = sample.where(sound[..., None, None], draw())
        return sample

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        trace = _diagonal(value.cholesky_solve(self._tril)).sum(-1)
        power = (self.df - (self._side + 1)) * value.slogdet()[1]
        return (power - trace) / 2 - self._log_normaliser()

    def entropy(self) -> Tensor:
        power = (self.df - (self._side + 1)) * self._mean_log_det()
        return self._log_normaliser() - (power - self.df * self._side) / 2

    def _gamma_shapes(self) -> Tensor:
        return self.df.unsqueeze(-1) / 2 - _half_steps(self._tril, self._side)

    def _log_normaliser(self) -> Tensor:
        volume = self._half_log_det() + self._side * math.log(2) / 2
        return self.df * volume + (self.df / 2).mvlgamma(self._side)

    def _mean_log_det(self) -> Tensor:
        return (self._gamma_shapes().digamma() + math.log(2)).sum(-1) + 2 * self._half_log_det()


class LKJCholesky(Family):
    """Lower factors of correlation matrices, whose density is det^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Parameter = 1.0, validate_args: Validate = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, but is {dim}")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shapes = self._gamma_shapes().detach().expand((*sample_shape, *self.batch_shape, -1))
        rows = _bartlett_factor(shapes)
        return rows / rows.norm(dim=-1, keepdim=True)

    @validated
    def log_prob(self, value: Tensor) -> Tensor:
        shapes, half_widths = self._gamma_shapes(), _half_steps(self.concentration, self.dim)
        volumes = (
            half_widths * math.log(math.pi) + shapes.lgamma() - (shapes + half_widths).lgamma()
        )
        return (2 * (shapes - 1) * _diagonal(value).log() - volumes)[..., 1:].sum(-1)

    def _gamma_shapes(self) -> Tensor:
        """The rows are independent, and the square of diagonal i is Beta(shapes[i], i / 2)."""
        return self.concentration.unsqueeze(-1) + _half_steps(self.concentration, self.dim).flip(0)
