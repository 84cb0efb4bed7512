"""Lazy modules and nn.utils do what PyTorch's do."""

import copy
import math
import pickle

import numpy as np
import pytest
from side_by_side import like_pytorch, outcome, submodule

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore")


def observe(lib, layer, *shape):
    """Two calls share one backward pass, as those of a GAN's critic do."""
    layer.zero_grad()
    output = layer(lib.randn(shape).double()) * layer(lib.randn(shape).double())
    output.sum().backward()
    gradients = {name: parameter.grad for name, parameter in layer.named_parameters()}
    return repr(layer), output, gradients, copy.deepcopy(layer.state_dict())


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
@like_pytorch
def test_normalising_hooks(lib, kind):
    add, remove = getattr(lib.nn.utils, kind), getattr(lib.nn.utils, f"remove_{kind}")
    layer = add(lib.nn.ConvTranspose1d(2, 3, 2).double())
    yield layer.weight, dict(layer.state_dict()._metadata), outcome(lambda: add(layer))
    yield observe(lib, layer, 1, 2, 4), observe(lib, layer.eval(), 1, 2, 4)
    yield observe(lib, remove(layer), 1, 2, 4), outcome(lambda: remove(layer))


@like_pytorch
def test_weight_norm(lib):
    layer = lib.nn.utils.parametrizations.weight_norm(lib.nn.Linear(3, 4))
    (output := layer(lib.randn(2, 3))).sin().sum().backward()
    yield repr(layer), output, [parameter.grad for parameter in layer.parameters()]
    yield copy.deepcopy(layer.state_dict()), copy.deepcopy(layer).weight
    older = {"weight_g": lib.rand(4, 1), "weight_v": lib.randn(4, 3), "bias": lib.zeros(4)}
    yield repr(layer.load_state_dict(older)), layer.weight
    lib.nn.utils.parametrize.remove_parametrizations(layer, "weight")
    yield repr(layer), dict(layer.named_parameters())


@pytest.mark.parametrize("leave_parametrized", [False, True])
@like_pytorch
def test_parametrizations(lib, leave_parametrized):
    class Doubled(lib.nn.Module):
        def forward(self, x):
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    parametrize, layer = lib.nn.utils.parametrize, lib.nn.Linear(2, 2)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", Doubled())
    yield layer.weight, hasattr(lib.nn.Linear, "weight")
    layer.weight = lib.eye(2)
    parametrize.register_parametrization(layer, "weight", lib.nn.Tanh())
    yield layer.weight, outcome(lambda: setattr(layer, "weight", lib.eye(2)))
    yield outcome(lambda: parametrize.register_parametrization(layer, "bias", lib.nn.GLU()))
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized)
    yield layer.weight, layer.weight is weight, parametrize.is_parametrized(layer)


@pytest.mark.parametrize("name", ["weight", "bias"])
@like_pytorch
def test_spectral_norm_parametrization(lib, name):
    layer = lib.nn.utils.parametrizations.spectral_norm(lib.nn.Linear(9, 9).double(), name)
    return observe(lib, layer, 2, 9), observe(lib, layer.eval(), 2, 9)


