"""Learning-rate schedules and weight averaging beside PyTorch's."""

import copy
import inspect
from itertools import product

import pytest
import torch
from side_by_side import like_pytorch, outcome

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Fading:
    def __init__(self, base):
        self.base = base

    def __call__(self, epoch):
        return self.base**epoch


SIMPLE = [
    ("LambdaLR", {"lr_lambda": [lambda epoch: 1 / (1 + epoch), Fading(0.9)]}),
    ("MultiplicativeLR", {"lr_lambda": Fading(0.95)}),
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 5, 2, 5], "gamma": 0.5}),
    ("ConstantLR", {"total_iters": 6}),
    ("LinearLR", {"start_factor": 0.2, "end_factor": 0.9, "total_iters": 7}),
    ("ExponentialLR", {"gamma": 0.8}),
    ("PolynomialLR", {"total_iters": 9, "power": 2.0}),
    ("CosineAnnealingLR", {"T_max": 5, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 3}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": [0.5, 1], "step_size_up": 2, "step_size_down": 3}),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1, "step_size_up": 2, "mode": "triangular2"}),
    (
        "CyclicLR",
        {"base_lr": 0.1, "max_lr": 1, "step_size_up": 3, "mode": "exp_range", "gamma": 0.9},
    ),
    ("CyclicLR", {"base_lr": 0.1, "max_lr": 1, "step_size_up": 2, "scale_fn": Fading(0.5)}),
    ("OneCycleLR", {"max_lr": [1, 2], "total_steps": 20}),
    (
        "OneCycleLR",
        {
            "max_lr": 1,
            "epochs": 4,
            "steps_per_epoch": 4,
            "three_phase": True,
            "anneal_strategy": "linear",
        },
    ),
    ("SWALR", {"swa_lr": [0.01, 0.5], "anneal_epochs": 6}),
    ("SWALR", {"swa_lr": 0.01, "anneal_epochs": 0, "anneal_strategy": "linear"}),
]


def rounded(value):
    """Equal for values that differ only by rounding in float64."""
    if isinstance(value, dict):
        return {key: rounded(value[key]) for key in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [rounded(item) for item in value]
    return round(value + 1e-13, 11) if type(value) in (int, float) else copy.deepcopy(value)


def optimizer_of(lib, name="SGD", number=float):
    groups = [{"params": lib.zeros(1, requires_grad=True), "lr": number(lr)} for lr in (0.1, 0.3)]
    return getattr(lib.optim, name)(groups)


def kind_of(lib, name):
    return getattr(lib.optim.swa_utils if name == "SWALR" else lib.optim.lr_scheduler, name)


def follow(schedule, steps):
    for _ in range(steps):
        groups = schedule.optimizer.state_dict()["param_groups"]
        yield rounded([schedule.get_last_lr(), groups, schedule.state_dict()])
        schedule.optimizer.step()
        schedule.step()


@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam"])
@pytest.mark.parametrize(("name", "options"), SIMPLE)
@like_pytorch
def test_schedule_and_both_ways_to_resume(lib, name, options, optimizer_name):
    make = lambda optimizer, **more: kind_of(lib, name)(optimizer, **options, **more)
    first = make(optimizer_of(lib, optimizer_name))
    yield from follow(first, 4)
    saved = copy.deepcopy((first.optimizer.state_dict(), first.state_dict()))
    yield from follow(first, 9)

    second = make(optimizer_of(lib, optimizer_name))
    second.optimizer.load_state_dict(saved[0])
    second.load_state_dict(saved[1])
    yield from follow(second, 3)
    second.optimizer.load_state_dict(saved[0])
    yield from follow(make(second.optimizer, last_epoch=4), 3)


@pytest.mark.parametrize(("name", "options"), SIMPLE)
@like_pytorch
def test_jumps_chains_and_tensor_rates(lib, name, options):
    schedule = kind_of(lib, name)(optimizer_of(lib), **options)
    for epoch in (7, 2, 12.5 if name.endswith("Restarts") else 12):
        schedule.step(epoch)
        yield rounded(schedule.get_last_lr())

    schedulers, optimizer = lib.optim.lr_scheduler, optimizer_of(lib)
    parts = [schedulers.ExponentialLR(optimizer, 0.9), kind_of(lib, name)(optimizer, **options)]
    yield from follow(schedulers.ChainedScheduler(parts), 8)

    optimizer = optimizer_of(lib, number=lib.tensor)
    rate, schedule = optimizer.param_groups[0]["lr"], kind_of(lib, name)(optimizer, **options)
    history = []
    for _ in range(4):
        schedule.step()
        history.append(schedule.get_last_lr())
    yield history, rate


@pytest.mark.parametrize(("name", "options"), SIMPLE[:11])
@like_pytorch
def test_sequences(lib, name, options):
    def make():
        schedulers, optimizer = lib.optim.lr_scheduler, optimizer_of(lib)
        warmup = schedulers.LinearLR(optimizer, 0.1, total_iters=3)
        parts = [warmup, kind_of(lib, name)(optimizer, **options), schedulers.StepLR(optimizer, 2)]
        return schedulers.SequentialLR(optimizer, parts, [3, 9])

    first, second = make(), make()
    yield from follow(first, 5)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    yield from follow(second, 8)


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"patience": 0, "cooldown": 2, "min_lr": [0.02, 0], "factor": 0.5},
        {"patience": 1, "mode": "max", "threshold": 0.5, "threshold_mode": "abs", "eps": 0.01},
    ],
)
@like_pytorch
def test_plateau(lib, options):
    schedule = lib.optim.lr_scheduler.ReduceLROnPlateau(optimizer_of(lib), **options)
    for metric in (5, 4, 4, 4.2, lib.tensor(3.0), 6, 6, 6.1, float("nan"), 6, 6, 1):
        schedule.step(metric)
        yield rounded(schedule.state_dict())


