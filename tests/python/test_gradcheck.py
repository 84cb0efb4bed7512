"""Finite differences against every derivative that an op defines, to second order."""

import pytest

import rushlight as rl
from rushlight import serving
from rushlight.autograd import gradcheck, gradgradcheck
from rushlight.nn import functional as F

aten = rl.ops.aten
ROWS, ORDER = rl.tensor([2, 0, 2]), rl.tensor([2, 0, 1])
PLACES = rl.tensor([[1, 0, 3, 3], [2, 2, 0, 1], [0, 1, 2, 3]])

UNARY = """
    abs acos angle asin asinh atan atanh ceil clone cos cosh deg2rad digamma elu erf erfc erfinv
    exp exp2 expm1 floor frac hardshrink hardsigmoid hardswish hardtanh leaky_relu lgamma log log10
    log1p log2 log_sigmoid mish neg rad2deg reciprocal relu rsqrt sigmoid sign silu sin sinc sinh
    softplus special_entr special_ndtr sqrt tan tanh trunc alias diag_embed diagonal squeeze tril
    triu unbind amax amin max min mean median nanmedian nansum prod sum var linalg_vector_norm zero
    i0 special_i0e special_i1 special_i1e
"""
BINARY = """
    add sub mul div pow atan2 copy copysign floor_divide fmax fmin fmod hypot ldexp logaddexp
    logaddexp2 maximum minimum remainder special_xlog1py xlogy
"""
ALONG_A_DIM = (
    "cummax cummin cumprod cumsum log_softmax logsumexp softmax _safe_softmax sort unsqueeze"
)


def images(x):
    return x.view(1, 2, 2, 3)


