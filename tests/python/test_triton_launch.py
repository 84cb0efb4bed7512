"""`kernel[grid](...)`: binding, specialisation, options and errors."""

import collections
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch as pytorch
from cuda_support import stall

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl
from rushlight.triton.tools.tensor_descriptor import TensorDescriptor

devices = pytest.mark.parametrize("device", ["cpu", "cuda"])
Pair = collections.namedtuple("Pair", "source factor")
OFFSET = tl.constexpr(1)


@triton.jit
def scale(x, out, n, factor=2.0, BLOCK: tl.constexpr = 16):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * factor, i < n)


@triton.jit
def put(out, value):
    tl.store(out, value)


@triton.jit
def put_constant(out, VALUE: "tl.constexpr"):
    tl.store(out, VALUE * 3 // 2 if isinstance(VALUE, int) else VALUE * 3 / 2)


def parameters(compiled):
    """The types of a compiled kernel's parameters."""
    head = compiled.asm["ttir"].partition("(")[2].partition(")")[0]
    return [each.partition(": ")[2] for each in head.split(", ")]


@devices
def test_arguments_bind_by_position_keyword_and_default(device):
    x, out = torch.arange(40.0, device=device), torch.zeros(40, device=device)
    spelled = "".join(["fac", "tor"])  # Not the interned string.
    for launch, factor in [
        (lambda: scale[(3,)](x, out, 40), 2),
        (lambda: scale[[5]](x, out, 40, 3.0, 8), 3),
        (lambda: scale[(2, 1, 1)](BLOCK=32, n=40, out=out, x=x, **{spelled: 4.0}), 4),
        (lambda: scale[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](x, out, 40, 5.0), 5),
        (lambda: scale.run(x, out, 40, 6.0, grid=(np.int64(3),), warmup=False), 6),
    ]:
        launch()
        assert out.tolist() == [factor * i for i in range(40)]


@pytest.mark.parametrize(
    ("grid", "args", "kwargs", "error", "text"),
    [
        ((1,), (), {}, TypeError, "missing required argument 'n'"),
        ((1,), (4, 1.0, 4, 4), {}, TypeError, "takes 5 positional"),
        ((1,), (4,), {"n": 4}, TypeError, "multiple values for argument 'n'"),
        ((1,), (4,), {"num_wraps": 4}, KeyError, "num_wraps"),
        ((1,), (4,), {"num_warps": 3}, ValueError, "power of 2"),
        ((1,), (4,), {"launch_cooperative_grid": True}, NotImplementedError, "cooperative"),
        ((1,), ([4],), {}, TypeError, "argument 'n' is a list"),
        ((1,), (2**64,), {}, OverflowError, "argument 'n'"),
        ((1,), (4,), {"BLOCK": {}}, TypeError, "unhashable"),
        (
            (1,),
            (torch.ones(1, device="meta"),),
            {},
            ValueError,
            "'n' is on meta, but 'x' is on cpu",
        ),
        ((1,), (torch.ones(1, dtype=torch.complex64),), {}, TypeError, "complex"),
        ((1,), (triton.MockTensor(torch.int32),), {}, triton.CompilationError, "scale"),
        (1, (4,), {}, TypeError, "must be a tuple"),
        ((), (4,), {}, ValueError, "1 to 3"),
        ((1, 1, 1, 1), (4,), {}, ValueError, "1 to 3"),
        ((1.0,), (4,), {}, TypeError, "integers"),
        ((-1,), (4,), {}, ValueError, "-1"),
        ((2**31,), (4,), {}, ValueError, "2147483648"),
        ((2**30,) * 3, (4,), {}, ValueError, "too many"),
        (lambda meta: 1 / 0, (4,), {}, ZeroDivisionError, "division"),
    ],
)
def test_a_bad_launch_raises_and_writes_nothing(grid, args, kwargs, error, text):
    out = torch.zeros(4)
    with pytest.raises(error, match=text):
        scale[grid](torch.ones(4), out, *args, **kwargs)
    assert not out.any()


def test_tensors_share_a_device_unless_empty():
    on_gpu = torch.zeros(1, device="cuda")
    with pytest.raises(ValueError, match="'out' is on cuda:0, but 'x' is on cpu"):
        scale[(1,)](torch.ones(1), on_gpu, 1)

    @triton.jit
    def with_placeholder(unused, out):
        tl.store(out, 7)

    with_placeholder[(1,)](torch.empty(0), on_gpu)
    assert on_gpu.item() == 7


def test_an_empty_grid_runs_nothing():
    out = torch.zeros(1)
    put[(0,)](out, 1.0)
    put[(3, 0)](out, 1.0)
    assert out.item() == 0


@devices
def test_numbers_get_the_types_of_their_values(device):
    out = torch.zeros(1, dtype=torch.int64, device=device)
    for value, kind in [
        (-5, "i32"), (2**31 - 1, "i32"), (-(2**31), "i32"), (2**31, "i64"), (-(2**40), "i64"),
        (2**63 + 5, "u64"), (True, "i1"), (1, "i32"), (0, "i32"), (-3.0, "f32"),
        (np.int64(9), "i32"),
    ]:  # fmt: skip
        assert parameters(put[(1,)](out, value)) == ["*i64", kind]
        assert out.item() % 2**64 == int(value) % 2**64


def test_annotations_fix_the_types_of_numbers():
    @triton.jit
    def annotated(out, a: tl.int64, b: tl.float64, c: "tl.uint8", d: float, e: int):
        tl.store(out, a + b + c + d + e)

    out = torch.zeros(1, dtype=torch.float64)
    compiled = annotated[(1,)](out, 3, 0.1, 200, 2, 2**32)
    assert parameters(compiled) == ["*f64", "i64", "f64", "u8", "f32", "i64"]
    assert out.item() == 3 + 0.1 + 200 + 2 + 2**32
    with pytest.raises(OverflowError, match="'c'"):
        annotated[(1,)](out, 3, 0.1, 256, 2, 0)
    with pytest.raises(TypeError, match="'a'"):
        annotated[(1,)](out, 3.5, 0.1, 2, 2, 0)


def test_variants_are_shared_as_in_triton():
    def variants(kernel, *cases):
        seen = [kernel[(1,)](*case) for case in cases]
        return [seen.index(each) for each in seen]

    x = torch.zeros(8)
    numbers = [(x, n) for n in (2, 3, 16, 32, 0, 1)]
    pointers = [(x, 2), (x[4:], 2), (x[1:], 2), (x[3:], 2), (x.double(), 2)]
    assert variants(put, *numbers) == [0, 0, 2, 2, 2, 5]
    assert variants(put, *pointers) == [0, 0, 2, 2, 4]
    assert variants(triton.jit(put.fn, do_not_specialize=["value"]), *numbers) == [0] * 6
    unaligned = triton.jit(put.fn, do_not_specialize_on_alignment=[0, 1])
    assert variants(unaligned, *numbers) == [0, 0, 0, 0, 0, 5]
    assert variants(unaligned, *pointers) == [0, 0, 0, 0, 4]


def test_constants_differ_by_type_and_by_sign_of_zero():
    out = torch.zeros(1)
    for _ in range(2):
        for value, expected in [
            (1, "1.0"), (1.0, "1.5"), (tl.constexpr(1), "1.0"), (tl.constexpr(1.0), "1.5"),
            (0.0, "0.0"), (-0.0, "-0.0"),
        ]:  # fmt: skip
            put_constant[(1,)](out, value)
            assert str(out.item()) == expected


def test_a_list_that_is_changed_is_another_constant():
    @triton.jit
    def total(out, SIZES: tl.constexpr):
        tl.store(out, SIZES[0] + SIZES[1])

    out, sizes = torch.zeros(1), [1, 2]
    total[(1,)](out, sizes)
    sizes[1] = 5
    total[(1,)](out, sizes)
    assert out.item() == 6
    sizes.append(sizes)
    with pytest.raises(RecursionError):
        total[(1,)](out, sizes)


def test_changed_globals_helpers_and_cells_are_noticed(monkeypatch):
    @triton.jit
    def helper(x):
        return x + OFFSET

    @triton.constexpr_function
    def twice_the_offset():
        return 2 * OFFSET.value

    @triton.jit
    def direct(out):
        tl.store(out, helper(10))

    @triton.jit
    def through_python(out):
        tl.store(out, twice_the_offset())

    def results():
        out = torch.zeros(2)
        return direct[(1,)](out), through_python[(1,)](out[1:]), out.tolist()

    first = results()
    assert first[2] == [11, 2]
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(5))
    assert results()[2] == [15, 10]
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(1))
    assert results() == first

    @triton.jit
    def helper(x):  # noqa: F811
        return -x

    assert results()[2] == [-10, 2]


