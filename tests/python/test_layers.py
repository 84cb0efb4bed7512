"""Each layer starts from PyTorch's weights, prints like PyTorch's, and computes the same."""

import math

import pytest
from side_by_side import like_pytorch, outcome

# A layer's name and arguments, and the shape of its input.
LAYERS = [
    ("Linear(5, 3)", (2, 5)),
    ("Linear(5, 3, bias=False)", (2, 2, 5)),
    ("Identity(1, unused=2)", (2,)),
    ("LayerNorm(5)", (2, 5)),
    ("LayerNorm([2, 5], eps=0.1, bias=False)", (3, 2, 5)),
    ("RMSNorm(5)", (2, 5)),
    ("Flatten()", (2, 3, 4)),
    ("Unflatten(1, (2, 3))", (2, 6)),
    ("Dropout(0.3)", (4, 6)),
    ("Dropout1d(0.3)", (3, 4, 2)),
    ("Dropout2d(0.3)", (3, 4, 2, 2)),
    ("Dropout3d(0.3)", (6, 2, 2, 2)),
    ("ZeroPad2d(1)", (1, 2, 3)),
    ("ConstantPad1d((1, 2), 0.5)", (2, 3)),
    ("GroupNorm(2, 4)", (3, 4, 5)),
    ("BatchNorm1d(4, momentum=None)", (3, 4, 5)),
    ("BatchNorm2d(4, track_running_stats=False)", (3, 4, 2, 2)),
    ("Conv1d(4, 4, 3, padding=2, groups=4)", (2, 4, 6)),
    ("Conv2d(2, 4, 3, stride=2, bias=False)", (2, 2, 6, 5)),
    ("Conv1d(2, 2, 2, padding='same', padding_mode='reflect')", (1, 2, 5)),
    ("ConvTranspose1d(2, 4, 3, 2, 1, 1)", (1, 2, 5)),
    ("MaxPool2d(3, 2, 1)", (1, 2, 6, 6)),
    ("AvgPool1d(2)", (1, 2, 6)),
    ("AdaptiveAvgPool2d((1, None))", (1, 2, 4, 4)),
    ("ReflectionPad1d(1)", (1, 2, 3)),
    *[
        (text, (3, 4))
        for text in """
            ReLU() ReLU6() SiLU() Mish() SELU() ELU(0.5) CELU(0.5) GELU() GELU('tanh') GLU()
            PReLU(4)
            LeakyReLU(0.2) Threshold(0.1,2) Hardtanh() Hardsigmoid() Hardswish() Hardshrink() Tanh()
            Softshrink() Softplus() Softsign() Tanhshrink() Sigmoid() LogSigmoid() Softmax(1)
            Softmin(0) LogSoftmax(1)
        """.split()
    ],
]


def make(lib, text):
    return eval(text, dict(vars(lib.nn)))


def results(layer, *inputs, **options):
    output = layer(*inputs, **options)
    first = output[0] if isinstance(output, tuple) else output
    first.sin().sum().backward()
    return output, [x.grad for x in (*inputs, *layer.parameters())], layer.state_dict()


@pytest.mark.parametrize("text", [text for text, _ in LAYERS] + ["Bilinear(2, 3, 4)"])
@like_pytorch
def test_construction(lib, text):
    layer = make(lib, text)
    return repr(layer), layer.state_dict(), lib.rand(1)


@pytest.mark.parametrize(("text", "shape"), LAYERS, ids=[text for text, _ in LAYERS])
@like_pytorch
def test_forward_and_backward(lib, text, shape):
    layer = make(lib, text).double()
    for training in (True, False):
        yield results(layer.train(training), lib.randn(shape).double().requires_grad_())


@pytest.mark.parametrize("options", ["", "padding_idx=-2", "max_norm=1.0", "_freeze=False"])
@like_pytorch
def test_embedding(lib, options):
    layer = make(lib, f"Embedding(6, 3, {options})")
    return repr(layer), results(layer, lib.tensor([[0, 4], [4, 2]]))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    "name",
    "L1 MSE SmoothL1 Huber KLDiv BCE BCEWithLogits NLL CrossEntropy".split(),
)
@like_pytorch
def test_losses(lib, name, reduction):
    target = lib.tensor([1, -100, 3]) if name.startswith(("NLL", "Cross")) else lib.rand(3, 4)
    return results(
        getattr(lib.nn, f"{name}Loss")(reduction=reduction), lib.rand(3, 4).requires_grad_(), target
    )


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options", ["", "kdim=6, bias=False", "add_bias_kv=True, add_zero_attn=True"]
)
@like_pytorch
def test_multi_head_attention(lib, options, need_weights):
    layer = make(lib, f"MultiheadAttention(8, 2, batch_first=True, {options})").double()
    q, k, v = (lib.randn(2, n, d).double() for n, d in ((3, 8), (4, layer.kdim), (4, 8)))
    hidden, padding = lib.rand(4, 3, 4) < 0.3, lib.arange(4) > lib.tensor([[3], [2]])
    hidden[..., 0] = False
    yield results(
        layer, q, k, v, attn_mask=hidden, key_padding_mask=padding, need_weights=need_weights
    )
    yield layer(q[0], k[0], v[0], need_weights=need_weights, average_attn_weights=False)


