"""`autotune`, `heuristics` and `triton.testing`."""

import csv
import threading

import numpy as np
import pytest
import torch as pytorch

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl
from rushlight.triton.tools.tensor_descriptor import TensorDescriptor

devices = pytest.mark.parametrize("device", ["cpu", "cuda"])
CONFIGS = [triton.Config({"BLOCK": size}, num_warps=1) for size in (8, 16, 32)]


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))


@triton.jit
def sum_and_double(x, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < n, 0)
    tl.atomic_add(total, tl.sum(values))
    tl.store(x + i, 2 * values, i < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def tuned(kernel=sum_and_double, configs=CONFIGS, key=("n",), **options):
    return triton.autotune(configs, key, warmup=1, rep=1, **options)(kernel)


class Stopwatch:
    """Runs each trial twice, and answers with the next of its times."""

    def __init__(self, *times):
        self.times, self.trials = times, 0

    def __call__(self, fn, quantiles):
        fn()
        fn()
        self.trials += 1
        return [self.times[(self.trials - 1) % len(self.times)]] * len(quantiles)


@pytest.mark.parametrize(
    "make",
    [torch.tensor, lambda values: torch.tensor(values, device="cuda"), pytorch.tensor, np.array],
    ids=["cpu", "cuda", "pytorch", "numpy"],
)
def test_trials_leave_no_trace(make):
    # The kernel reaches past the view that it is given, and both arguments share a storage.
    memory = make([100, *range(1, 21)])
    tuned()[grid](memory[1:2], memory[:1], 20)
    assert memory.tolist() == [310, *range(2, 42, 2)]


@devices
def test_trials_through_a_table_of_addresses_leave_no_trace(device):
    @triton.jit
    def bump(table, target, n, BLOCK: tl.constexpr):
        tl.atomic_add(tl.load(table).to(tl.pointer_type(tl.int32)), 1)

    target = torch.zeros(1, dtype=torch.int32, device=device)
    tuned(bump)[(1,)](torch.tensor([target.data_ptr()], device=device), target, 1)
    assert (target.item(), target._version) == (1, 0)


def test_the_fastest_is_chosen_once_for_each_key_and_dtype():
    watch = Stopwatch(3, 1, 2)
    kernel = tuned(do_bench=watch)
    for n, dtype, device, trials in [
        (20, torch.int32, "cpu", 3), (20, torch.int32, "cpu", 3), (9, torch.int32, "cpu", 6),
        (9, torch.int64, "cpu", 9), (9, torch.int64, "cuda", 12),
    ]:  # fmt: skip
        x, total = (torch.ones(size, dtype=dtype, device=device) for size in (n, 1))
        kernel[grid](x, total, n=n)
        assert (watch.trials, kernel.best_config, total.item()) == (trials, CONFIGS[1], n + 1)


def test_choices_are_saved_by_source_and_configs(monkeypatch):
    def trials(kernel=sum_and_double, configs=CONFIGS):
        watch = Stopwatch(3, 2, 1)
        tuner = tuned(kernel, configs, do_bench=watch)
        tuner[grid](torch.ones(4), torch.ones(1), 4)
        return watch.trials, tuner.best_config.kwargs["BLOCK"]

    @triton.jit
    def helper(x):
        return x

    @triton.jit
    def other(x, total, n, BLOCK: tl.constexpr):
        tl.store(total, helper(n))

    assert [trials(), trials()] == [(3, 32), (0, 32)]
    assert trials(configs=CONFIGS[:2]) == (2, 16)
    assert [trials(other), trials(other)] == [(3, 32), (0, 32)]

    @triton.jit
    def helper(x):  # noqa: F811
        return -x

    assert trials(other) == (3, 32)
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "0")
    assert trials() == (3, 32)


def test_reset_to_zero_applies_to_the_launch_that_tunes():
    for _ in range(2):  # The second tuner finds the choice on disk.
        kernel, total = tuned(reset_to_zero=["total"]), torch.full((1,), 50.0)
        kernel[grid](torch.ones(4), total, 4)
        kernel[grid](torch.ones(4), total, 4)
        assert total.item() == 8


def test_pruning():
    def blocks_tried(**pruning):
        kernel = tuned(prune_configs_by=pruning)
        kernel[grid](torch.ones(12), torch.ones(1), 12)
        return sorted(config.kwargs["BLOCK"] for config in kernel.configs_timings)

    def large_enough(configs, named, **kwargs):
        return [config for config in configs if config.kwargs["BLOCK"] >= named["n"]]

    assert blocks_tried(early_config_prune=large_enough) == [16, 32]
    assert blocks_tried(perf_model=lambda BLOCK, **_: BLOCK, top_k=2) == [8, 16]
    with pytest.raises(triton.runtime.errors.AutotunerError):
        blocks_tried(early_config_prune=lambda *args, **kwargs: [])
    with pytest.raises(ValueError, match="BLOCK"):
        tuned()[grid](torch.ones(4), torch.ones(1), 4, BLOCK=4)


