"""The small names and exact results that third-party packages count on, beside PyTorch."""

from functools import partial

import pytest
from side_by_side import like_pytorch, outcome, submodule


@like_pytorch
def test_helpers_for_tracing(lib):
    yield repr([lib.sym_max(2, 1.0), lib.sym_min(1, 2), lib.sym_int(-1.5), lib.sym_float(1)])
    yield lib.sym_not(True), lib.sym_ite(False, 1, 2), lib.sym_sum([1, 2])
    yield lib._shape_as_tensor(lib.ones(2, 3)), lib._C._get_tracing_state()
    yield [outcome(partial(lib._assert_async, lib.tensor(x))) for x in (1, 0, [1, 1])]
    kinds = int, list[int], tuple[int, str], dict[str, list[int]], (str, list[str])
    for value in (1, [1], ["a"], (1, "a"), (1, 2), {"a": [1]}, {"a": ["b"]}):
        yield [lib.jit.isinstance(value, kind) for kind in kinds]


@like_pytorch
def test_helpers_for_devices(lib):
    yield lib.get_device_module("cpu") is lib.cpu, lib.get_device_module("cuda:0") is lib.cuda
    yield outcome(lambda: lib.get_device_module(3)), lib.backends.cpu.get_cpu_capability()
    yield lib._C._nn._parse_to("cpu", lib.half), lib.torch is lib
    mixed = lib.ones(1), [lib.ones(1).double(), lib.arange(2), None]
    yield lib.amp.autocast_mode._cast(mixed, "cpu", lib.bfloat16)
    yield submodule(lib, "utils.checkpoint").get_device_states(lib.ones(1), 2)
    yield lib._sample_dirichlet(lib.ones(2, 3)).sum(-1)
    with submodule(lib, "_tensor_str").printoptions(precision=1):
        yield repr(lib.tensor(0.25))
    yield repr(lib.tensor(0.25))


@pytest.mark.parametrize(
    "options",
    [
        {"mode": mode, key: True}
        for mode in ("bilinear", "bicubic")
        for key in ("antialias", "align_corners", "recompute_scale_factor")
    ]
    + [{"mode": "lanczos", "antialias": True}],
)
@like_pytorch
def test_resized_levels_are_exactly_pytorchs(lib, options):
    image = lib.randint(256, (1, 3, 45, 70)).byte()
    for factors in (0.43, 2.15), (3.0, 0.06), (1.0, 0.99):
        yield lib.nn.functional.interpolate(image, scale_factor=factors, **options)


@like_pytorch
def test_swapping_tensors(lib):
    a, b = lib.nn.Parameter(lib.ones(2)), lib.arange(3)
    a.grad, a.tag = lib.zeros(2), "first"
    lib.utils.swap_tensors(a, b)
    yield [(t.data, type(t).__name__, t.requires_grad, t.grad, vars(t)) for t in (a, b)]
