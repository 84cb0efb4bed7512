"""Variables across branches, loops and returns, against the same function run by Python."""

import itertools
import random

import numpy as np
import pytest
from kernel_check import blank, exact, host, integers, tensor

import rushlight as torch
import rushlight.triton.language as tl
from rushlight import triton


def random_source(seed, chains):
    """A function of two integers, with nested branches, loops and returns."""
    draw, counters = random.Random(seed), itertools.count()

    def value(depth=0):
        kind = draw.randrange(7 if depth < 2 else 3)
        if kind < 3:
            return draw.choice(["a", "b", "c", str(draw.randrange(9))])
        if kind == 3:
            return f"({value(depth + 1)} if {test(depth + 1)} else {value(depth + 1)})"
        return f"({value(depth + 1)} {draw.choice('+-*^')} {value(depth + 1)} & 63)"

    def test(depth=0):
        kind = draw.randrange(6 if depth < 2 else 3)
        if kind < 3:
            chain = f" <= {value(2)}" * (chains and kind == 0)
            return f"{draw.choice('abc')} {draw.choice(['<', '>=', '!='])} {value(2)}{chain}"
        word = ["and", "or", "and not"][kind - 3]
        return f"({test(depth + 1)} {word} {test(depth + 1)})"

    def block(depth, may_return):
        lines = []
        for _ in range(draw.randint(1, 3)):
            kind, n = draw.randrange(9 if depth < 3 else 3), f"n{next(counters)}"
            if kind == 0:
                lines.append(f"a, c = {value()}, {value()}")
            elif kind < 3:
                lines.append(f"{draw.choice('abc')} {draw.choice(['=', '+=', '^='])} {value()}")
            elif kind < 6:
                lines += [f"if {test()}:", *block(depth + 1, may_return)]
                if kind == 5:
                    lines += [f"elif {test()}:", *block(depth + 1, may_return)]
                if kind >= 4:
                    lines += ["else:", *block(depth + 1, may_return)]
            elif kind == 6:
                lines += [f"for {n} in range(a & 3, 3):", f"    b += {n}", *block(depth + 1, False)]
            elif kind == 7:
                lines += [f"for {n} in (1, 2):", f"    c += {n}", *block(depth + 1, may_return)]
            else:
                lines += [f"{n} = 0", f"while {n} < 3 and {test()}:", f"    {n} += 1"]
                lines += block(depth + 1, False)
        if may_return and depth and draw.random() < 0.3:
            lines.append(f"return {value()}")
        return ["    " + line for line in lines]

    return "\n".join(
        ["def f(a, b):", "    c = 1", *block(0, True), "    return a + 3 * b + 7 * c", ""]
    )


@triton.jit
def tabulate(out, FUNCTION: tl.constexpr):
    a, b = tl.program_id(0), tl.program_id(1)
    tl.store(out + 4 * a + b, FUNCTION(a, b * 3))


@pytest.mark.parametrize("with_source", [True, False])
def test_random_control_flow(with_source, tmp_path):
    # Triton has no chained comparisons, and their bytecode is slow to read back.
    sources = (random_source(seed, chains=with_source) for seed in itertools.count())
    for number, source in zip(range(20), (each for each in sources if 200 < len(each) < 1000)):
        path, scope = tmp_path / f"flow{number}.py", {}
        if with_source:
            path.write_text(source)
        exec(compile(source, str(path), "exec"), scope)
        out = blank(6, 4, dtype=torch.int32)
        tabulate[6, 4](out, triton.jit(scope["f"]))
        want = [[scope["f"](a, b * 3) for b in range(4)] for a in range(6)]
        exact(out, np.array(want).astype(np.int32), source)


@triton.jit
def count_up(out, n, START: tl.constexpr):
    pair = (START, tl.zeros([4], tl.int32))
    for i in range(n):
        START += 2
        pair = (pair[0] + 1, pair[1] + i)
    tl.store(out + tl.arange(0, 4), pair[1] + 100 * pair[0] + 10000 * START)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_loop_carries_tuples_and_what_was_a_constant(n):
    out = blank(4, dtype=torch.int32)
    count_up[(1,)](out, n, 3)
    exact(out, [sum(range(n)) + 100 * (3 + n) + 10000 * (3 + 2 * n)] * 4)


@triton.jit
def restart(flag_a, total_a, flag_b, total_b):
    if flag_b != 0:
        return flag_b, total_b
    return flag_a, total_a + total_b