# Each takes two tensors of shape (3, 4), with values between 0.2 and 0.8.
CASES = {
    **{name: lambda x, y, name=name: getattr(aten, name)(x) for name in UNARY.split()},
    **{name: getattr(aten, name) for name in BINARY.split()},
    **{name: lambda x, y, name=name: getattr(aten, name)(x, 1) for name in ALONG_A_DIM.split()},
    "acosh": lambda x, y: (x + 1).acosh(),
    "complex": lambda x, y: (
        rl.view_as_real(rl.complex(x, y).conj() * rl.polar(x, y).sgn()),
        rl.view_as_complex(x.view(3, 2, 2)).abs(),
    ),
    "fft": lambda x, y: (rl.fft.irfft2(rl.fft.rfft2(x) * rl.fft.ihfft(y)), rl.fft.fft(x, 11).imag),
    "addcmul": lambda x, y: x.addcmul(x, y),
    "selection": lambda x, y: (x.where(x > y, y), F.threshold(x, 0.5, 0), x.clone().fill_(y[0, 0])),
    "views": lambda x, y: (x.view(4, 3).permute(1, 0), x[1, 1:].expand(2, 3), *x.t().split([1, 3])),
    "strided": lambda x, y: (x.as_strided((3, 3), (2, 1)), x.unfold(1, 2, 1)),
    "beyond a view": lambda x, y: (
        x[1].as_strided((3, 3), (2, 1), 1),
        x[:, ::2].as_strided((4,), (1,)),
        x[0, :2].expand(2, 2).as_strided((5,), (1,)),
        x[:0].as_strided((), (), 7),
        rl.complex(x, y).conj()[0].as_strided((6,), (1,)).imag,
    ),
    "copies": lambda x, y: (x.to(copy=True), x.flip(0), rl.cat([x, y]), F.pad(x, (1, -1))),
    "reads": lambda x, y: (
        x[ROWS],
        x.gather(1, PLACES),
        x.index_select(0, ROWS),
        F.embedding(ROWS, x),
    ),
    "writes": lambda x, y: (
        x.index_put((ROWS,), y, True),
        x.index_add(0, ROWS, y),
        x.index_copy(0, ORDER, y),
        x.index_fill(0, ROWS, 1),
        x.scatter(1, PLACES[2:], y[2:]),
        x.scatter_add(1, PLACES, y),
    ),
    "scatter_reduce": lambda x, y: [
        x.scatter_reduce(1, PLACES, y, how) for how in ("prod", "amax", "mean")
    ],
    # Ops that choose among formulas.
    "gelu": lambda x, y: (F.gelu(x), F.gelu(x, approximate="tanh")),
    "powers": lambda x, y: [x**n for n in (2, 3, 0.5, -0.5, -1, -2, 1.7)] + [2**x, x.square()],
    "blends": lambda x, y: (x.lerp(y, y), x.addcdiv(y, x), x.add(y, alpha=3), x.sub(y, alpha=3)),
    "clamps": lambda x, y: (x.clamp(0.3, 0.6), x.clamp(min=y), x.masked_fill(x > y, 2)),
    "activations": lambda x, y: (F.celu(-x), F.selu(-x), F.softshrink(x), F.glu(x), x.logit()),
    "losses": lambda x, y: (
        F.smooth_l1_loss(x, y, beta=0.2),
        F.huber_loss(x, y, delta=0.2),
        F.binary_cross_entropy(x, y),
        F.binary_cross_entropy_with_logits(x, y),
        F.kl_div(x, y, reduction="sum"),
    ),
    "distances": lambda x, y: (F.l1_loss(x, y), F.mse_loss(x, y), x.std(1), x.norm(3, 1)),
    "others": lambda x, y: (F.prelu(-x, y[0]), x.nan_to_num(), x.polygamma(1), x.round()),
    "numerical": lambda x, y: (
        x.logcumsumexp(1),
        rl.block_diag(x, y[0]),
        *(rl.cdist(x, y, p) for p in (1, 2, 3)),
        rl.cdist(x, y, compute_mode="use_mm_for_euclid_dist"),
        x.quantile(y[0], 1),
        x.as_strided_scatter(y[:2, :2], (2, 2), (1, 4), 1),
        x.renorm(2, 0, 0.9),
    ),
    "topk": lambda x, y: x.topk(2),
    "products": lambda x, y: (
        x.mm(y.T),
        x @ y[0],
        x.mv(y[0]),
        x[0].dot(y[0]),
        x[None].bmm(y.T[None]),
    ),
    "affine": lambda x, y: (
        F.linear(x, y, x[:, 0]),
        x[:, 0].addmm(x, y.T),
        x[:, 0].addmv(x, y[0]),
        x[:, :3].baddbmm(x[None], y.T[None]),
    ),
    "norms": lambda x, y: (
        F.layer_norm(x, (4,), y[0], y[1]),
        F.rms_norm(x, (4,), y[0]),
        rl.native_layer_norm(x, (4,), None, None, 1e-5)[0],
        F.batch_norm(x, None, None, y[0], y[1], True),
    ),
    "attention": lambda x, y: F.scaled_dot_product_attention(
        images(x), images(y), images(x * y), is_causal=True
    ),
    "cross_entropy": lambda x, y: (F.cross_entropy(x, ROWS), F.nll_loss(x, ROWS)),
    "convolution": lambda x, y: (
        F.conv2d(images(x), y.view(3, 2, 2, 1), y[:, 0], padding=1),
        F.conv_transpose2d(images(x), y.view(2, 3, 1, 2)),
    ),
    "pooling": lambda x, y: (F.max_pool2d(images(x), 2, 1), F.avg_pool2d(images(x), 2, 1)),
    "resample": lambda x, y: F.interpolate(images(x), (3, 4), mode="bicubic"),
    "gates": lambda x, y: (
        rl.ops.aten._lstm_memory(x, y, x - y, x * y),
        rl.ops.aten._lstm_output(x, y),
        rl.ops.aten._gru_candidate(x, y, x - y, x * y),
        rl.ops.aten._gru_state(x, y, x - y, x * y),
    ),
    "gamma": lambda x, y: (
        rl.igamma(rl.ones_like(x) * 1.5, x),
        rl.igammac(rl.ones_like(x) * 1.5, y),
        rl.polygamma(1, x + 1),
        rl.special.zeta(x + 2, y + 1),
    ),
    "factorisations": lambda x, y: (
        rl.linalg.cholesky(x @ x.T + rl.eye(3)),
        rl.linalg.eigvalsh(x @ x.T),
        rl.linalg.qr(x).R,
        rl.linalg.solve(x[:, :3] + 2 * rl.eye(3), y),
        rl.logdet(x[:, :3] + 2 * rl.eye(3)),
    ),
    "tails": lambda x, y: (rl.special.erfcx(x), rl.special.log_ndtr(x - y), rl.special.ndtri(x)),
    "decompositions": lambda x, y: (
        rl.linalg.svd(x, full_matrices=False).Vh.square(),
        rl.linalg.eigvals(x[:, :3]).abs().sum(),
        rl.linalg.lu(x).U,
        rl.linalg.lstsq(x.T, y.T).solution,
        rl.linalg.pinv(x),
        rl.det(x[:, :3]),
        rl.matrix_exp(x[:, :3]),
        rl.cholesky_solve(y, x[:, :3].tril() + rl.eye(3)),
    ),
    "vmap": lambda x, y: rl.vmap(rl.mul)(x, y),
}

