"""Random ops: on the CPU, PyTorch's own streams; on both devices, the right distributions."""

import copy
import math
import pickle
import threading

import numpy as np
import pytest
import torch as reference
from op_check import DEVICES, FLOATS, check_all, floats, ints, refusal, values
from side_by_side import like_pytorch

import rushlight

# Only the maths functions may round differently: a few units in the last place of a deviate.
ROUNDING = {"float64": 1e-14, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}
LAYOUTS = {
    "empty": lambda t, d: t.empty(0, dtype=d),
    "scalar": lambda t, d: t.empty((), dtype=d),
    "odd": lambda t, d: t.empty(15, dtype=d),
    "one run": lambda t, d: t.empty(16, dtype=d),
    "ragged": lambda t, d: t.empty(7, 11, dtype=d),
    "transposed": lambda t, d: t.empty(7, 11, dtype=d).t(),
    "gaps": lambda t, d: t.empty(9, 14, dtype=d)[:, ::2].t(),
    "batches": lambda t, d: t.empty(150_001, dtype=d),
}


def agree(draw, exact=True):
    """Two draws in a row give PyTorch's values, and leave the stream where PyTorch's is."""
    seen = []
    for torch in (rushlight, reference):
        torch.manual_seed(1234)
        seen.append([draw(torch), draw(torch), torch.randn(3), torch.randint(1 << 20, (2,))])
    for position, (ours, theirs) in enumerate(zip(*seen, strict=True)):
        assert (str(ours.dtype), ours.stride()) == (str(theirs.dtype), theirs.stride())
        rounding = ROUNDING.get(str(theirs.dtype).removeprefix("torch."), 0)
        if rounding and (position == 2 or not exact):
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rounding, rounding)
        else:
            assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "arguments", "exact"),
    [
        ("uniform_", (-1.3, 2.71), True),
        ("normal_", (0.3, 0.7), False),
        ("bernoulli_", (0.3,), True),
        ("exponential_", (1.5,), False),
        ("log_normal_", (0.1, 0.5), False),
        ("cauchy_", (1, 0.001), False),
        ("geometric_", (0.3,), True),
        ("random_", (), True),
    ],
)
def test_filling_follows_pytorch(name, arguments, exact, dtype):
    for make in LAYOUTS.values():
        agree(lambda t, make=make: getattr(make(t, getattr(t, dtype)), name)(*arguments), exact)


