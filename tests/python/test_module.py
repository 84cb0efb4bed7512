"""nn.Module and its containers, against PyTorch's."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest
from side_by_side import like_pytorch, outcome, submodule

import rushlight


def network(lib):
    nn = lib.nn
    model = nn.Sequential(
        OrderedDict(first=nn.Linear(3, 3), act=nn.Tanh(), inner=nn.Sequential(nn.Linear(3, 3)))
    )
    model.inner[0].weight = model.first.weight
    model.first.register_buffer("kept", lib.arange(3))
    model.first.scratch = nn.Buffer(lib.ones(2), persistent=False)
    return model


@like_pytorch
def test_assignment_moves_a_name_between_registries(lib):
    nn, module = lib.nn, lib.nn.Module()
    values = [1, lib.ones(1), nn.Buffer(lib.ones(1)), nn.ReLU(), nn.Parameter(lib.ones(1)), None]
    for first in values:
        for second in values:
            module.x = first
            yield outcome(lambda value=second: setattr(module, "x", value))
            yield [
                "x" in d
                for d in (vars(module), module._buffers, module._parameters, module._modules)
            ]
            yield type(module.x).__name__
            del module.x
            yield hasattr(module, "x")


@like_pytorch
def test_bad_members_are_refused(lib):
    nn, module = lib.nn, lib.nn.Linear(1, 1)

    class Early(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    yield outcome(Early)
    yield outcome(lambda: nn.Module(1))
    yield outcome(lambda: nn.Module()(1))
    for register in (module.register_buffer, module.register_parameter, module.add_module):
        yield [outcome(lambda n=name, r=register: r(n, None)) for name in ("", "a.b", 3, "forward")]
        yield outcome(lambda r=register: r("fresh", 3))


@like_pytorch
def test_traversal(lib):
    model = network(lib)
    model.again = model.act
    for unique in (True, False):
        yield dict(model.named_parameters("m", remove_duplicate=unique))
        yield [name for name, _ in model.named_modules(remove_duplicate=unique)]
    yield list(model.parameters())
    yield dict(model.named_buffers()), list(model.parameters(recurse=False))
    yield [name for name, _ in model.named_children()]
    order = []
    model.apply(lambda module: order.append(type(module).__name__))
    yield order, repr(model), [m.training for m in model.eval().modules()]
    yield model.get_parameter("inner.0.bias"), model.get_buffer("first.kept")
    for getter in (model.get_submodule, model.get_parameter, model.get_buffer):
        yield [outcome(lambda p=path, g=getter: g(p)) for path in ("no", "first.in_features")]
    model.set_submodule("inner.0", lib.nn.ReLU())
    yield repr(model), outcome(lambda: model.set_submodule("inner.1", lib.nn.ReLU(), strict=True))


@like_pytorch
def test_conversion_keeps_parameters_and_integers(lib):
    model = network(lib)
    weight = model.first.weight
    model(lib.ones(3)).sum().backward()
    for convert in (model.double, lambda: model.to("cpu", lib.float32), lambda: model.to(weight)):
        convert()
        yield model.first.weight is weight, weight.dtype, weight.grad.dtype, model.first.kept.dtype
    yield outcome(lambda: model.to(lib.int32))
    yield model.half().first.scratch.dtype
    yield model.to("meta").first.weight.is_meta, model.to_empty(device="cpu").first.kept.device


@like_pytorch
def test_zero_grad(lib):
    model = network(lib)
    for set_to_none in (False, True):
        model(lib.ones(3)).sum().backward()
        model.zero_grad(set_to_none)
        yield copy.deepcopy([parameter.grad for parameter in model.parameters()])


@like_pytorch
def test_state_dicts(lib):
    source, target = network(lib), network(lib)
    state = source.state_dict()
    yield state, dict(state._metadata), repr(target.load_state_dict(state)), target.state_dict()
    del state["first.kept"]
    state |= {"first.extra": lib.ones(1), "gone.weight": lib.ones(1)}
    yield outcome(lambda: target.load_state_dict(state))
    yield tuple(target.load_state_dict(state, strict=False))
    for wrong in (lib.ones(4), 3):
        yield outcome(lambda w=wrong: target.load_state_dict({"first.bias": w}, strict=False))
    with lib.device("meta"):
        empty = network(lib)
    empty.load_state_dict(source.state_dict(), assign=True)
    yield (
        dict(empty.named_parameters()),
        empty.first.bias.data_ptr() == source.first.bias.data_ptr(),
    )


@like_pytorch
def test_state_hooks_and_extra_state(lib):
    class Counter(lib.nn.Module):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    seen, model = [], lib.nn.Sequential(Counter())
    model[0].register_state_dict_pre_hook(lambda _, prefix, keep: seen.append((prefix, keep)))
    model.register_state_dict_post_hook(lambda _, state, *rest: state.update(added=1))
    model.register_load_state_dict_pre_hook(lambda owner, *rest: seen.append(owner is model))
    model.register_load_state_dict_post_hook(lambda _, keys: keys.unexpected_keys.clear())
    state = model.state_dict()
    model.load_state_dict(state | {"0._extra_state": 7})
    return state, seen, model[0].count


@like_pytorch
def test_forward_hooks(lib):
    class Scale(lib.nn.Module):
        def forward(self, x, by=1):
            return 12 // by * x

    module, seen = Scale(), []
    everywhere = submodule(lib, "nn.modules.module")
    handles = [
        module.register_forward_pre_hook(lambda _, args: args[0] + 1),
        module.register_forward_pre_hook(
            lambda _, a, k: ((a[0] * 2,), k), with_kwargs=True, prepend=True
        ),
        module.register_forward_hook(lambda _, args, out: out - args[0]),
        module.register_forward_hook(
            lambda _, a, k, out: seen.append((k, out)), with_kwargs=True, always_call=True
        ),
        everywhere.register_module_forward_hook(lambda _, args, out: out + 1000),
    ]
    try:
        yield module(5, by=2), outcome(lambda: module(5, by=0))
    finally:
        for handle in handles:
            handle.remove()
    yield module(5), seen
    with everywhere.register_module_forward_pre_hook(lambda _, args: 0):
        yield module(5)


@like_pytorch
def test_backward_hooks(lib):
    class Product(lib.nn.Module):
        def forward(self, a, label, b):
            return a * b, label

    def double_first(_, of_inputs, of_outputs):
        seen.append((of_inputs, of_outputs))
        return (2 * of_inputs[0], *of_inputs[1:])

    module, seen = Product(), []
    module.register_full_backward_hook(double_first)
    module.register_full_backward_pre_hook(lambda _, grads: (grads[0] + 1, None))
    a, b = (lib.tensor([1.0, k], requires_grad=True) for k in (2, 3))
    module(a, "label", b)[0].sum().backward()
    return seen, a.grad, b.grad, outcome(lambda: module.register_backward_hook(print))


@like_pytorch
def test_overriding_look_up_and_call(lib):
    class Wrapper(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = lib.nn.Linear(2, 5)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

        def __call__(self, x):
            return super().__call__(x) + 1

        def forward(self, x):
            return x

    class Late(lib.nn.Identity):
        @property
        def broken(self):
            return self.absent

    yield Wrapper().out_features, Wrapper()(1), outcome(lambda: Late().broken)
    module = Late()
    module.forward = lambda x: x + 1
    yield module(1)
    Late._call_impl = lambda self, x: "through _call_impl"
    yield module(1)
    Late.__call__ = lambda self, x: "through __call__"
    Late.__getattr__ = lambda self, name: name
    yield module(1), module.anything
    layer = lib.nn.Linear(1, 1)
    layer._parameters["bias"] = "set behind its back"
    yield layer.bias


@like_pytorch
def test_copies(lib):
    model = network(lib)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        yield twin.state_dict(), twin.first.weight is twin.inner[0].weight
        yield twin.first.weight.data_ptr() == model.first.weight.data_ptr(), twin(lib.ones(3))
    yield copy.copy(model)._modules is model._modules


def test_a_model_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        model = network(rushlight)
        model.register_load_state_dict_pre_hook(print)
        model(rushlight.ones(3)).sum().backward()
        references = [weakref.ref(model), weakref.ref(model.first.weight)]
        del model
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
@like_pytorch
def test_sequences(lib, kind):
    nn = lib.nn
    items = getattr(nn, kind)()
    items.extend([nn.ReLU(), nn.ReLU(), nn.Tanh()]).append(nn.Sigmoid())
    items.insert(1, nn.Dropout())
    yield repr(items), repr(items[1:4]), repr(items[-1]), outcome(lambda: items[5])
    items[0] = nn.GELU()
    del items[1]
    yield repr(items.pop(-1)), repr(items + items), list(items._modules), len(items)
    yield outcome(lambda: items.append(3))


@like_pytorch
def test_dictionaries_and_parameter_lists(lib):
    nn = lib.nn
    modules = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh()})
    modules.update([("c", nn.GELU())])
    yield repr(modules.pop("a")), repr(modules), "c" in modules
    table = nn.ParameterDict({"b": lib.ones(2, 3), "a": "text"})
    table.setdefault("c", lib.zeros(1))
    yield repr(table), dict(table.named_parameters()), table.popitem(), list(table)
    values = nn.ParameterList([lib.ones(2), 3])
    values += [lib.zeros(1, 2)]
    yield repr(values), list(values[1:]), dict(values.named_parameters())


@like_pytorch
def test_parameters_follow_an_overridden_traversal(lib):
    class Hiding(lib.nn.Sequential):
        def named_modules(self, *args, **kwargs):
            found = super().named_modules(*args, **kwargs)
            return (pair for pair in found if pair[1] is not self[1])

    layers = [lib.nn.Linear(1, size) for size in (1, 2, 3, 4)]
    model = lib.nn.Sequential(layers[0], Hiding(*layers[1:3]), layers[3])
    yield list(model.parameters()), list(model[1].parameters())
    layers[0].named_parameters = lambda recurse: iter(())
    yield list(layers[0].parameters())


@pytest.mark.filterwarnings("ignore")
@like_pytorch
def test_zero_grad_keeps_a_gradient_that_has_a_history(lib):
    layer = lib.nn.Linear(1, 1)
    layer(lib.ones(1)).square().backward(create_graph=True)
    gradient = layer.weight.grad
    layer.zero_grad(set_to_none=False)
    return gradient, layer.weight.grad is gradient