# These have no float result that depends on a float argument, or run only with grad mode off.
WITHOUT_DERIVATIVE = """
    all allclose any arange argmax argmin bernoulli bincount bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor bucketize count_nonzero empty
    empty_strided eq equal eye full gcd ge gt histc isclose isfinite isin isinf isnan isneginf
    isposinf isreal lcm le logical_and logical_not logical_or logical_xor lt multinomial ne nonzero
    normal one_hot ones rand randint randn randperm repeat_interleave scalar_tensor searchsorted
    signbit tril_indices triu_indices unique_consecutive unique_dim zeros _unique2 _first_in_order
    _int_mm _ctc_paths _class_loss_backward _flash_attend_backward _row_norm_backward
    _softmax_backward_data _log_softmax_backward_data binomial _standard_gamma_grad
    _cdist_backward empty_permuted histogram _histogramdd_from_bin_tensors nonzero_static range
"""
# A backward pass through these raises, as it does through PyTorch's, and through the serving ops.
REFUSING = "geqrf linalg_ldl_factor_ex linalg_ldl_solve _masked_by_bits _scaled_mm"
# Finite differences of these would change which draws are rejected. See test_gamma_family.py.
RANDOM = "poisson _standard_gamma"


def inputs():
    generator = rl.Generator().manual_seed(5)
    values = rl.rand(2, 3, 4, dtype=rl.float64, generator=generator) * 0.6 + 0.2
    return [part.clone().requires_grad_() for part in values]


def floats_of(result):
    parts = result if isinstance(result, (tuple, list)) else [result]
    return [part for part in parts if part.is_floating_point()]


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_finite_differences(name):
    assert gradcheck(CASES[name], inputs(), check_forward_ad=True, atol=1e-7, rtol=1e-5)
    assert gradgradcheck(CASES[name], inputs(), fast_mode=True, atol=1e-7, rtol=1e-5)


def test_ctc_loss_has_a_first_derivative_only():  # As in PyTorch.
    def loss(x):
        return F.ctc_loss(x[:, None].log_softmax(2), ORDER[None, ::2], [3], [2])

    assert gradcheck(loss, inputs()[0], atol=1e-7, rtol=1e-5)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradgradcheck(loss, inputs()[0])


def test_every_op_with_a_derivative_is_checked():
    with rl.profiler.profile(activities=[rl.profiler.ProfilerActivity.CPU]) as run:
        for function in CASES.values():
            x, y = inputs()
            total = sum(part.square().sum() for part in floats_of(function(x, y)))
            if total.requires_grad:
                rl.autograd.grad(total, (x, y), create_graph=True, allow_unused=True)
    checked = {row.key.removeprefix("aten::").removesuffix("_") for row in run.key_averages()}
    exempt = {*WITHOUT_DERIVATIVE.split(), *REFUSING.split(), *RANDOM.split()}
    unchecked = rl._C.operators_with_derivative() - checked - exempt
    assert {name for name in unchecked if not name.startswith("serving_")} == set()


def test_serving_ops_refuse_a_backward_pass():
    outputs = rl.ones(2, 1, 1, 4, requires_grad=True)
    merged, _ = serving.merge_attention(outputs, rl.zeros(2, 1, 1))
    with pytest.raises(NotImplementedError, match="derivative of serving_merge_attention"):
        merged.sum().backward()
