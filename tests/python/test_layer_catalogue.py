"""Every public class of torch.nn exists, and each in the table behaves like PyTorch's."""

import inspect
import pickle

import pytest
import torch
from side_by_side import assert_same, like_pytorch, outcome, submodule

import rushlight

# A layer, and after the bar its arguments. x(...) is a normal tensor that requires grad.
TABLE = """
RNN(3, 4) | x(5, 2, 3)
RNN(3, 4, 2, 'relu', False, True, 0.5, True) | x(2, 5, 3), x(4, 2, 4)
GRU(3, 4, 2, bidirectional=True) | x(5, 2, 3), x(4, 2, 4)
GRU(3, 4, bias=False, batch_first=True) | x(5, 3), x(1, 4)
GRU(3, 4, 2, dropout=0.3) | pack(x(5, 3, 3), [5, 2, 2])
LSTM(3, 4, 2, dropout=0.3, batch_first=True) | x(2, 5, 3)
LSTM(3, 4, 2, proj_size=2, bidirectional=True) | x(5, 3), (x(4, 2), x(4, 4))
LSTM(3, 4, bidirectional=True) | pack(x(5, 3, 3), [2, 4, 1], False, False), (x(2, 3, 4), x(2, 3, 4))
LSTM(3, 4) | x(2, 2, 3) * 1e4
RNNCell(3, 4, False, 'relu') | x(2, 3), x(2, 4)
GRUCell(3, 4) | x(3), x(4)
LSTMCell(3, 4) | x(2, 3), (x(2, 4), x(2, 4))
LSTMCell(3, 4, bias=False) | x(3)
TransformerEncoderLayer(8, 2, 6, 0.2) | x(3, 2, 8), None, padding(3, [3, 2])
TransformerEncoderLayer(8, 2, 6, 0.2, 'gelu', 0.1, True, True, False) | x(2, 3, 8), causal(3)
TransformerDecoderLayer(8, 2, 6, 0.0, GELU(), norm_first=True) | x(3, 8), x(4, 8), causal(3)
TransformerEncoder(TransformerEncoderLayer(8, 2, 6, 0.0), 2, LayerNorm(8)) | x(3, 2, 8), causal(3)
TransformerDecoder(TransformerDecoderLayer(8, 2, 6, 0.0), 2) | x(3, 2, 8), x(4, 2, 8), x(3, 3).data
Transformer(8, 2, 1, 2, 6, 0.0, batch_first=True) | x(2, 4, 8), x(2, 3, 8), None, causal(3)
InstanceNorm1d(3) | x(3, 5)
InstanceNorm2d(3, affine=True, track_running_stats=True) | x(2, 3, 4, 2)
InstanceNorm3d(3, 0.1, None, True, True, bias=False) | x(2, 3, 2, 2, 2)
SyncBatchNorm(3) | x(4, 3, 2)
LocalResponseNorm(2, 0.5) | x(2, 5, 3)
LocalResponseNorm(3, 0.5, 0.5, 2.0) | x(2, 5, 3, 2, 2)
AdaptiveMaxPool1d(3, True) | x(2, 8)
AdaptiveMaxPool2d((2, None), True) | x(2, 2, 6, 3)
AdaptiveMaxPool2d((3, 7), True) | x(2, 2, 5, 4).round()
AdaptiveMaxPool2d(1, True) | x(2, 2, 5, 4).round()
AdaptiveMaxPool3d(2) | x(2, 3, 5, 4)
FractionalMaxPool2d(2, (3, 4), return_indices=True) | x(2, 3, 7, 9)
FractionalMaxPool3d((2, 1, 2), output_ratio=0.5) | x(2, 6, 7, 8)
LPPool1d(2, 3, 2, True) | x(2, 2, 8).relu()
LPPool1d(1, 2) | x(2, 8)
LPPool2d(1.5, (2, 3)) | x(2, 4, 6).abs()
LPPool2d(float('inf'), 2) | x(2, 4, 6)
LPPool3d(2, 2) | x(1, 2, 4, 2, 2)
MaxUnpool1d(2) | *MaxPool1d(2, return_indices=True)(x(1, 2, 5)), (5,)
MaxUnpool2d(2, padding=1) | *MaxPool2d(2, padding=1, return_indices=True)(x(2, 4, 6))
MaxUnpool3d(2) | *MaxPool3d(2, return_indices=True)(x(1, 2, 4, 2, 4))
Upsample(7) | x(1, 2, 3)
Upsample(scale_factor=(1.7, 0.6, 2), mode='trilinear') | x(1, 2, 3, 5, 2)
UpsamplingNearest2d(scale_factor=2) | x(1, 2, 3, 2)
UpsamplingBilinear2d((5, 1)) | x(1, 2, 3, 2)
PixelShuffle(2) | x(2, 8, 2, 3)
PixelUnshuffle(2) | x(3, 4, 6)
ChannelShuffle(2) | x(2, 6, 2)
Unfold((2, 3), (2, 1), (1, 2), (1, 2)) | x(2, 2, 4, 5)
Fold((4, 5), (2, 3), (2, 1), (1, 2), (1, 2)) | x(12, 16)
CircularPad1d(2) | x(2, 3)
CircularPad2d((1, 0, 2, 1)) | x(1, 2, 3, 3)
CircularPad3d(1) | x(1, 2, 2, 2)
EmbeddingBag(6, 3) | t([[0, 4, 4], [2, 1, 5]])
EmbeddingBag(6, 3, 1.0, padding_idx=-2) | t([0, 4, 4, 2, 1]), t([0, 1, 1, 3])
EmbeddingBag(6, 3, mode='max', padding_idx=1) | t([0, 4, 4, 2, 1]), t([0, 3, 3, 4])
EmbeddingBag(6, 3, mode='sum', include_last_offset=True) | t([0, 4, 4, 2]), t([0, 3, 4]), x(4)
EmbeddingBag.from_pretrained(torch.ones(4, 2), False, mode='max') | t([[3, 1], [2, 2]])
RReLU(0.1, 0.4) | x(3, 5)
Softmax2d() | x(2, 3, 2, 2)
AlphaDropout(0.3) | x(3, 5)
FeatureAlphaDropout(0.3) | x(3, 5, 2)
PairwiseDistance(1.5, keepdim=True) | x(3, 4), x(4)
AdaptiveLogSoftmaxWithLoss(8, 10, [3, 6, 8], 2.0, True) | x(4, 8), t([9, 0, 4, 8])
AdaptiveLogSoftmaxWithLoss(8, 10, [3]) | x(8), t(5)
PoissonNLLLoss(full=True) | x(4), t([0.0, 1, 2, 7])
PoissonNLLLoss(False, reduction='none') | x(4).exp(), t([0.0, 1, 2, 7])
GaussianNLLLoss(full=True, eps=0.5) | x(3, 4), x(3, 4), x(3).abs()
GaussianNLLLoss(reduction='sum') | x(3, 4), x(3, 4), 0.3
SoftMarginLoss(reduction='none') | x(3, 4), x(3, 4).data.sign()
HingeEmbeddingLoss(0.5) | x(3, 4), x(3, 4).data.sign()
MarginRankingLoss(0.5, reduction='sum') | x(6), x(6), x(6).data.sign()
CosineEmbeddingLoss(-0.2, reduction='none') | x(6, 3), x(6, 3), x(6).data.sign()
MultiMarginLoss(2, 0.7, torch.rand(4), reduction='none') | x(3, 4), t([1, 3, 0])
MultiMarginLoss(reduction='none') | x(4), t(2)
MultiLabelMarginLoss(reduction='none') | x(3, 4), t([[3, 0, -1, 1], [-1, 0, 0, 0], [1, 1, 2, -1]])
MultiLabelSoftMarginLoss(torch.rand(4)) | x(3, 4), x(3, 4).data.sigmoid()
TripletMarginLoss(0.5, 1, swap=True) | x(5, 3), x(5, 3), x(5, 3)
TripletMarginWithDistanceLoss(reduction='none') | x(5, 3), x(5, 3), x(5, 3)
LinearCrossEntropyLoss(3, 4, label_smoothing=0.1) | x(2, 3), t([1, 3])
LinearCrossEntropyLoss(3, 4, out_features=(2,), bias=True) | x(2, 3), t([[1, 3], [0, -100]])
LazyLinear(3) | x(2, 5)
LazyConv1d(4, 2, groups=2, bias=False) | x(2, 5)
LazyConv2d(3, 2, padding=1) | x(1, 2, 3, 3)
LazyConv3d(2, 1) | x(1, 3, 2, 2, 2)
LazyConvTranspose1d(4, 2, 2, groups=2) | x(1, 2, 3)
LazyConvTranspose2d(out_channels=3, kernel_size=2) | x(2, 2, 2)
LazyConvTranspose3d(2, 1) | x(1, 3, 2, 2, 2)
LazyBatchNorm1d() | x(4, 3)
LazyBatchNorm2d(affine=False) | x(2, 3, 2, 2)
LazyBatchNorm3d(track_running_stats=False) | x(2, 3, 2, 2, 1)
LazyInstanceNorm1d() | x(2, 3, 4)
LazyInstanceNorm2d() | x(2, 3, 4, 2)
LazyInstanceNorm3d(bias=False) | x(2, 3, 2, 2, 2)
""".strip().splitlines()