@pytest.mark.parametrize("trivialise", [True, False])
@pytest.mark.parametrize("kind", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@like_pytorch
def test_orthogonal(lib, shape, kind, trivialise):
    layer = lib.nn.Linear(*shape).double()
    lib.nn.utils.parametrizations.orthogonal(layer, "weight", kind, use_trivialization=trivialise)
    yield layer.weight, list(layer.state_dict())
    off_diagonal = 1 - lib.eye(*shape[::-1])
    layer.parametrizations.weight.original.data += 4 * lib.rand(shape[::-1]) * off_diagonal
    yield observe(lib, layer, 2, shape[0])[:3]
    yield outcome(lambda: setattr(layer, "weight", lib.eye(*shape[::-1]).double())), layer.weight


@like_pytorch
def test_cache_and_transfer_of_parametrizations(lib):
    parametrize = lib.nn.utils.parametrize
    layer, other = lib.nn.Linear(2, 2), lib.nn.Linear(2, 2)
    parametrize.register_parametrization(layer, "weight", lib.nn.Tanh())
    with parametrize.cached():
        yield layer.weight is layer.weight
    yield layer.weight is layer.weight, parametrize.type_before_parametrizations(layer).__name__
    parametrize.transfer_parametrizations_and_params(layer, other)
    yield other.weight, other.state_dict()


@pytest.mark.parametrize(
    "call",
    """
    identity(m,'weight') random_unstructured(m,'weight',0.3) l1_unstructured(m,'weight',5)
    l1_unstructured(m,'bias',0.4,lib.rand(5)) random_structured(m,'weight',1,1)
    ln_structured(m,'weight',0.4,1,0) custom_from_mask(m,'bias',lib.rand(5)>0.5)
    global_unstructured([(m,'weight'),(m,'bias')],L1Unstructured,amount=0.3)
    l1_unstructured(m,'weight',99) l1_unstructured(m,'weight',1.5) random_structured(m,'bias',1,0)
    """.split(),
)
@like_pytorch
def test_pruning(lib, call):
    prune, layer = submodule(lib, "nn.utils.prune"), lib.nn.Linear(4, 5).double()
    for _ in range(3):
        yield outcome(lambda: eval(call, {**vars(prune), "m": layer, "lib": lib}) and None)
        yield layer.weight.clone(), layer.bias.clone(), prune.is_pruned(layer)
    yield dict(sorted(layer.state_dict().items()))
    yield outcome(lambda: prune.remove(layer, "weight").weight)
    yield layer(lib.ones(4).double())


@pytest.mark.parametrize("order", [1, 2, math.inf])
@like_pytorch
def test_gradient_clipping(lib, order):
    layer = lib.nn.Linear(3, 4)
    layer(lib.randn(2, 3)).sum().backward()
    yield lib.nn.utils.clip_grad_norm_(layer.parameters(), 0.5, order)
    lib.nn.utils.clip_grad_value_(layer.bias, 0.01)
    yield [parameter.grad for parameter in layer.parameters()]


@like_pytorch
def test_fusion(lib):
    nn, norm = lib.nn, lib.nn.BatchNorm1d(3)
    norm(lib.randn(4, 3))
    norm.eval().bias.data.normal_()
    yield nn.utils.fuse_linear_bn_eval(nn.Linear(2, 3).eval(), norm).state_dict()
    yield nn.utils.fuse_conv_bn_eval(nn.Conv1d(2, 3, 2, bias=False).eval(), norm).state_dict()
    yield nn.utils.fuse_conv_bn_eval(nn.ConvTranspose1d(2, 3, 2).eval(), norm, True).state_dict()
    yield outcome(lambda: nn.utils.fuse_conv_bn_eval(nn.Conv1d(2, 3, 2), norm))


@like_pytorch
def test_small_helpers(lib):
    utils = lib.nn.utils
    layer = utils.skip_init(lib.nn.Conv2d, 2, 3, 2)
    utils.vector_to_parameters(lib.randn(27), layer.parameters())
    yield utils.parameters_to_vector(layer.parameters())
    yield utils.stateless.functional_call(layer, {"bias": lib.ones(3)}, lib.ones(2, 2, 2))
    yield utils.convert_conv2d_weight_memory_format(layer, lib.channels_last).weight.stride()
    model = lib.nn.Sequential(lib.nn.BatchNorm2d(2, bias=False).eval())
    weight = model[0].weight
    lib.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    yield repr(model), model[0].weight is weight, model[0].training


@like_pytorch
def test_a_lazy_module_is_converted_copied_and_loaded(lib):
    def build():
        return lib.nn.Sequential(lib.nn.LazyLinear(3), lib.nn.LazyBatchNorm1d()).double()

    model, x = build(), lib.randn(4, 2).double()
    weight = model[0].weight
    yield repr(weight), weight.dtype, repr(model[1].running_mean), model[1].running_mean.dtype
    yield repr(model.load_state_dict(build().state_dict()))
    yield repr(pickle.loads(pickle.dumps(weight))), copy.deepcopy(model[0])(x), repr(model)
    yield model(x), model[0].weight is weight, type(weight).__name__
    loaded = build()
    loaded.load_state_dict(model.state_dict())
    yield loaded.eval()(x), repr(loaded[0]), loaded.state_dict()


@like_pytorch
def test_a_recurrent_weight_can_be_derived(lib):
    layer = lib.nn.utils.parametrizations.weight_norm(lib.nn.GRU(2, 3), "weight_hh_l0")
    layer(lib.randn(3, 2))[0].sum().backward()
    return [parameter.grad for parameter in layer.parameters()]


@pytest.mark.parametrize("kind", [None, "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@like_pytorch
def test_a_complex_weight_stays_unitary(lib, shape, kind):
    layer = lib.nn.Linear(*shape, dtype=lib.complex128)
    yield outcome(lambda: lib.nn.utils.parametrizations.orthogonal(layer, "weight", kind) is layer)
    if kind != "householder":
        layer.parametrizations.weight.original.data += lib.randn_like(layer.weight)
        yield layer.weight, lib.linalg.svdvals(layer.weight)


@pytest.mark.parametrize("path", ["nn.utils", "nn.utils.parametrizations"])
def test_the_spectral_norm_of_a_complex_weight_becomes_one(path):
    rushlight.manual_seed(0)
    layer = rushlight.nn.Linear(4, 3, dtype=rushlight.complex128)
    submodule(rushlight, path).spectral_norm(layer, n_power_iterations=100)
    layer(rushlight.ones(4, dtype=rushlight.complex128))
    assert np.linalg.norm(np.array(layer.weight.tolist()), 2) == pytest.approx(1)


@like_pytorch
def test_a_parametrized_module_keeps_its_own_deepcopy(lib):
    class Shared(lib.nn.Linear):
        def __deepcopy__(self, memo):
            return self

    layer = lib.nn.utils.parametrize.register_parametrization(Shared(1, 1), "weight", lib.nn.Tanh())
    return copy.deepcopy(layer) is layer


def test_a_lazy_module_keeps_the_part_that_was_loaded():
    layer = rushlight.nn.LazyLinear(2)
    layer.load_state_dict({"weight": rushlight.full((2, 4), 3.0)}, strict=False)
    layer(rushlight.ones(4))
    assert layer.weight.tolist() == [[3.0] * 4] * 2
    assert 0 < layer.bias.abs().max() <= 0.5