@pytest.mark.parametrize(
    ("dtype", "arguments"),
    [(dtype, ()) for dtype in ("bool", "uint8", "int8", "int16", "int32", "int64")]
    + [("int64", (high,)) for high in (1, 10, 2**28 - 1, 2**28, 2**40)]
    + [
        ("int64", (-(2**63), None)),
        ("int64", (-(2**62), 2**63 - 1)),
        ("int32", (5, None)),
        ("int8", (-128, 128)),
        ("float32", (5, None)),
        ("float32", (-(2**30) + 3, 2**30 - 3)),
        ("bfloat16", (1001, 3005)),
        ("float16", (-4099, 8191)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision limitations")
def test_whole_numbers_follow_pytorch(dtype, arguments):
    agree(lambda t: t.empty(500, dtype=getattr(t, dtype)).random_(*arguments))


def weights(torch, dtype="float32"):
    return torch.rand(6, 300).sub(0.3).clamp(min=0).to(getattr(torch, dtype))


EXACT = {
    "rand": lambda t: t.rand(3, 4),
    "rand_like": lambda t: t.rand_like(t.empty(3, 4).t()),
    "randint": lambda t: t.randint(-5, 5, (3, 4), dtype=t.int32),
    "randint_like": lambda t: t.randint_like(t.empty(3, 4).t(), 7),
    "randperm": lambda t: t.randperm(1000),
    "randperm of one": lambda t: t.randperm(1, dtype=t.float32),
    "randperm of none": lambda t: t.randperm(0),
    "bernoulli": lambda t: t.bernoulli(t.rand(7, 9).t()),
    "bernoulli in float64": lambda t: t.rand(70, dtype=t.float64).bernoulli(),
    "bernoulli of one p": lambda t: t.bernoulli(t.empty(7, 9).t(), 0.2),
    "bernoulli broadcast": lambda t: t.empty(7, 9, dtype=t.int64).t().bernoulli_(t.rand(7)),
    "dropout": lambda t: t.nn.functional.dropout(t.rand(30, 40).t(), 0.1),
    "dropout in bfloat16": lambda t: t.nn.functional.dropout(t.rand(300).bfloat16(), 0.1),
    "dropout of all": lambda t: t.dropout(t.rand(5), 1.0, True),
    "dropout off": lambda t: t.dropout(t.rand(5), 0.5, False),
    "multinomial": lambda t: t.multinomial(weights(t), 1),
    "multinomial in bfloat16": lambda t: t.multinomial(weights(t, "bfloat16"), 1),
    "multinomial of a row": lambda t: t.multinomial(weights(t)[0], 1, True),
    "multinomial of several": lambda t: t.multinomial(weights(t), 20),
    "multinomial with replacement": lambda t: t.multinomial(weights(t), 50, True),
    "own generator": lambda t: t.rand(5, generator=t.Generator().manual_seed(-3)),
    "unseeded generator": lambda t: t.rand(5, generator=t.Generator()),
    "linear layer": lambda t: t.nn.Linear(30, 20).weight,
}
ROUNDED = {
    "randn": lambda t: t.randn(5, 7),
    "randn_like": lambda t: t.randn_like(t.empty(5, 7).t()),
    "normal of a size": lambda t: t.normal(1, 0.5, (5, 7)),
    "normal of means": lambda t: t.normal(t.rand(5, 7).t(), 0.5),
    "normal of spreads": lambda t: t.normal(1.0, t.rand(5)),
    "normal of both": lambda t: t.normal(t.rand(5, 1), t.rand(7)),
    "embedding layer": lambda t: t.nn.Embedding(30, 20).weight,
}


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_op_follows_pytorch(name):
    agree((EXACT | ROUNDED)[name], exact=name in EXACT)


@like_pytorch
def test_seeds_and_states(lib):
    state = lib.get_rng_state()
    yield lib.initial_seed(), lib.rand(2)
    with lib.random.fork_rng(devices=[]):
        lib.manual_seed(5)
    yield lib.rand(2)
    lib.set_rng_state(state)
    yield lib.rand(2)


def test_meta_tensors_draw_nothing():
    def draw(torch):
        assert torch.randn(3, 5, device="meta").uniform_().shape == (3, 5)
        assert torch.randperm(7, device="meta").shape == (7,)
        return torch.rand(4)

    agree(draw)


@pytest.mark.parametrize(("saver", "loader"), [(rushlight, reference), (reference, rushlight)])
@pytest.mark.parametrize("used", [0, 620, 1000])
def test_either_library_resumes_the_others_state(saver, loader, used):
    original = saver.Generator().manual_seed(2**63 + 5)
    saver.rand(used, generator=original)
    saver.randn(min(used, 1), generator=original)  # Leaves a spare deviate.
    resumed = loader.Generator()
    resumed.set_state(loader.tensor(original.get_state().tolist(), dtype=loader.uint8))
    assert resumed.initial_seed() == 2**63 + 5
    assert loader.randn(3, generator=resumed).tolist() == pytest.approx(
        saver.randn(3, generator=original).tolist()
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_copied_generator_repeats_the_stream(device):
    original = rushlight.Generator(device).manual_seed(5)
    first = rushlight.rand(9, generator=original, device=device).tolist()
    twins = [original.clone_state(), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    second = rushlight.rand(9, generator=original, device=device).tolist()
    assert not set(first) & set(second)
    for twin in twins:
        assert rushlight.rand(9, generator=twin, device=device).tolist() == second


def test_bad_seeds_and_states_change_nothing():
    generator = rushlight.Generator().manual_seed(1)
    before = generator.get_state().tolist()
    for error, call in [
        (ValueError, lambda: generator.manual_seed(2**64)),
        (ValueError, lambda: generator.manual_seed(-(2**63) - 1)),
        (RuntimeError, lambda: generator.manual_seed(1.5)),
        (TypeError, lambda: generator.set_state(rushlight.zeros(5056))),
        (RuntimeError, lambda: generator.set_state(rushlight.zeros(5056).byte())),
        (RuntimeError, lambda: generator.set_state(rushlight.zeros(16).byte())),
        (RuntimeError, lambda: rushlight.rand(3, generator=generator, device="cuda")),
    ]:
        with pytest.raises(error):
            call()
    assert generator.get_state().tolist() == before


def test_threads_share_out_one_stream():
    generator = rushlight.Generator().manual_seed(3)
    drawn = []

    def work():
        for _ in range(5):
            drawn.extend(rushlight.rand(40_000, generator=generator).tolist())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    whole = reference.rand(600_000, generator=reference.Generator().manual_seed(3))
    assert sorted(drawn) == sorted(whole.tolist())


def test_cuda_words_are_philox():
    # The published answer of Philox4x32-10 for a zero counter and key is
    # 6627e8d5 e169c58d bc57ac4c 9b00dbd8.
    generator = rushlight.Generator("cuda").manual_seed(0)
    words = rushlight.empty(1024, dtype=rushlight.int64, device="cuda")
    words.random_(-(2**63), None, generator=generator)
    assert [word % 2**64 for word in words[::512].tolist()] == [
        0x6627E8D5E169C58D,
        0xBC57AC4C9B00DBD8,
    ]


def normal_cdf(x):
    return 0.5 + 0.5 * np.vectorize(math.erf)(x / math.sqrt(2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "arguments", "cdf"),
    [
        ("uniform_", (-1, 3), lambda x: (x + 1) / 4),
        ("normal_", (1, 2), lambda x: normal_cdf((x - 1) / 2)),
        ("log_normal_", (0, 1), lambda x: normal_cdf(np.log(x))),
        ("exponential_", (2,), lambda x: -np.expm1(-2 * x)),
        ("cauchy_", (0, 1), lambda x: 0.5 + np.arctan(x) / np.pi),
    ],
)
def test_cuda_distributions(name, arguments, cdf, dtype):
    rushlight.manual_seed(0)
    count = 20_001
    samples = rushlight.empty(count, dtype=getattr(rushlight, dtype), device="cuda")
    levels = cdf(np.array(getattr(samples, name)(*arguments).tolist()))
    # Kolmogorov's bound at one chance in a thousand, then no link between one counter's samples.
    assert np.abs(np.sort(levels) - np.arange(count) / count).max() < 1.95 / math.sqrt(count)
    for lag in (1, 512, 1024):
        assert abs(np.corrcoef(levels[:-lag], levels[lag:])[0, 1]) < 4 / math.sqrt(count)


@pytest.mark.parametrize("device", DEVICES)
def test_permutations_hold_everything_once(device):
    rushlight.manual_seed(0)
    order = rushlight.randperm(700, device=device).tolist()
    assert order != sorted(order) == list(range(700))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_multinomial_follows_the_weights(device, dtype):
    rushlight.manual_seed(0)
    shares = np.array([0, 0.5, 0, 0.125, 0.375, 0])
    row = rushlight.tensor(shares * 2**-11, dtype=getattr(rushlight, dtype), device=device)
    for drawn in (row.multinomial(4000, True), row.expand(4000, 6).multinomial(1)):
        counts = np.bincount(drawn.flatten().tolist(), minlength=6)
        assert (np.abs(counts - 4000 * shares) <= 4 * np.sqrt(4000 * shares)).all()
    assert {tuple(sorted(picks)) for picks in row.expand(50, 6).multinomial(3).tolist()} == {
        (1, 3, 4)
    }


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_gradient_uses_the_same_mask(device):
    rushlight.manual_seed(0)
    x = rushlight.ones(5000, device=device, requires_grad=True)
    y = rushlight.dropout(x, 0.2, True)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
    assert set(y.tolist()) == {0, 1.25}
    assert abs(y.tolist().count(0) - 1000) < 4 * math.sqrt(800)


test_refusals = check_all(
    [
        refusal("reversed-range", lambda t: t.empty(3).uniform_(2, 1)),
        refusal("range-too-wide", lambda t: t.empty(3, dtype=t.float16).uniform_(0, 1e6)),
        refusal("uniform-integers", lambda t: t.rand(3, dtype=t.int32)),
        refusal("normal-integers", lambda t: t.randn(3, dtype=t.int32)),
        refusal("negative-std", lambda t: t.empty(3).normal_(0, -1)),
        refusal("negative-stds", lambda t, x: t.normal(0.0, x), values([1.0, -1.0])),
        refusal("zero-rate", lambda t: t.empty(3).exponential_(0)),
        refusal("empty-range", lambda t: t.randint(3, 3, (2,))),
        refusal("range-past-dtype", lambda t: t.randint(300, (2,), dtype=t.uint8)),
        refusal("negative-permutation", lambda t: t.randperm(-1)),
        refusal("permutation-past-dtype", lambda t: t.randperm(300, dtype=t.uint8)),
        refusal("chance-above-one", lambda t: t.empty(3).bernoulli_(1.5)),
        refusal("chances-above-one", lambda t, x: x.bernoulli(), values([0.5, 1.5])),
        refusal("dropout-chance", lambda t, x: t.dropout(x, 1.5, True), floats(3)),
        refusal("overlapping", lambda t: t.empty(1).expand(3).uniform_()),
        refusal("nan-weight", lambda t, x: x.multinomial(1), values([1, math.nan])),
        refusal("infinite-weight", lambda t, x: x.multinomial(1), values([1, math.inf])),
        refusal("negative-weight", lambda t, x: x.multinomial(2, True), values([1.0, -1.0])),
        refusal("no-weight", lambda t, x: x.multinomial(1), values([[1.0, 0.0], [0.0, 0.0]])),
        refusal("too-many-samples", lambda t, x: x.multinomial(3), values([1.0, 1.0])),
        refusal("integer-weights", lambda t, x: x.multinomial(1), ints(3)),
    ]
)