FUNCTIONS = [
    *(
        f"F.interpolate(x(2, 2, 5, 7), {amount}, {mode})"
        for amount in ["(11, 3)", "None, (0.7, 2.3)", "None, 1.5"]
        for mode in [
            "mode='nearest'",
            "mode='nearest-exact'",
            "mode='area'",
            "mode='bilinear'",
            "mode='bicubic'",
            "mode='bicubic', align_corners=True",
            "mode='bilinear', antialias=True",
            "mode='bilinear', antialias=True, align_corners=True",
            "mode='bicubic', antialias=True",
            "mode='lanczos', antialias=True",
        ]
    ),
    *(
        f"F.grid_sample(x(2, 2, 4, 5), x(2, 3, 4, 2), {mode!r}, {padding!r}, {aligned})"
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ),
    *"""
F.grid_sample(x(1, 2, 3, 4, 2), F.affine_grid(x(1, 3, 4), (1, 2, 2, 3, 2)))
F.affine_grid(x(2, 2, 3), (2, 1, 3, 4), True)
F.interpolate(x(1, 2, 4), 9, mode='linear', align_corners=True)
F.interpolate(x(1, 2, 4, 3).half(), (7, 5))
F.interpolate(x(1, 2, 5, 7), None, 1.5, 'bilinear', recompute_scale_factor=True)
F.interpolate(x(1, 2, 5, 7), None, 1.1, 'bilinear')
torch.nn.grad.conv2d_input((1, 4, 6, 5), x(2, 2, 3, 2), x(1, 2, 3, 2), (2, 3), 1, (1, 2), 2)
torch.nn.grad.conv1d_weight(x(2, 4, 6), (2, 2, 3), x(2, 2, 3), 2, 1, 1, 2)
torch.pdist(x(4, 3), 1.5)
F.mse_loss(x(3), x(3), weight=x(3).abs())
F.l1_loss(x(3), x(3), reduction='sum', weight=x(3).abs())
F.huber_loss(x(3), x(3), weight=x(3).abs())
F.max_pool2d_with_indices(x(1, 4, 4), 2)
rnn.pad_packed_sequence(pack(x(3, 4, 2), t([2, 4, 2]), True, False), True, -1.0, 5)
rnn.pad_packed_sequence(pack(x(4, 2), [3, 1]).float())
rnn.unpack_sequence(rnn.pack_sequence([x(1, 2), x(3, 2), x(2, 2)], False))
pack(x(3, 4), [2, 3, 2, 3], enforce_sorted=False)
AdaptiveLogSoftmaxWithLoss(8, 10, [2, 6], 2.0).double().log_prob(x(3, 8))
AdaptiveLogSoftmaxWithLoss(8, 10, [1, 2], 2.0).double().predict(x(9, 8) * 9), x(1)
""".strip().splitlines(),
]

