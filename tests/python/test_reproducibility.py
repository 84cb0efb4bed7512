"""In deterministic mode a row has the same bits in any batch, and with any number of threads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda_support import SIMULATED
from op_check import DEVICES

import rushlight as rl

DTYPES = ["float32", "bfloat16", "float16"]
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2, "float16": 4e-3}


@pytest.fixture(autouse=True)
def deterministic():
    threads = rl.get_num_threads()
    rl.manual_seed(0)
    rl.use_deterministic_algorithms(True)
    yield
    rl.use_deterministic_algorithms(False)
    rl.set_num_threads(threads)


def settings(*on_simulator, on_cpu=DTYPES):
    """Devices and dtypes. The simulator is slow, so it gets only some."""
    pairs = [("cpu", dtype) for dtype in on_cpu]
    pairs += [("cuda", dtype) for dtype in (on_simulator if SIMULATED else DTYPES)]
    return pytest.mark.parametrize(("device", "dtype"), pairs)


def scaled(device, simulator, cpu, gpu):
    return cpu if device == "cpu" else simulator if SIMULATED else gpu


def randn(device, dtype, *shape):
    return rl.randn(*shape).to(getattr(rl, dtype)).to(device)


def misaligned(tensor):
    room = tensor.new_empty(tensor.numel() + 1)
    return room[1:].view(tensor.shape).copy_(tensor)


def by_columns(tensor):
    return tensor.mT.contiguous().mT


def exact(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_same_bits(results, expected):
    for ours, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(exact(ours).view(np.int64), exact(wanted).view(np.int64))


def with_gradients(lib, function, inputs, shared=(), seed=None):
    """The result, and the gradients of `inputs`."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(lib, *leaves, *shared)
    return [out, *lib.autograd.grad(out, leaves, out.detach() if seed is None else seed)]


def assert_near_pytorch(results, function, inputs, shared, seed, dtype):
    def wide(tensors):
        return [torch.from_numpy(exact(tensor)) for tensor in tensors]

    expected = with_gradients(torch, function, wide(inputs), wide(shared), *wide([seed]))
    for ours, wanted in zip(results, expected, strict=True):
        room = TOLERANCES[dtype] * wanted.abs().max().item()
        np.testing.assert_allclose(exact(ours), wanted.detach().numpy(), rtol=0, atol=room)


def check_batches(function, inputs, shared, dtype, counts=(1, 5), layouts=(misaligned,)):
    """Parts of the batch give what the whole does, and that is near PyTorch's result in float64."""
    out = function(rl, *inputs, *shared)
    seed = randn(out.device, dtype, *out.shape)
    whole = with_gradients(rl, function, inputs, shared, seed)
    assert_near_pytorch(whole, function, inputs, shared, seed, dtype)
    assert_same_bits([out], whole[:1])
    for count in counts:
        start = (len(out) - count) * 2 // 3
        part = slice(start, start + count)
        for arrange in (rl.clone, *(layouts if count == counts[-1] else ())):
            own = [arrange(tensor[part]) for tensor in inputs]
            results = with_gradients(rl, function, own, shared, arrange(seed[part]))
            assert_same_bits(results, [tensor[part] for tensor in whole])


def linear(lib, x, weight, bias=None):
    return lib.nn.functional.linear(x, weight, bias)


@settings("float32", "bfloat16")
def test_rows_of_linear(device, dtype):
    m, k, n = scaled(device, (20, 520, 24), (1000, 1100, 520), (3000, 4096, 2304))
    x, weight, bias = (randn(device, dtype, *shape) for shape in [(m, k), (n, k), (n,)])
    counts = scaled(device, (1,), (1, 40, 5), (1, 16, 40, 200, 1000, 5))
    check_batches(linear, [x], [weight, bias], dtype, counts)


@settings(on_cpu=["float32"])
@pytest.mark.parametrize(("k", "n"), [(300, 1), (70, 100), (1024, 600)])
def test_rows_of_thin_and_shallow_products(device, dtype, k, n):
    x, weight, bias = (randn(device, dtype, *shape) for shape in [(1000, k), (k, n), (n,)])
    check_batches(lambda lib, a, b: a @ b, [x], [weight], dtype, layouts=[by_columns])
    whole = rl.addmm(bias, x, weight)
    assert_same_bits([rl.addmm(bias, x[7:8], by_columns(weight))], [whole[7:8]])


@settings(on_cpu=["float32"])
def test_products_that_are_deeper_than_one_chain(device, dtype):
    a, b = randn(device, dtype, 4, 3, 50_000), randn(device, dtype, 4, 50_000, 20)
    check_batches(lambda lib, a, b: a @ b, [a, b], [], dtype, counts=[1], layouts=[])
    assert_same_bits([a[1, 2] @ b[1, :, 3]], [(a @ b)[1, 2, 3]])


