"""Checked launches, the interpreter, and printing from kernels."""

import inspect

import pytest
from cuda_support import SIMULATED

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"])


def setting(name):
    with triton.knobs.runtime.scope():
        setattr(triton.knobs.runtime, name, True)
        yield


@pytest.fixture
def checked():
    yield from setting("check")


@pytest.fixture
def interpreted():
    yield from setting("interpret")


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(i for i, line in enumerate(lines) if text in line)


@triton.jit
def move(source, target, read_step, write_step, n=4):
    i = tl.arange(0, 4)
    from_at = i * read_step
    values = tl.load(source + from_at, i < n, -1)
    tl.store(target + i * write_step, values)


@pytest.mark.usefixtures("checked")
def test_a_stray_access_is_skipped_and_named(device):
    x, out = torch.arange(5.0, device=device), torch.zeros(4, device=device)
    line = line_of(move, "tl.load")
    with pytest.raises(
        IndexError, match=rf"debugging.py:{line}: .* loads from 'source' .* 6 .*\[0, 5\)"
    ):
        move[(1,)](x, out, 2, 1)
    assert out.tolist() == [0, 2, 4, -1]
    with pytest.raises(IndexError, match=r"stores to 'target' .* -3 .*\[-2, 2\)"):
        move[(1,)](x, out[2:], 1, -1)
    assert out.tolist() == [2, 1, 0, -1]
    move[(1,)](x, out, 2, 1, n=3)
    assert out.tolist() == [0, 2, 4, -1]


@pytest.mark.usefixtures("checked")
def test_an_offset_that_wraps_into_bounds_is_caught(device):
    x, out = torch.arange(5.0, device=device), torch.zeros(4, device=device)
    with pytest.raises(OverflowError, match=f"'source' .* on line {line_of(move, 'from_at =')}"):
        move[(1,)](x, out, 2**30, 1, n=4)
    move[(1,)](x, out, 2**30, 1, n=1)  # Only elements that are masked off overflow.

    @triton.jit
    def walk(x, out, step, trips):
        at = 0
        for _ in range(trips):
            at += step
        tl.store(out, tl.load(x + at.to(tl.int64)))
        tl.store(out + (step * step & 1) + 1, 9)  # A hash may wrap.

    with pytest.raises(OverflowError, match=f"on line {line_of(walk, 'at += step')}"):
        walk[(1,)](x, out, 2**30, 4)
    walk[(1,)](x, out, 2**30, 0)
    assert out.tolist()[:2] == [0, 9]


@pytest.mark.usefixtures("checked")
def test_checks_follow_pointers_through_control_flow(device):
    @triton.jit
    def count(small, large, pick, n):
        p = small if pick == 0 else large
        while n > 0:
            tl.atomic_add(p, 1)
            p += 1
            n -= 1

    @triton.jit
    def block(x, rows):
        view = tl.make_block_ptr(x, (rows, 3), (3, 1), (0, 0), (4, 4), (1, 0))
        tl.store(view, tl.load(view, boundary_check=(0, 1)) + 1, boundary_check=(0, 1))

    small, large = (torch.zeros(n, dtype=torch.int32, device=device) for n in (2, 6))
    count[(1,)](small, large, 2, 6)
    with pytest.raises(IndexError, match="updates 'small' or 'large'"):
        count[(1,)](small, large, 0, 3)
    block[(1,)](large, 2)
    with pytest.raises(IndexError, match="'x'"):
        block[(1,)](large, 3)
    assert (small.tolist(), large.tolist()) == ([1, 1], [3] * 6)


@pytest.mark.usefixtures("interpreted")
def test_the_interpreter_sees_views_of_one_storage(device):
    x = torch.arange(9.0, device=device)
    move[(1,)](x[1:], torch.from_dlpack(x)[5:], 1, 1)
    assert x.tolist() == [0, 1, 2, 3, 4, 1, 2, 3, 4]


def test_device_print(device, capsys):
    @triton.jit
    def show(x):
        i = tl.arange(0, 2)
        values = tl.load(x + i)
        if tl.program_id(1) == 1:
            tl.device_print("x", values[None, :], -i[:, None].to(tl.int8))
            tl.device_print("bits", values, hex=True)
        tl.device_print("done")

    show[(1, 2)](torch.tensor([1.5, -2], dtype=torch.bfloat16, device=device))
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) done",
        "pid (0, 1, 0) idx (0, 0) x: (operand 0) 1.500000",
        "pid (0, 1, 0) idx (0, 1) x: (operand 0) -2.000000",
        "pid (0, 1, 0) idx (0, 0) x: (operand 1) 0",
        "pid (0, 1, 0) idx (1, 0) x: (operand 1) -1",
        "pid (0, 1, 0) idx (0) bits: 0x3fc0",
        "pid (0, 1, 0) idx (1) bits: 0xc000",
        "pid (0, 1, 0) done",
    ]


def test_a_failed_assertion_keeps_what_was_printed(device):
    @triton.jit
    def insist(x):
        tl.device_print("x", tl.load(x))
        tl.device_assert(tl.load(x) > 0, "not positive")

    with pytest.raises(Exception, match=r"(?s)not positive.*x: -4"):
        insist[(1,)](torch.tensor([-4], device=device), debug=True)


@pytest.mark.parametrize("interpret", [False, True])
def test_inline_assembly_needs_a_gpu(device, interpret):
    @triton.jit
    def copy(x):
        tl.store(
            x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1)
        )

    if device == "cuda" and not interpret and not SIMULATED:
        pytest.skip("a GPU runs the assembly")
    line = line_of(copy, "mov.b32")
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = interpret
        with pytest.raises(
            (NotImplementedError, triton.CompilationError), match=rf"debugging.py\D+{line}"
        ):
            copy[(1,)](torch.zeros(1, dtype=torch.int32, device=device))