@pytest.mark.parametrize("name", [*torch.optim.lr_scheduler.__all__, "SWALR"])
def test_signatures(name):
    ours, theirs = (inspect.signature(kind_of(lib, name)).parameters for lib in (rushlight, torch))
    assert [(n, p.default) for n, p in ours.items()] == [(n, p.default) for n, p in theirs.items()]


@like_pytorch
def test_refusals(lib):
    s, optimizer = lib.optim.lr_scheduler, optimizer_of(lib)
    for attempt in [
        lambda: s.StepLR(None, 1),
        lambda: s.StepLR(optimizer, 1, last_epoch=3),
        lambda: s.LambdaLR(optimizer, [abs]),
        lambda: s.LinearLR(optimizer, 0),
        lambda: s.ConstantLR(optimizer, 2),
        lambda: s.OneCycleLR(optimizer, 1),
        lambda: list(follow(s.OneCycleLR(optimizer, 1, 5), 6)),
        lambda: s.CyclicLR(optimizer_of(lib, "Adagrad"), 0.1, 1),
        lambda: s.CosineAnnealingWarmRestarts(optimizer, 0),
        lambda: s.ReduceLROnPlateau(optimizer, "best"),
        lambda: s.SequentialLR(optimizer, [s.StepLR(optimizer, 1)], [1]),
        lambda: s.ChainedScheduler([s.ReduceLROnPlateau(optimizer)]),
        lambda: s.ChainedScheduler([s.StepLR(optimizer, 1), s.StepLR(optimizer_of(lib), 1)]),
    ]:
        yield outcome(attempt)


def test_stepping_before_the_optimizer_warns():
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        rushlight.optim.lr_scheduler.StepLR(optimizer_of(rushlight), 1).step()


@pytest.mark.parametrize(
    ("how", "use_buffers"),
    [
        *product([None, "swa_avg_fn", "ema_avg_fn", "ema_multi_avg_fn"], [False, True]),
        ("swa_multi_avg_fn", False),  # PyTorch's raises for an integer buffer.
    ],
)
@like_pytorch
def test_weight_averaging(lib, how, use_buffers):
    swa, model = lib.optim.swa_utils, lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4))
    options = {how[4:]: getattr(swa, f"get_{how}")(*[0.75][: "ema" in how])} if how else {}
    averaged = swa.AveragedModel(model, use_buffers=use_buffers, **options)
    for _ in range(3):
        model(lib.randn(5, 3))
        lib.nn.init.normal_(model[0].weight)
        model[1].num_batches_tracked += 5
        averaged.update_parameters(model)
    yield copy.deepcopy(averaged.state_dict())
    swa.update_bn([(lib.randn(6, 3), 0) for _ in range(3)], averaged.eval())
    yield averaged.state_dict(), averaged.training, averaged.module[1].momentum