def test_a_configs_hook_may_reshape_descriptors():
    @triton.jit
    def increment(x, n, BLOCK: tl.constexpr):
        at = [tl.program_id(0) * BLOCK]
        x.store(at, x.load(at) + tl.full([BLOCK], 1, tl.float32))

    def fit(named):
        named["x"].block_shape = [named["BLOCK"]]

    configs = [triton.Config({"BLOCK": size}, pre_hook=fit) for size in (8, 16)]
    x = torch.zeros(20)
    tuned(increment, configs)[grid](TensorDescriptor.from_tensor(x, [4]), 20)
    assert x.tolist() == [1] * 20


def test_configs_that_cannot_run_are_skipped():
    @triton.jit
    def square(x, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK >= 16)
        at = tl.arange(0, 16)[:, None] * BLOCK + tl.arange(0, BLOCK)
        rows = tl.load(x + at, at < n, 0)
        tl.store(x + tl.arange(0, 16), tl.sum(tl.dot(rows, tl.trans(rows)), 1))

    x = torch.ones(16, device="cuda")
    with pytest.raises(triton.OutOfResources, match="shared memory") as caught:
        square[(1,)](x, 16, 8192, num_warps=16)
    assert caught.value.required > caught.value.limit
    configs = [triton.Config({"BLOCK": size}, num_warps=16) for size in (8192, 8, 16)]
    kernel = tuned(square, configs)
    kernel[(1,)](x, 16)
    assert (kernel.best_config, x[0].item()) == (configs[2], 16)
    with pytest.raises(triton.CompilationError):
        tuned(square, [triton.Config({"BLOCK": size}) for size in (4, 8)])[(1,)](x, 16)


def test_threads_tune_once():
    watch = Stopwatch(1, 2, 3)
    kernel, totals = tuned(do_bench=watch), torch.zeros(4)
    threads = [
        threading.Thread(target=kernel[grid], args=(torch.full((20,), i + 1.0), totals[i:], 20))
        for i in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (watch.trials, totals.tolist()) == (3, [20, 40, 60, 80])


def test_heuristics_on_either_side_of_a_tuner():
    @triton.jit
    def report(out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr, HALF: tl.constexpr):
        tl.store(out, BLOCK * 100 + EVEN * 10 + HALF)

    inner = triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})(report)
    tuner = tuned(inner, do_bench=Stopwatch(1, 2, 3))
    outer, out = triton.heuristics({"HALF": lambda named: named["n"] // 2})(tuner), torch.zeros(1)
    outer[(1,)](out, 8)
    assert out.item() == 814
    assert len(tuner.warmup(out, 8, HALF=1, grid=(1,))) == 3


def test_do_bench_summarises_its_calls():
    x = torch.ones(2, requires_grad=True)
    seen = []

    def step():
        seen.append(x.grad)
        x.sum().backward()

    times = triton.testing.do_bench(step, 1, 2, grad_to_none=[x], return_mode="all")
    assert 0 < len(times) < len(seen)
    assert not any(seen)
    low, middle, high = triton.testing.do_bench(step, 1, 2, quantiles=[0, 0.5, 1])
    assert 0 < low <= middle <= high
    with pytest.raises(ValueError, match="return_mode"):
        triton.testing.do_bench(step, return_mode="best")


def test_do_bench_cudagraph_replays_launches_on_cuda():
    x, total = torch.zeros(8, device="cuda"), torch.zeros(1, device="cuda")
    x[0] = 2.0**-100
    calls = []

    def launch():
        calls.append(sum_and_double[(1,)](x, total, 8, 8))

    assert triton.testing.do_bench_cudagraph(launch, rep=0) >= 0
    assert x[0].item() == 2.0 ** (len(calls) - 1 + 10 - 100)  # One call is replayed ten times.


@pytest.mark.filterwarnings("ignore:there is no plot")
def test_perf_report(tmp_path, capsys):
    bench = triton.testing.Benchmark(
        ["m", "n"], [2, (3, 4)], "power", [1, 2], ["a", "b"], "areas", {"unit": 1.0}
    )
    mark = triton.testing.perf_report(bench)(
        lambda m, n, power, unit: (unit * (m * n) ** power, 0, 0)
    )
    mark.run(print_data=True, save_path=str(tmp_path), save_precision=1)
    with (tmp_path / "areas.csv").open() as file:
        assert list(csv.reader(file)) == [
            list("mnab"),
            ["2", "2", "4.0", "16.0"],
            ["3", "4", "12.0", "144.0"],
        ]
    assert "144.000000" in capsys.readouterr().out


def test_assert_close():
    triton.testing.assert_close(torch.tensor([1, torch.nan]), np.array([1.005, np.nan]))
    with pytest.raises(AssertionError, match="1 of 2"):
        triton.testing.assert_close(pytorch.ones(2), [1, 1.02])
