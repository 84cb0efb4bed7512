"""Gradient clipping and GradScaler beside PyTorch's."""

import math

import pytest
from side_by_side import like_pytorch, outcome, submodule

import rushlight


def with_gradients(lib, device="cpu"):
    device = device if lib is rushlight else "cpu"
    parameters = [lib.randn(shape).to(device).requires_grad_() for shape in [(50, 70), (), (3,)]]
    for parameter in parameters[:2]:
        parameter.grad = lib.randn(parameter.shape).to(device)
    return parameters


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("order", [1, 2, 3.5, "inf"])
@like_pytorch
def test_clipping(lib, order, device):
    utils, parameters = lib.nn.utils, with_gradients(lib, device)
    for limit in (1e6, 0.5):
        yield utils.clip_grad_norm_(iter(parameters), limit, order)
        yield [p.grad.clone() for p in parameters[:2]]
    utils.clip_grad_value_(parameters[0], 0.01)
    yield (
        parameters[0].grad.clone(),
        utils.get_total_norm([]),
        utils.get_total_norm(parameters, order),
    )
    parameters[1].grad.fill_(math.nan)
    yield outcome(lambda: utils.clip_grad_norm_(parameters, 1, order, error_if_nonfinite=True))


def test_clipping_never_reads_a_value():
    parameters = with_gradients(rushlight, "meta")
    assert rushlight.nn.utils.clip_grad_norm_(parameters, 1.0).is_meta


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@like_pytorch
def test_scaler_skips_overflows_and_adapts(lib, device):
    parameters = with_gradients(lib, device)
    optimizer = lib.optim.SGD(parameters, lr=0.1, momentum=0.5)
    scaler = lib.amp.GradScaler(parameters[0].device.type, 24.0, 3.0, growth_interval=2)
    for step, poison in enumerate([0, 0, 0, math.inf, 0, math.nan, 0, 0]):
        optimizer.zero_grad()
        scaler.scale(parameters[0].square().sum() * parameters[1].sin() / 100).backward()
        parameters[0].grad[-1, -1] += poison
        if step % 2:
            scaler.unscale_(optimizer)
            lib.nn.utils.clip_grad_norm_(parameters, 1.0)
        scaler.step(optimizer)
        scaler.update()
        yield [p.clone() for p in parameters], scaler.state_dict()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@like_pytorch
def test_scaler_protocol(lib):
    parameters = with_gradients(lib)
    optimizer, scaler = lib.optim.SGD(parameters), submodule(lib, "cpu.amp").GradScaler(4.0)
    yield scaler.scale([parameters[1], (parameters[2],)]), outcome(scaler.update)
    yield outcome(lambda: scaler.step(optimizer, closure=float))
    for action in (scaler.unscale_, scaler.unscale_, scaler.step, scaler.step, scaler.unscale_):
        yield outcome(lambda action=action: action(optimizer))
    scaler.update(8.0)
    resumed = lib.amp.GradScaler("cpu")
    resumed.load_state_dict(scaler.state_dict())
    yield resumed.state_dict(), outcome(lambda: resumed.load_state_dict({}))

    half = lib.ones(2, dtype=lib.float16, requires_grad=True)
    scaler.scale(half.sum()).backward()
    yield outcome(lambda: scaler.step(lib.optim.SGD([half])))
    off = submodule(lib, "cuda.amp").GradScaler(enabled=False)
    yield (
        off.scale(half) is half,
        off.step(optimizer),
        off.update(),
        off.get_scale(),
        off.state_dict(),
    )