@devices
def test_tuples_none_functions_and_wrappers(device):
    @triton.jit
    def negate(x):
        return -x

    @triton.jit
    def combine(out, pair, rest, bias, apply):
        value = tl.load(pair.source) * pair.factor + tl.load(rest[0]) + rest[1][0]
        if bias is not None:
            value += bias
        tl.store(out, apply(value))

    x, out = torch.tensor([3.0], device=device), torch.zeros(1, device=device)
    as_bits = triton.reinterpret(x.view(torch.int32), tl.float32)
    for bias, expected in [(None, -19), (0.5, -19.5)]:
        combine[(1,)](out, Pair(x, 4), (as_bits, (4,)), bias, negate)
        assert out.item() == expected


@devices
def test_host_descriptors(device):
    @triton.jit
    def double(source, target):
        at = [tl.program_id(0) * 8, 0]
        target.store(at, 2 * source.load(at))

    x, out = torch.randn(11, 12, device=device), torch.zeros(12, 16, device=device)
    double[(2,)](*(TensorDescriptor.from_tensor(each, [8, 16]) for each in (x, out[:11, :12])))
    assert torch.equal(out, torch.nn.functional.pad(2 * x, (0, 4, 0, 1)))
    for bad, text in [(x.T, "contiguous"), (x[:, 1:], "base"), (x.view(12, 11), "strides")]:
        with pytest.raises(ValueError, match=text):
            TensorDescriptor.from_tensor(bad, [8, 16])


