"""The transforms and constraints of `distributions`, beside PyTorch's."""

import pytest
from side_by_side import like_pytorch, outcome

TRANSFORMS = {
    "abs": lambda D, w: D.AbsTransform(),
    "affine": lambda D, w: D.AffineTransform(w, -2 * w.exp(), event_dim=1),
    "affine-numbers": lambda D, w: D.AffineTransform(1, -3.0),
    "cat": lambda D, w: D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 2]),
    "cdf": lambda D, w: D.CumulativeDistributionTransform(D.Normal(w, 2.0)),
    "compose": lambda D, w: D.ComposeTransform([D.TanhTransform(), D.StickBreakingTransform()]),
    "correlation": lambda D, w: D.CorrCholeskyTransform(),
    "definite": lambda D, w: D.PositiveDefiniteTransform(),
    "exp": lambda D, w: D.ExpTransform(),
    "identity": lambda D, w: D.identity_transform,
    "independent": lambda D, w: D.IndependentTransform(D.SigmoidTransform(), 2),
    "lower": lambda D, w: D.LowerCholeskyTransform(),
    "power": lambda D, w: D.ComposeTransform([D.ExpTransform(), D.PowerTransform(w)]),
    "reshape": lambda D, w: D.ReshapeTransform((3, 3), (9,)),
    "sigmoid": lambda D, w: D.SigmoidTransform(),
    "softmax": lambda D, w: D.SoftmaxTransform(),
    "softplus": lambda D, w: D.SoftplusTransform(),
    "stack": lambda D, w: D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    "stick": lambda D, w: D.StickBreakingTransform(),
    "tanh": lambda D, w: D.TanhTransform(),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@like_pytorch
def test_transform(lib, name):
    x = lib.randn(2, 3, 3, dtype=lib.float64, requires_grad=True)
    transform = TRANSFORMS[name](lib.distributions, lib.randn(3, dtype=lib.float64))
    y = transform(x)
    yield y, transform.inv(y), lib.autograd.grad((y * y.detach().cos()).sum(), x)
    for each, before, after in [(transform, x, y), (transform.inv, y, x)]:
        yield outcome(lambda: each.log_abs_det_jacobian(before, after).detach())  # noqa: B023
        yield tuple(each.forward_shape(before.shape)), tuple(each.inverse_shape(after.shape))
        yield each.bijective, outcome(lambda: each.sign), each.codomain.check(after)  # noqa: B023
        yield each.domain.event_dim, each.codomain.event_dim
    cached = transform.with_cache()
    yield transform.inv.inv == transform, cached.inv(cached(x)) is x


CONSTRAINTS = {
    "cat": lambda c: c.cat([c.positive, c.real], -1, [2, 1]),
    "greater_than": lambda c: c.greater_than(0.5),
    "half_open_interval": lambda c: c.half_open_interval(0.0, 1.0),
    "independent": lambda c: c.independent(c.nonnegative, 2),
    "integer_interval": lambda c: c.integer_interval(-1, upper_bound=1),
    "interval": lambda c: c.interval(-1.0, 2.0),
    "less_than": lambda c: c.less_than(1.0),
    "multinomial": lambda c: c.multinomial(2),
    "stack": lambda c: c.stack([c.positive, c.real, c.unit_interval], -1),
}
for _name in """
    boolean corr_cholesky lower_cholesky lower_triangular nonnegative_integer one_hot positive
    positive_definite positive_integer positive_semidefinite real real_vector simplex square
    symmetric
""".split():
    CONSTRAINTS[_name] = lambda c, name=_name: getattr(c, name)


@pytest.mark.parametrize("name", CONSTRAINTS)
@like_pytorch
def test_constraint(lib, name):
    D = lib.distributions
    constraint = CONSTRAINTS[name](D.constraints)
    x = lib.randn(3, 3, dtype=lib.float64)
    yield repr(constraint), constraint.is_discrete, constraint.event_dim
    for value in (x, x.round(), x.softmax(-1), x @ x.T, x + x.T, x.abs().tril(), lib.eye(3)):
        yield constraint.check(value)
    yield (
        outcome(lambda: D.biject_to(constraint)(x)),
        outcome(lambda: D.transform_to(constraint)(x)),
    )


@pytest.mark.parametrize("diagonal", [-2, -1, 0])
@like_pytorch
def test_triangles(lib, diagonal):
    utils = lib.distributions.utils
    packed = utils.tril_matrix_to_vec(lib.rand(2, 4, 4), diagonal)
    return packed, utils.vec_to_tril_matrix(packed, diagonal)
