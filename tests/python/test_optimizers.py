"""Every optimiser beside PyTorch's: trajectories, state, hooks and refusals."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from side_by_side import assert_same, like_pytorch, outcome, submodule

import rushlight

DECAY = {"weight_decay": 0.1, "maximize": True}
FUSED = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, **DECAY}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("Adam", {"lr": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.3, 0.5), "amsgrad": True, **DECAY}),
    ("AdamW", {"lr": 0.1, "eps": 1e-2, **DECAY}),
]
ELEMENTWISE = [
    *((name, options | {"fused": False}) for name, options in FUSED),
    ("Adamax", {"lr": 0.1, **DECAY}),
    ("NAdam", {"lr": 0.1, "momentum_decay": 0.5, **DECAY}),
    ("NAdam", {"lr": 0.1, "decoupled_weight_decay": True, **DECAY}),
    ("RAdam", {"lr": 0.1, "betas": (0.8, 0.9), **DECAY}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.2, **DECAY}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-3, **DECAY}),
    ("ASGD", {"lr": 0.1, "lambd": 0.1, "t0": 2, **DECAY}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, **DECAY}),
    ("Rprop", {"lr": 0.1, "step_sizes": (0.035, 0.15), "maximize": True}),
]
ALL = [*FUSED, *ELEMENTWISE, ("Adafactor", {"lr": 0.5}), ("Adafactor", {"d": 1.2, **DECAY})]
NAMES = sorted({name for name, _ in ALL} | {"LBFGS", "Muon"})


def noise(lib, seed, *shape, dtype="float32", device="cpu"):
    values = np.array(np.random.default_rng(seed).standard_normal(shape))
    return lib.from_numpy(values).to(device, getattr(lib, dtype))


def weights(lib, shapes=((3, 5), (7,), (), (2, 3, 4)), **where):
    return [lib.nn.Parameter(noise(lib, i, *shape, **where)) for i, shape in enumerate(shapes)]


def members(optimizer):
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def train(lib, optimizer, steps):
    """The second parameter gets no gradient in some steps, the first among them."""
    for step in steps:
        for index, p in enumerate(members(optimizer)):
            grad = noise(lib, 100 + 10 * step + index, *p.shape, dtype="float64")
            p.grad = None if index == 1 and step % 4 == 0 else grad.to(p.device, p.dtype)
        optimizer.step()
    return [parameter.detach().cpu() for parameter in members(optimizer)]


@pytest.mark.parametrize(("name", "options"), ALL)
@like_pytorch
def test_trajectory_and_state(lib, name, options):
    first, *rest = weights(lib)
    groups = [{"params": [first], "lr": 0.05}, {"params": rest}]
    optimizer = getattr(lib.optim, name)(groups, **options)
    return train(lib, optimizer, range(8)), optimizer.state_dict(), repr(optimizer)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("dtype", "rounding"),
    [("float32", 2**-23), ("float64", 2**-52), ("bfloat16", 2**-8), ("float16", 2**-11)],
)
@pytest.mark.parametrize(("name", "options"), [FUSED[1], FUSED[4]])
def test_fused_pass_in_every_dtype(name, options, dtype, rounding, device):
    shapes = [(40_000 if device == "cpu" else 2500,), (3, 5), (0, 2)]
    ours = weights(rushlight, shapes, dtype=dtype, device=device)
    exact = [torch.nn.Parameter(p.detach().double()) for p in weights(torch, shapes, dtype=dtype)]
    optimizers = (
        getattr(rushlight.optim, name)(ours, **options),
        getattr(torch.optim, name)(exact, **options),
    )
    for step in range(3):
        for p, q in zip(ours, exact):
            # Far from cancelling the decay, where Adam's direction would hang on rounding.
            grad = (noise(torch, step, *p.shape).abs() + 1).to(getattr(torch, dtype)).double()
            p.grad, q.grad = rushlight.from_numpy(grad.numpy()).to(device, p.dtype), grad
        for optimizer in optimizers:
            optimizer.step()
    for p, q in zip(ours, exact):
        got = p.detach().double().cpu().numpy()
        np.testing.assert_allclose(got, q.detach().numpy(), 3 * rounding, 8 * rounding)


@pytest.mark.parametrize(("name", "options"), [FUSED[2], FUSED[5]])
@like_pytorch
def test_fused_pass_in_every_layout(lib, name, options):
    whole = noise(lib, 0, 6, 8)
    parameters = [
        noise(lib, 1, 2, 3, 4, 5).contiguous(memory_format=lib.channels_last).requires_grad_(),
        noise(lib, 2, 4, 5).T.requires_grad_(),
        whole[::2, 1:6].requires_grad_(),
    ]
    optimizer = getattr(lib.optim, name)(parameters, **options)
    yield [p.clone() for p in train(lib, optimizer, range(3))]
    parameters[0].grad = lib.ones(5).expand(2, 3, 4, 5)
    optimizer.step()
    yield parameters, whole, [p.stride() for p in parameters], optimizer.state_dict()["state"]


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_a_step_invalidates_saved_parameters(name):
    (parameter,) = weights(rushlight, [(3,)])
    loss = parameter.square().sum()
    train(rushlight, getattr(rushlight.optim, name)([parameter]), [1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_state_of_the_wrong_shape_changes_nothing():
    optimizer = rushlight.optim.Adam(weights(rushlight))
    before = [p.clone() for p in train(rushlight, optimizer, [1])]
    optimizer.state[members(optimizer)[-1]]["exp_avg"] = rushlight.zeros(2)
    with pytest.raises(RuntimeError, match="shape"):
        optimizer.step()
    assert all(map(rushlight.equal, before, members(optimizer)))
    assert [state["step"].item() for state in optimizer.state.values()] == [1] * 4


def exchanged(source, target, value):
    source.save(value, file := io.BytesIO())
    file.seek(0)
    return target.load(file)


@pytest.mark.parametrize(("source", "target"), [(torch, rushlight), (rushlight, torch)])
@pytest.mark.parametrize(("name", "options"), ALL)
def test_state_moves_between_libraries(name, options, source, target):
    first = getattr(source.optim, name)(weights(source), **options)
    values = exchanged(source, target, train(source, first, range(3)))
    fresh = {key: options[key] for key in options.keys() & {"initial_accumulator_value"}}
    second = getattr(target.optim, name)([v.requires_grad_() for v in values], **fresh)
    second.load_state_dict(exchanged(source, target, first.state_dict()))
    ends = {source: train(source, first, range(3, 7)), target: train(target, second, range(3, 7))}
    assert_same(ends[rushlight], ends[torch])


def test_loaded_state_follows_its_parameter_but_steps_stay_on_the_host():
    first = rushlight.optim.NAdam(weights(rushlight))
    train(rushlight, first, [1])
    saved = first.state_dict()
    saved["state"][0] = saved["state"][0] | {"step": 1}
    saved["state"][1] = {name: value.cuda() for name, value in saved["state"][1].items()}
    second = rushlight.optim.NAdam(weights(rushlight, dtype="bfloat16", device="cuda"))
    second.load_state_dict(saved)
    for state in second.state.values():
        found = [(value.device.type, str(value.dtype)) for value in state.values()]
        assert found == [("cpu", "torch.float32")] * 2 + [("cuda", "torch.bfloat16")] * 2


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"LBFGS", "Muon"}))
@like_pytorch
def test_rate_as_a_tensor(lib, name):
    optimizer = getattr(lib.optim, name)(weights(lib), lr=(rate := lib.tensor(0.1)))
    train(lib, optimizer, range(2))
    rate.mul_(0.5)
    return train(lib, optimizer, range(2, 4))


@pytest.mark.parametrize(("name", "options"), ELEMENTWISE)
def test_differentiable_steps(name, options):
    def descend(start, rate, lib=rushlight, differentiable=True):
        point = start.clone()
        given = options | {"lr": rate, "differentiable": differentiable}
        optimizer = getattr(lib.optim, name)([point], **given)
        for step in range(7):
            point.grad = (point + noise(lib, step, 4, dtype="float64")).sin()
            optimizer.step()
        return point.square().sum()

    start, way = (noise(rushlight, seed, 4, dtype="float64") for seed in (10, 11))
    rate = rushlight.tensor(0.1, dtype=rushlight.float64, requires_grad=True)
    slopes = rushlight.autograd.grad(descend(start.requires_grad_(), rate), (start, rate))
    # Both libraries keep ASGD's rate in float32, which limits how fine a difference can be.
    ends = [
        descend(
            torch.tensor((start + h * way).tolist(), dtype=torch.float64), 0.1 + h, torch, False
        )
        for h in (-1e-4, 1e-4)
    ]
    expected = (ends[1] - ends[0]).item() / 2e-4
    assert (slopes[0].dot(way) + slopes[1]).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, {"ns_steps": 2, "momentum": 0.5}],
)
def test_muon(options):
    found = {}
    for lib in (torch, rushlight):
        optimizer = lib.optim.Muon(weights(lib, [(4, 12), (16, 4)]), lr=0.1, **options)
        start = [p.detach().clone() for p in members(optimizer)]
        moves = [end - p for end, p in zip(train(lib, optimizer, range(3)), start)]
        found[lib] = np.concatenate([m.flatten().numpy() for m in moves]), optimizer.state_dict()
    (ours, our_state), (theirs, their_state) = found[rushlight], found[torch]
    assert_same(our_state, their_state)
    # The iteration runs in bfloat16, whose unit of rounding is 2**-8.
    assert np.linalg.norm(ours - theirs) < 8 * 2**-8 * np.linalg.norm(theirs)


def rosenbrock(optimizer):
    def closure():
        optimizer.zero_grad()
        x, y, _ = members(optimizer)
        loss = ((1 - x).square() + 10 * (y - x.square()).square()).sum()
        loss.backward()
        return loss

    return closure


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "history_size": 3},
        {"line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_eval": 40},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_eval": 9},
    ],
)
@like_pytorch
def test_lbfgs(lib, options):
    def make(parameters):
        return lib.optim.LBFGS(parameters, max_iter=5, **options)

    optimizer = make(weights(lib, [(3,), (3,), (2,)], dtype="float64"))
    for _ in range(3):
        yield optimizer.step(rosenbrock(optimizer)), [p.clone() for p in members(optimizer)]
        state = optimizer.state_dict()["state"][0]
        yield state["func_evals"], state["n_iter"], list(state["old_dirs"])
    other = rushlight if lib is torch else torch
    resumed = other.optim.LBFGS(exchanged(lib, other, members(optimizer)))
    resumed.load_state_dict(exchanged(lib, other, optimizer.state_dict()))
    resumed.step(rosenbrock(resumed))
    yield exchanged(other, lib, members(resumed))


@pytest.mark.parametrize("name", NAMES)
@like_pytorch
def test_signature_and_defaults(lib, name):
    kind = getattr(lib.optim, name)
    yield [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
    yield kind(weights(lib, [(2, 2)])).defaults
    yield outcome(lambda: kind(weights(lib, [(2, 2)]), lr=-1))
    yield outcome(lambda: kind(weights(lib, [(2, 2)]), lr=lib.ones(2)))


@like_pytorch
def test_refusals(lib):
    optim, (a, b, *_) = lib.optim, weights(lib)
    required = submodule(lib, "optim.optimizer").required
    for attempt in [
        lambda: optim.SGD([]),
        lambda: optim.SGD(a),
        lambda: optim.SGD([1.0]),
        lambda: optim.SGD([a * 2]),
        lambda: optim.SGD([{"params": {a}}]),
        lambda: optim.SGD([{"params": a}, {"params": [a, b]}]),
        lambda: optim.SGD([("a", a), b]),
        lambda: optim.SGD([{"params": [("a", a)]}, {"params": b}]),
        lambda: optim.SGD([a], nesterov=True),
        lambda: optim.SGD([a]).add_param_group([b]),
        lambda: optim.SGD([a]).load_state_dict(optim.SGD([a, b]).state_dict()),
        lambda: optim.Adam([a], betas=(0.9, 1.0)),
        lambda: optim.Adam([a], fused=True, differentiable=True),
        lambda: optim.Rprop([a], etas=(1.5, 2)),
        lambda: optim.Muon([b]),
        lambda: optim.Muon([a], adjust_lr_fn="other"),
        lambda: optim.LBFGS([{"params": a}, {"params": b}]),
        lambda: optim.Optimizer([a], {"lr": required}),
        lambda: optim.Optimizer([a], {}).step(),
    ]:
        yield outcome(attempt)


@like_pytorch
def test_hooks_and_closures(lib):
    optimizer, events = lib.optim.SGD(weights(lib)), []
    module = submodule(lib, "optim.optimizer")
    note = lambda label: lambda *_: events.append(label)
    handles = [
        optimizer.register_step_post_hook(note("post")),
        module.register_optimizer_step_post_hook(note("global post")),
        optimizer.register_step_pre_hook(
            lambda _, args, kw: (args, {"closure": lib.is_grad_enabled})
        ),
        module.register_optimizer_step_pre_hook(note("global pre")),
        optimizer.register_state_dict_pre_hook(note("saving")),
        optimizer.register_state_dict_pre_hook(note("saving first"), prepend=True),
        optimizer.register_state_dict_post_hook(lambda _, saved: saved | {"extra": 1}),
        optimizer.register_load_state_dict_pre_hook(lambda _, s: events.append(s.pop("extra"))),
        optimizer.register_load_state_dict_post_hook(note("loaded")),
    ]
    try:
        with lib.no_grad():
            yield optimizer.step()
        optimizer.load_state_dict(saved := optimizer.state_dict())
    finally:
        for handle in handles:
            handle.remove()
    yield optimizer.step(), events, saved


@like_pytorch
def test_names_copies_and_zeroing(lib):
    optimizer = lib.optim.Adam(lib.nn.Linear(2, 3).named_parameters(), lr=0.1)
    optimizer.add_param_group({"params": [("late", *weights(lib, [(2,)]))], "eps": 0.1})
    train(lib, optimizer, range(2))
    yield copy.deepcopy(optimizer.state_dict())
    for twin in copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer)):
        yield train(lib, twin, range(2, 4))
    optimizer.zero_grad(set_to_none=False)
    yield [p.grad for p in members(optimizer)]
    optimizer.zero_grad()
    yield [p.grad for p in members(optimizer)]


ADAM = {"beta1": 0.8, "beta2": 0.9, "lr": 0.1, "weight_decay": 0.1, "eps": 1e-6, "maximize": True}
DESCENT = {"lr": 0.1, "weight_decay": 0.1, "maximize": False}


# Each list of state holds tensors like the parameters (T), numbers (n), None (-) or nothing (0).
@pytest.mark.parametrize(
    ("name", "lists", "options"),
    [
        ("sgd", "-", DESCENT | {"momentum": 0.5, "dampening": 0.1, "nesterov": False}),
        ("adam", "TTTn", ADAM | {"amsgrad": True}),
        ("adamw", "TT0n", ADAM | {"amsgrad": False}),
        ("adamax", "TTn", ADAM),
        ("adadelta", "TTn", DESCENT | {"rho": 0.5, "eps": 1e-3}),
        ("adagrad", "Tn", DESCENT | {"lr_decay": 0.1, "eps": 1e-6}),
        ("asgd", "Tnnn", DESCENT | {"lambd": 0.1, "t0": 1, "alpha": 0.7}),
        ("nadam", "TTnn", ADAM | {"momentum_decay": 0.1}),
        ("radam", "TTn", ADAM),
        ("rmsprop", "T0Tn", DESCENT | {"alpha": 0.9, "eps": 0.1, "momentum": 0.5, "centered": 0}),
        ("rprop", "TTn", {"step_size_min": 0.1, "step_size_max": 2, "etaminus": 0.5, "etaplus": 2}),
    ],
)  # fmt: skip
@like_pytorch
def test_functional_optimisers(lib, name, lists, options):
    kinds = {
        "T": lambda: [lib.rand(3)],
        "n": lambda: [lib.ones(())],
        "-": lambda: [None],
        "0": list,
    }
    parameters, state = [lib.randn(3)], [kinds[kind]() for kind in lists]
    for _ in range(3):
        getattr(submodule(lib, f"optim.{name}"), name)(
            parameters, [lib.randn(3)], *state, **options
        )
    return parameters, state


@like_pytorch
def test_foreach(lib):
    xs, ys, zs = ([noise(lib, s, 3).abs() / 4, noise(lib, s + 5, 2, 2).abs() / 4] for s in range(3))
    calls = [
        *((op, (), {}) for op in "abs neg sqrt rsqrt reciprocal sign exp log1p tanh round".split()),
        *(
            (op, (b,), {})
            for op in "add sub mul div pow maximum clamp_max".split()
            for b in (ys, 0.2, [0.1, 2])
        ),
        ("add", (ys,), {"alpha": 3}),
        ("mul", (lib.tensor(2.0),), {}),
        *(("lerp", (ys, weight), {}) for weight in (0.3, zs)),
        *(("addcmul", (ys, zs, value), {}) for value in (2, [2, 3], lib.tensor([2.0, 3.0]))),
        ("addcdiv", (ys, zs), {"value": -1}),
    ]
    for op, args, kwargs in calls:
        yield getattr(lib, f"_foreach_{op}")(xs, *args, **kwargs)
        getattr(lib, f"_foreach_{op}_")(copies := lib._foreach_clone(xs), *args, **kwargs)
        yield copies
    yield lib._foreach_norm(xs), lib._foreach_norm(xs, 1), lib._foreach_max(xs)
    yield lib._foreach_pow(2, xs)
    yield outcome(lambda: lib._foreach_add(xs, ys[:1])), outcome(lambda: lib._foreach_abs([]))
    lib._foreach_copy_(zs, xs)
    lib._foreach_zero_(ys)
    yield zs, ys


@like_pytorch
def test_a_step_is_an_event_of_the_profiler(lib):
    with lib.profiler.profile(activities=[lib.profiler.ProfilerActivity.CPU]) as run:
        train(lib, lib.optim.AdamW(weights(lib)), range(2))
    return [(row.key, row.count) for row in run.key_averages() if "Optimizer" in row.key]