REFUSALS = """
LSTM(3, 0)
LSTM(3, 4.0)
LSTM(3, 4, proj_size=4)
GRU(3, 4, proj_size=2)
GRU(3, 4, dropout=2)
RNN(3, 4, nonlinearity='elu')
GRU(3, 4)(x(2, 2, 3))
GRU(3, 4).double()(x(2, 2, 5))
GRU(3, 4).double()(x(0, 2, 3))
GRU(3, 4).double()(x(3))
GRU(3, 4).double()(x(2, 2, 3), x(1, 1, 4))
LSTM(3, 4).double()(x(2, 2, 3), (x(1, 2, 4), x(1, 1, 4)))
LSTMCell(3, 4).double()(x(2, 3), (x(2, 4), x(1, 4)))
GRUCell(3, 4).double()(x(1, 2, 3))
pack(x(3, 2), [1, 2])
pack(x(3, 2), [2, 0])
pack(x(3, 2), [2])
rnn.pad_packed_sequence(pack(x(3, 2), [3, 1]), total_length=2)
TransformerEncoderLayer(8, 2, activation='elu')
Transformer(8, 2, 1, 1, 4).double()(x(3, 2, 8), x(3, 1, 8))
InstanceNorm1d(3)(x(2, 3, 1))
InstanceNorm2d(3, affine=True)(x(2, 4, 2, 2))
FractionalMaxPool2d(2)
FractionalMaxPool2d(3, 4)(x(1, 5, 5))
AdaptiveMaxPool2d(2)(x(3, 3))
MaxUnpool1d(2)(x(1, 2), t([[0, 9]]))
MaxUnpool1d(2)(x(1, 2), t([[0, 2]]), (9,))
F.interpolate(x(1, 1, 3))
F.interpolate(x(1, 1, 3), 2, mode='bilinear')
F.interpolate(x(1, 1, 3), (2, 2))
F.interpolate(x(1, 1, 3), 0)
F.interpolate(x(1, 1, 3), 2, align_corners=True)
F.interpolate(x(1, 1, 3, 3), (2.5, 2))
F.grid_sample(x(1, 1, 3, 3), x(2, 1, 1, 2), align_corners=True)
torch.nn.grad.conv1d_weight(x(2, 4, 6), (2, 4, 3), x(2, 2, 9))
torch.nn.grad.conv1d_input((2, 4, 6), x(2, 4, 3), x(2, 2, 9))
PixelShuffle(2)(x(3, 2, 2))
ChannelShuffle(2)(x(1, 3, 2))
Unfold(4)(x(1, 3, 3))
Fold(3, 2)(x(4, 5))
EmbeddingBag(3, 2)(t([0, 1]))
EmbeddingBag(3, 2)(t([0, 1]), t([1]))
EmbeddingBag(3, 2)(t([0, 1]), t([0, 3]))
MultiMarginLoss()(x(2, 3), t([0, 3]))
MultiLabelMarginLoss()(x(2), t([2, 0]))
GaussianNLLLoss()(x(2), x(2), -x(2).abs())
TripletMarginLoss(0)
AdaptiveLogSoftmaxWithLoss(4, 5, [3, 2])
AdaptiveLogSoftmaxWithLoss(4, 5, [3]).double()(x(1, 4), t([5]))
LazyLinear(2).weight.shape
LazyLinear(2).weight + 1
""".strip().splitlines()