def test_a_long_dot_product_stays_accurate():
    x = rl.rand(1 << 22)
    assert (x @ x).item() == pytest.approx(exact(x) @ exact(x), rel=1e-5)


def test_a_gpu_multiplies_float32_as_a_cpu_does():
    if rl.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("this CPU has no fused multiply-add")
    x, weight, bias = rl.randn(2, 17_000), rl.randn(8, 17_000), rl.randn(8)
    assert_same_bits(
        [linear(rl, x.cuda(), weight.cuda(), bias.cuda())], [linear(rl, x, weight, bias)]
    )


@pytest.mark.skipif(SIMULATED, reason="it is the rounding of real tensor cores that is in doubt")
def test_rows_of_tf32_and_fp8_products():
    x, weight, one = rl.randn(3000, 2048).cuda(), rl.randn(2304, 2048).cuda(), rl.ones(1).cuda()

    def fp8(rows):
        factors = rows.to(rl.float8_e4m3fn), weight.to(rl.float8_e4m3fn).T
        return rl._scaled_mm(*factors, one, one, out_dtype=rl.float32)

    rl.backends.cuda.matmul.allow_tf32 = True
    try:
        for product in (
            fp8,
            lambda rows: rows @ weight.T,
            lambda rows: rows @ by_columns(weight).T,
        ):
            whole = product(x)
            np.testing.assert_allclose(exact(whole[:9]), exact(x[:9]) @ exact(weight).T, atol=10)
            for count in (1, 16, 100, 700):
                assert_same_bits([product(x[9 : 9 + count])], [whole[9 : 9 + count]])
    finally:
        rl.backends.cuda.matmul.allow_tf32 = False


def test_rows_of_a_complex_product():
    a, b = rl.randn(200, 90, dtype=rl.complex64), rl.randn(90, 70, dtype=rl.complex64)
    assert rl.equal(a[3:4] @ b, (a @ b)[3:4])


ALONG_ROWS = {
    "softmax": lambda lib, x, w: x.softmax(-1),
    "log_softmax": lambda lib, x, w: x.log_softmax(-1),
    "softmax of columns": lambda lib, x, w: x.T.contiguous().softmax(0).T,
    "layer_norm": lambda lib, x, w: lib.nn.functional.layer_norm(x, w.shape, w, w),
    "rms_norm": lambda lib, x, w: lib.nn.functional.rms_norm(x, w.shape, w, 1e-6),
    "cross_entropy": lambda lib, x, w: lib.nn.functional.cross_entropy(
        x, lib.ones(len(x), dtype=lib.int64, device=x.device), reduction="none"
    )[:, None],
    "mean": lambda lib, x, w: x.mean(-1, keepdim=True),
    "sum of columns": lambda lib, x, w: x.T.contiguous().sum(0)[:, None],
    "var": lambda lib, x, w: x.var(-1, keepdim=True),
    "cumsum": lambda lib, x, w: x.cumsum(-1),
}
# A GPU gets every combination, and the others those that take different paths.
ROW_CASES = [
    *[("cpu", "float32", name, 100) for name in ALONG_ROWS],
    ("cpu", "bfloat16", "softmax", 24),
    ("cpu", "float16", "layer_norm", 1001),
    ("cpu", "float32", "sum of columns", 70_000),
]
if SIMULATED:
    ROW_CASES += [
        ("cuda", "float32", "softmax", 601),
        ("cuda", "float32", "rms_norm", 256),
        ("cuda", "float32", "sum of columns", 101),
        ("cuda", "float32", "mean", 1024),
    ]
else:
    ROW_CASES += [
        ("cuda", dtype, name, length)
        for dtype in DTYPES[:2]
        for name in ALONG_ROWS
        for length in (24, 1001, 4096, 70_000)
    ]


@pytest.mark.parametrize(("device", "dtype", "name", "length"), ROW_CASES)
def test_sums_along_rows(device, dtype, name, length):
    rows = scaled(device, 12, *[1000 if length < 2000 else 300 if length < 9000 else 8] * 2)
    x, weight = randn(device, dtype, rows, length), randn(device, dtype, length)
    check_batches(ALONG_ROWS[name], [x], [weight], dtype, layouts=[misaligned, by_columns])


def test_a_scan_on_a_gpu_goes_by_its_length_alone():
    for shape in [(200, 20)] if SIMULATED else [(200, 20), (300, 9000)]:
        x = rl.randn(shape).cuda()
        assert_same_bits([x[5].cumsum(0)] * 2, [x.cumsum(1)[5], x.T.cumsum(0)[:, 5]])