def test_arrays_of_other_libraries():
    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for x in (np.arange(5, dtype="f4"), pytorch.arange(5.0, requires_grad=True).bfloat16()):
        for out in (np.zeros(6), pytorch.zeros(6), pytorch.nn.Parameter(pytorch.zeros(6))):
            scale[(1,)](x, out[1:], 5)
            assert out.tolist() == [0, 0, 2, 4, 6, 8]
    out = np.zeros(1)
    put[(1,)](OnlyDlpack(out), 3)
    assert out[0] == 3


def test_read_only_memory_can_be_loaded_but_not_stored():
    frozen, out = np.frombuffer(np.float32([4]).tobytes(), "f4"), np.zeros(1)
    scale[(1,)](frozen, out, 1)
    assert out[0] == 8
    with pytest.raises(RuntimeError, match="'out', whose memory is read-only"):
        scale[(1,)](out, frozen, 1)


def test_a_launch_keeps_no_tensor_and_counts_no_write():
    kernel, out = triton.jit(put.fn), torch.zeros(1, requires_grad=True)
    kernel[(1,)](out, 2.0)
    assert (out.item(), out._version) == (2, 0)
    out.untyped_storage().resize_(64)
    kernel.cycle = kernel[(1,)]
    references = weakref.ref(out), weakref.ref(kernel)
    del out, kernel
    gc.collect()
    assert [each() for each in references] == [None, None]


@devices
def test_warmup_and_compiled_kernels(device):
    x, out = torch.arange(9.0, device=device), torch.zeros(9, device=device)
    compiled = scale.warmup(x, out, 8, 3.0, BLOCK=8, num_warps=2, grid=(1,))
    compiled._init_handles()
    assert not out.any()
    assert (compiled.metadata.num_warps, compiled.metadata.target.backend) == (2, device)
    assert (
        ("ld.global" in compiled.asm["ptx"])
        if device == "cuda"
        else ("mulps" in compiled.asm["asm"])
    )
    compiled[(1, 1, 1)](x, out, 8, 3.0, 8)
    assert out.tolist() == [0, 3, 6, 9, 12, 15, 18, 21, 0]
    compiled[(1, 1, 1)](x[1:], out[1:], 8, 1.0)  # Less aligned than it was compiled for.
    assert torch.equal(out, x)