class Scope:
    """Evaluates a line of a table, and remembers the inputs that it made."""

    def __init__(self, lib, device="cpu"):
        self.lib, self.device, self.leaves = lib, device, []
        self.names = vars(lib.nn) | {
            "torch": lib,
            "F": lib.nn.functional,
            "rnn": lib.nn.utils.rnn,
            "pack": lib.nn.utils.rnn.pack_padded_sequence,
            "x": self.normal,
            "t": self.tensor,
            "causal": lambda size: lib.ones(size, size, dtype=lib.bool, device=device).triu(1),
            "padding": lambda size, lengths: (
                self.tensor(range(size)) >= self.tensor(lengths)[:, None]
            ),
        }

    def tensor(self, values):
        made = self.lib.tensor(values, device=self.device)
        return made.double() if made.is_floating_point() else made

    def normal(self, *shape):
        self.leaves.append(self.lib.randn(shape).double().to(self.device).requires_grad_())
        return self.leaves[-1]

    def __call__(self, text):
        return eval(text, self.names)

    def tensors_in(self, value):
        if isinstance(value, (tuple, list)):
            return [tensor for item in value for tensor in self.tensors_in(item)]
        return [value] if isinstance(value, self.lib.Tensor) else []

    def with_gradients(self, result, parameters=()):
        tensors = self.tensors_in(result)
        loss = sum(tensor.double().sin().sum() for tensor in tensors if tensor.requires_grad)
        sources = [*self.leaves, *parameters]
        gradients = self.lib.autograd.grad(loss, sources, allow_unused=True)
        self.leaves = []
        return [x if x is None else x.detach().cpu() for x in (*tensors, *gradients)]