def attend(lib, *heads, **options):
    return lib.nn.functional.scaled_dot_product_attention(*heads, enable_gqa=True, **options)


def causal(lib, *heads):
    return attend(lib, *heads, is_causal=True)


def random_heads(device, dtype, batch):
    heads, length, depth = scaled(device, (2, 70, 16), (4, 150, 48), (8, 1100, 128))
    return [
        randn(device, dtype, batch, count, length, depth) for count in (heads, *[heads // 2] * 2)
    ]


@settings("bfloat16", on_cpu=DTYPES[:2])
def test_sequences_of_attention(device, dtype):
    rl.set_num_threads(3)  # One sequence then has too few heads to share out.
    heads = random_heads(device, dtype, scaled(device, 2, 3, 4))
    check_batches(
        causal, heads, [], dtype, counts=[1], layouts=scaled(device, [], *[[misaligned]] * 2)
    )


@settings("float32", "bfloat16")
def test_decoding_gives_the_rows_of_a_causal_prefill(device, dtype):
    query, key, value = random_heads(device, dtype, scaled(device, 1, 2, 4))
    whole = causal(rl, query, key, value)
    length = query.shape[2]
    for end in (length, 37):
        alone = attend(rl, query[:1, :, end - 1 : end], key[:1, :, :end], value[:1, :, :end])
        assert_same_bits([alone], [whole[:1, :, end - 1 : end]])
    seen = rl.ones(length, length, dtype=rl.bool).tril()[30:39].to(device)
    masked = attend(rl, query[:, :, 30:39], by_columns(key), value, attn_mask=seen)
    assert_same_bits([masked], [whole[:, :, 30:39]])


@settings(on_cpu=["float32"])
def test_the_gradient_of_a_query_does_not_depend_on_the_others(device, dtype):
    query, key, value = random_heads(device, dtype, 3)
    whole = with_gradients(rl, attend, [query], [key, value])
    alone = with_gradients(rl, attend, [query[1:2, :, 77:78]], [key[1:2], value[1:2]])
    assert_same_bits(alone, [tensor[1:2, :, 77:78] for tensor in whole])


@settings("bfloat16", on_cpu=["float32"])
def test_paged_attention_in_any_batch(device, dtype):
    length, depth = scaled(device, (272, 16), (272, 64), (2048, 128))
    new, pages = scaled(device, 20, 100, 700), length // 16
    keys, values = (randn(device, dtype, 2 * pages, 16, 1, depth) for _ in range(2))
    query = randn(device, dtype, new + 1, 2, depth)
    table = rl.arange(2 * pages).view(2, pages).to(device)
    lengths, starts = rl.tensor([50, length]).to(device), rl.tensor([0, 1, new + 1]).to(device)
    mixed = rl.serving.paged_attention(query, keys, values, table, lengths, starts)
    alone = rl.serving.paged_attention(query[-1:], keys, values, table[1:], lengths[1:])
    assert_same_bits([alone], [mixed[-1:]])


@settings(on_cpu=["float32"])
def test_rows_of_serving_norms_and_products(device, dtype):
    x, weights = randn(device, dtype, 1000, 2048), randn(device, dtype, 2, 100, 2048).mT
    serving = rl.serving

    def results(rows):
        count = len(rows)
        groups = rl.tensor([0, count]).to(device)
        low_rank = rows.new_zeros(count, 100)
        serving.lora_shrink_(low_rank, rows, weights.mT, rl.tensor([0, 1]).to(device), groups)
        return [
            serving.grouped_matmul(rows, weights, groups),
            serving.rms_norm(rows[:, :120], x[0, :120]),
            serving.rms_norm(rows, x[0]),
            low_rank,
        ]

    assert_same_bits(results(x[600:601]), [tensor[600:601] for tensor in results(x)])


def test_a_convolutional_network_with_any_number_of_threads():
    nn = rl.nn
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, 16, 3), nn.GroupNorm(4, 16)
    )
    images, seed = rl.randn(6, 3, 30, 30), rl.randn(6, 16, 26, 26)

    def results(threads):
        rl.set_num_threads(threads)
        out = network(images)
        return [out, *rl.autograd.grad(out, list(network.parameters()), seed)]

    alone = results(1)
    for threads in (2, 7):
        assert_same_bits(results(threads), alone)


@pytest.mark.parametrize("device", ["cpu"] if SIMULATED else DEVICES)
def test_a_transformers_model(device):
    program = Path(__file__).parent / "programs" / "repeat_model.py"
    environment = os.environ | {"USE_RUSHLIGHT": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, program, device, *(["float32"] if device == "cpu" else DTYPES)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert process.stdout.split() == ["rushlight"]