@devices
def test_a_persistent_grid_can_be_sized_by_what_a_program_occupies(device):
    @triton.jit
    def normalise(x):
        at = x + tl.arange(0, 1024)
        row = tl.exp(tl.load(at))
        tl.store(at, row / tl.sum(row))

    compiled = normalise.warmup(torch.ones(1024, device=device), grid=(1,), num_warps=8)
    limits = triton.runtime.driver.active.utils.get_device_properties(0)
    assert limits["max_num_regs"] // (compiled.n_regs * limits["warpSize"] * 8) >= 1
    assert limits["max_shared_mem"] // compiled.metadata.shared >= 1


def test_compiling_without_tensors():
    assert parameters(put.warmup(torch.bfloat16, 2, grid=(1,))) == ["*bf16", "i32"]
    with pytest.raises(TypeError, match="warmup"):
        put[(1,)](triton.MockTensor(torch.float32), 2)
    signature = {"x": "*fp32", "out": "*fp32", "n": "i64", "factor": "fp32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(scale, signature, {"BLOCK": 4})
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cpu", "", 1))
    assert parameters(compiled) == ["*f32", "*f32", "i64", "f32"]
    out = torch.zeros(5)
    compiled[(1,)](torch.ones(5), out, 5, 2.0)
    assert out.tolist() == [2, 2, 2, 2, 0]


def test_hooks_and_replaced_run():
    seen = []

    class Logged(triton.JITFunction):
        def run(self, *args, **kwargs):
            seen.append(kwargs)
            return super().run(*args, **kwargs)

    kernel, out = Logged(put.fn), torch.zeros(1)
    kernel.add_pre_run_hook(lambda *args, **kwargs: seen.append((len(args), kwargs)))
    kernel[(1,)](out, value=4.0)
    assert seen == [{"grid": (1,), "warmup": False, "value": 4.0}, (1, {"value": 4.0})]
    assert out.item() == 4
    with pytest.raises(RuntimeError, match=r"put\[grid\]"):
        kernel(out, 1.0)
    assert pickle.loads(pickle.dumps(put)) is put
    assert put.src.startswith("def put(out, value):")


def test_threads_compile_and_launch_together():
    kernel, outs = triton.jit(scale.fn), torch.zeros(4, 256)

    def work(row):
        for block in (8, 16, 32) * 5:
            kernel[(256 // block,)](torch.ones(256), outs[row], 256, row + 1.0, block)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(outs, torch.arange(1.0, 5.0)[:, None].expand(4, 256))


def test_helpers_and_the_driver():
    assert [triton.next_power_of_2(n) for n in (0, 1, 2, 3, 4, 5, 2**40 + 1)] == [
        0,
        1,
        2,
        4,
        4,
        8,
        2**41,
    ]
    assert [triton.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    active = triton.runtime.driver.active
    major, minor = torch.cuda.get_device_capability()
    assert active.get_current_target() == ("cuda", 10 * major + minor, 32)
    properties = active.utils.get_device_properties(active.get_current_device())
    assert (
        properties["multiprocessor_count"]
        == torch.cuda.get_device_properties(0).multi_processor_count
    )


@pytest.mark.parametrize("lib", [torch, pytorch], ids=["rushlight", "pytorch"])
def test_a_cuda_launch_follows_the_current_stream(lib):
    if not lib.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    x, out = lib.ones(16, device="cuda"), lib.zeros(16, device="cuda")
    scale[(1,)](x, out, 16)
    lib.cuda.synchronize()
    with lib.cuda.stream(lib.cuda.Stream()):
        stall(lib)
        x.fill_(4)
        scale[(1,)](x, out, 16)
        assert out.tolist() == [8] * 16