def layer_results(scope, line, modes):
    text, arguments = line.split(" | ")
    layer = scope(text)
    yield repr(layer), list(layer.state_dict())
    layer.double().to(scope.device)
    for training in modes:
        output = layer.train(training)(*scope(f"[{arguments}]"))
        yield scope.with_gradients(output, layer.parameters())
    yield repr(layer), {key: value.cpu() for key, value in layer.state_dict().items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", TABLE)
@like_pytorch
def test_layer(lib, line):
    yield from layer_results(Scope(lib), line, (True, False))
    yield lib.rand(1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "line", [x for x in TABLE if not x.startswith(("Lazy", "Fractional"))][::3]
)
def test_layer_on_a_gpu(line):
    results = []
    for scope in Scope(rushlight, "cuda"), Scope(torch):
        scope.lib.manual_seed(0)
        results.append(list(layer_results(scope, line, (False,))))
    assert_same(*results)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", FUNCTIONS)
@like_pytorch
def test_function(lib, text):
    scope = Scope(lib)
    return scope.with_gradients(scope(text))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", REFUSALS)
@like_pytorch
def test_refusal(lib, text):
    refusal = outcome(lambda: Scope(lib)(text))
    # A slip in the table would fail alike in both libraries.
    assert isinstance(refusal, str) and refusal not in ("NameError", "SyntaxError")
    return refusal


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@like_pytorch
def test_nearest_pixels_round_alike(lib, mode):
    for old in range(1, 30):
        ramp = lib.arange(old).float()[None, None, None]
        yield [
            lib.nn.functional.interpolate(ramp, (1, new), mode=mode).tolist()
            for new in range(1, 50)
        ]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@like_pytorch
def test_second_derivatives_of_recurrence(lib, kind):
    layer, x = getattr(lib.nn, kind)(2, 3).double(), lib.randn(3, 2, 2).double().requires_grad_()
    (slope,) = lib.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
    return lib.autograd.grad(slope.square().sum(), [x, *layer.parameters()])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("hidden", [[[0, 0, 0], [0, 1, 1]], [[0, 1, 0], [0, 0, 1]]])
@like_pytorch
def test_an_encoder_in_inference_treats_padding_alike(lib, hidden):
    encoder = lib.nn.TransformerEncoder(
        lib.nn.TransformerEncoderLayer(8, 2, 4, batch_first=True), 1
    )
    with lib.no_grad():
        return encoder.eval()(lib.randn(2, 3, 8), src_key_padding_mask=lib.tensor(hidden).bool())


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, value in vars(torch.nn).items()
        if inspect.isclass(value) and name != "DataParallel"  # test_package.py has its refusal.
    ],
)
def test_every_public_class_is_there(name):
    ours, theirs = getattr(rushlight.nn, name), getattr(torch.nn, name)
    assert not (ours.__doc__ or "").startswith("Not supported")
    assert ours.__module__.replace("rushlight", "torch") == theirs.__module__
    wanted, have = (inspect.signature(cls.__init__).parameters for cls in (theirs, ours))
    if "kwargs" not in {*wanted, *have}:
        assert list(have) == list(wanted)


@pytest.mark.parametrize("size", [3, 4])
@like_pytorch
def test_cross_map_response_norm(lib, size):
    layer, x = lib.nn.CrossMapLRN2d(size, 0.5), lib.randn(1, 6, 2, 1).double().requires_grad_()
    # PyTorch's own gradient does not match finite differences.
    assert lib.autograd.gradcheck(layer, x, raise_exception=False) == (lib is rushlight)
    return repr(layer), layer(x)


@like_pytorch
def test_composed_losses_widen_under_autocast(lib):
    x = lib.randn(4).bfloat16()
    with lib.autocast("cpu"):
        return lib.nn.SoftMarginLoss()(x, x.sign()), lib.nn.PoissonNLLLoss()(x, x.abs())


@pytest.mark.parametrize("text", ["TransformerEncoderLayer(8, 2, 4)", "LSTM(8, 2)"])
@like_pytorch
def test_a_whole_layer_survives_pickle(lib, text):
    return pickle.loads(pickle.dumps(Scope(lib)(text))).eval()(lib.randn(3, 8))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
@pytest.mark.parametrize("antialias", [False, True])
def test_interpolation_of_large_images(device, dtype, antialias):
    """Sizes span several blocks. The answer is PyTorch's in float64, to one unit of the dtype."""
    values = torch.randint(256, (3, 3, 45, 70), generator=torch.Generator().manual_seed(0))
    options = {"size": (19, 150), "mode": "bilinear", "antialias": antialias}
    expected = torch.nn.functional.interpolate(values.double(), **options)
    images = rushlight.tensor(values.tolist(), device=device).to(getattr(rushlight, dtype))
    result = rushlight.nn.functional.interpolate(images, **options)
    assert result.dtype == images.dtype
    error = (torch.tensor(result.tolist()) - expected).abs().max()
    assert error <= (5e-3 if dtype == "float32" else 1)


@like_pytorch
def test_a_choice_of_attention_kernel_is_accepted(lib):
    attention, x = submodule(lib, "nn.attention"), lib.randn(1, 2, 3, 4)
    with attention.sdpa_kernel(attention.SDPBackend.MATH):
        return lib.nn.functional.scaled_dot_product_attention(x, x, x)