@pytest.mark.parametrize(
    "text",
    """
    Embedding(3,2,padding_idx=3) Dropout(1.5) GroupNorm(3,4) Conv1d(3,4,1,groups=2) Hardtanh(1,0)
    Conv1d(1,1,3,2,'same') MultiheadAttention(5,2) Linear(-1,2)
    """.split(),
)
@like_pytorch
def test_bad_settings(lib, text):
    return outcome(lambda: make(lib, text))


@pytest.mark.parametrize(
    "call",
    """
    uniform_(x,-1,2) normal_(x,1,3) constant_(x,2) ones_(x) zeros_(x) dirac_(x,2) eye_(x[0])
    xavier_uniform_(x,2) xavier_normal_(x) kaiming_uniform_(x,0.3) sparse_(x[0],0.4)
    kaiming_normal_(x,mode='fan_out',nonlinearity='relu') trunc_normal_(x,0,1,-1,1)
    trunc_normal_(x,0,1,1.5,3) xavier_normal_(x[0,0]) kaiming_normal_(x,mode='both')
    """.split(),
)
@like_pytorch
def test_initialisers(lib, call):
    names = {**vars(lib.nn.init), "x": lib.zeros(4, 5, 6)}
    return outcome(lambda: eval(call, names)), lib.rand(1)


@pytest.mark.parametrize("shape", [(3, 5), (5, 2, 2)])
@like_pytorch
def test_orthogonal_initialiser(lib, shape):
    return lib.nn.init.orthogonal_(lib.empty(shape, dtype=lib.float64), 2.0), lib.rand(1)


@like_pytorch
def test_functions_without_a_layer(lib):
    functional, x = lib.nn.functional, lib.randn(3, 5)
    yield functional.normalize(x), functional.normalize(x, p=1, dim=0)
    yield functional.gumbel_softmax(x), functional.gumbel_softmax(x, 0.5, hard=True)
    yield functional.kl_div(x, x.softmax(1), reduction="batchmean")
    for side in ("left", "right"):
        yield lib.nn.utils.rnn.pad_sequence([x, x[:1]], side == "left", -1.0, side)


@pytest.mark.parametrize(
    ("mode", "padding"), [("nearest", "zeros"), ("nearest", "border"), ("bilinear", "border")]
)
@like_pytorch
def test_sampling_at_places_that_are_not_finite(lib, mode, padding):
    grid = lib.tensor([[[[x, 0.4] for x in (math.inf, -math.inf, math.nan, 0.3)]]])
    return lib.nn.functional.grid_sample(lib.randn(1, 2, 3, 3), grid, mode, padding, False)


@like_pytorch
def test_a_small_multilabel_loss_keeps_its_digits(lib):
    scores, labels = lib.tensor([[-20.0], [20.0]]), lib.tensor([[0.0], [1.0]])
    return lib.nn.functional.multilabel_soft_margin_loss(scores, labels, reduction="none").log()


@pytest.mark.filterwarnings("ignore")
@like_pytorch
def test_rare_arguments(lib):
    F, x, square = lib.nn.functional, lib.randn(1, 4, 4), lib.ones(4, 4)
    yield F.max_pool2d_with_indices(x, 2, 2, 0, 1, False, False)
    yield F.adaptive_max_pool2d_with_indices(x, 2, True)
    yield F.fractional_max_pool2d_with_indices(x[None], 2, 2, None, False, lib.rand(1, 1, 2))
    yield lib.nn.Hardtanh(min_value=-0.1, max_value=0.2)(x)
    yield outcome(lambda: F.instance_norm(x, lib.zeros(4)))
    only_bias_k = (4, 2, lib.ones(12, 4), None, lib.ones(1, 1, 4), None, False, 0.0, square, None)
    yield outcome(lambda: F.multi_head_attention_forward(x, x, x, *only_bias_k))