@triton.jit
def segment_sums(flags, x, out):
    i = tl.arange(0, 64)
    _, sums = tl.associative_scan((tl.load(flags + i), tl.load(x + i)), 0, restart)
    tl.store(out + i, sums)


def test_a_combining_function_may_branch():
    flags, x, out = integers(0, 2, 64), integers(-9, 9, 64), blank(64, dtype=torch.int32)
    segment_sums[(1,)](flags, x, out)
    want = host(x)
    for i in range(1, 64):
        want[i] += 0 if host(flags)[i] else want[i - 1]
    exact(out, want)


@triton.jit
def sign_and_gap(x, y):
    if x < y:
        return -1, y - x
    elif x == y:
        return 0, 0
    else:
        return 1, x - y


@triton.jit
def rotate(a, b, c, d):
    return b, c, d, a


@triton.jit
def mapped(x, y, out):
    i = tl.arange(0, 32)
    sign, gap = tl.map_elementwise(sign_and_gap, tl.load(x + i), tl.load(y + i))
    tl.store(out + i, sign)
    tl.store(out + 32 + i, gap)
    tl.store(out + 64 + i, tl.map_elementwise(rotate, i, pack=4)[0])


def test_map_elementwise():
    x, y, out = integers(0, 4, 32), integers(0, 4, 32), blank(3, 32, dtype=torch.int32)
    mapped[(1,)](x, y, out)
    gap = host(x) - host(y)
    exact(out, [np.sign(gap), abs(gap), np.roll(np.arange(32).reshape(8, 4), -1, 1).ravel()])


@tl.core._aggregate
class Span:
    def __init__(self, start, step):
        self.start, self.step = start, step

    @triton.jit
    def after(self, count):
        return Span(self.start + count * self.step, self.step)


@triton.jit
def walk(out, n):
    span = Span(tl.arange(0, 4), 10)
    for i in range(n):
        span = span.after(i)
    tl.store(out + tl.arange(0, 4), span.start)


def test_aggregates():
    out = blank(4, dtype=torch.int32)
    walk[(1,)](out, 4)
    exact(out, np.arange(4) + 60)


@triton.jit
def wait_for_turn(turn, order):
    me = tl.atomic_add(turn + 1, 1)
    while tl.load(turn, volatile=True) != me:
        pass
    tl.store(order + me, me)
    tl.debug_barrier()
    tl.atomic_add(turn, 1)


def test_volatile_loads_see_other_programs():
    turn, order = tensor([0, 0], torch.int32), blank(40, dtype=torch.int32)
    wait_for_turn[(40,)](turn, order)
    exact(order, np.arange(40))
    exact(turn, [40, 40])


@triton.jit
def count_rounds(out, n, end, STEP: tl.constexpr):
    rounds = 0
    for _ in range(n.to(tl.uint32), end, STEP):
        rounds += 1
    tl.store(out, rounds)


@pytest.mark.parametrize(("end", "step"), [(0, -1), (-1, -2), (-1, 1), (9, 1)])
def test_an_unsigned_bound_beside_negative_ones(end, step):
    out = blank(1, dtype=torch.int32)
    count_rounds[(1,)](out, 5, end, step)
    exact(out, [len(range(5, end, step))])


def assign_in_tests(a, b):
    total, even = 0, 0
    while (even := 2 * a) < b:
        a += 1
        left = even
        while (left := left - 1) > (least := b & 1):
            total += left + least
    return 100 * total + even


def test_the_test_of_a_while_may_assign():
    out = blank(6, 4, dtype=torch.int32)
    tabulate[6, 4](out, triton.jit(assign_in_tests))
    exact(out, [[assign_in_tests(a, b * 3) for b in range(4)] for a in range(6)])


@triton.jit
def choose_constants(out, n):
    tl.store(out, 1 / (0.0 if n > 9 else -0.0))
    tl.store(out + 1, max(-3, 2, key=abs))


def test_choices_among_constants():
    out = blank(2)
    choose_constants[(1,)](out, 5)
    exact(out, [-np.inf, -3])


def test_the_globals_of_an_aggregate_are_watched():
    @tl.core._aggregate
    class Holder:
        def __init__(self):
            self.value = first

        def plus(self):
            return self.value + second

    @triton.jit
    def kernel(out):
        tl.store(out, Holder().plus())

    out = blank(1)
    for first, second in [(1, 10), (2, 10), (2, 20)]:
        kernel[(1,)](out)
        exact(out, [first + second])
