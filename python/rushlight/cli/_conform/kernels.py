"""The kernels of `instructions`. Each writes a row for each of its names."""

from typing import Any

import rushlight.triton.language as tl
from rushlight.triton import jit
from rushlight.triton.language.extra import libdevice as lib

OF_BOOLS = "and or xor not select"
OF_INTEGERS = f"{OF_BOOLS} add sub mul neg abs min max div rem shl shr mul_hi"
OF_FLOATS = (
    "select add sub mul neg abs min max min_num max_num div rem sqrt floor ceil trunc round fma"
)
TO_INTEGERS = "eq ne lt le gt ge to_i1 to_i8 to_i16 to_i32 to_i64 to_u8 to_u16 to_u32 to_u64"
TO_FLOATS = "to_f16 to_bf16 to_f32 to_f64"
FUNCTIONS = """
    exp exp2 expm1 log log2 log10 log1p rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh erf erfc lgamma pow atan2 hypot
"""


@jit
def store_rows(out: Any, rows: Any, LENGTH: Any) -> None:
    for i in tl.static_range(len(rows)):
        row = tl.reshape(rows[i], (rows[i].numel,))
        tl.store(out + i * LENGTH + tl.arange(0, row.numel), row)


@jit
def elementwise(first: Any, second: Any, own: Any, integers: Any, floats: Any) -> None:
    x, y = tl.load(first + tl.arange(0, 256)), tl.load(second + tl.arange(0, 256))
    picked = tl.where(x < y, x, y)
    rows: Any
    if x.dtype.is_floating():
        a, b = (x, y) if x.dtype == tl.float64 else (x.to(tl.float32), y.to(tl.float32))
        keep = tl.PropagateNan.ALL
        rows = (picked, x + y, x - y, x * y, -x, tl.abs(x), tl.minimum(x, y, keep))
        rows += (tl.maximum(x, y, keep), tl.minimum(x, y), tl.maximum(x, y), tl.div_rn(a, b))
        rows += (lib.fmod(a, b), tl.sqrt_rn(a), tl.floor(a), tl.ceil(a), lib.trunc(a), lib.rint(a))
        rows += (tl.fma(a, b, -(a * b)),)
    else:
        rows = (x & y, x | y, x ^ y, ~x, picked)
        if x.dtype != tl.int1:
            a, b = (x, y) if x.dtype.primitive_bitwidth == 64 else (x.to(tl.int32), y.to(tl.int32))
            rows += (x + y, x - y, x * y, -x, tl.abs(x), tl.minimum(x, y), tl.maximum(x, y))
            rows += (x // y, x % y, x << y, x >> y, tl.umulhi(a, b))
    store_rows(own, rows, 256)
    rows = (x == y, x != y, x < y, x <= y, x > y, x >= y, x.to(tl.int1))
    rows += (x.to(tl.int8), x.to(tl.int16), x.to(tl.int32), x.to(tl.int64))
    rows += (x.to(tl.uint8), x.to(tl.uint16), x.to(tl.uint32), x.to(tl.uint64))
    store_rows(integers, rows, 256)
    store_rows(
        floats, (x.to(tl.float16), x.to(tl.bfloat16), x.to(tl.float32), x.to(tl.float64)), 256
    )


@jit
def functions(first: Any, second: Any, out: Any) -> None:
    x, y = tl.load(first + tl.arange(0, 256)), tl.load(second + tl.arange(0, 256))
    rows: Any = (lib.exp(x), lib.exp2(x), lib.expm1(x), lib.log(x), lib.log2(x), lib.log10(x))
    rows += (lib.log1p(x), lib.rsqrt(x), lib.cbrt(x), lib.sin(x), lib.cos(x), lib.tan(x))
    rows += (lib.asin(x), lib.acos(x), lib.atan(x), lib.sinh(x), lib.cosh(x), lib.tanh(x))
    rows += (lib.asinh(x), lib.acosh(x), lib.atanh(x), lib.erf(x), lib.erfc(x))
    # Near its zeros, no library bounds the relative error of lgamma.
    rows += (lib.lgamma(tl.abs(x) + 3), lib.pow(x, y), lib.atan2(x, y), lib.hypot(x, y))
    store_rows(out, rows, 256)


@jit
def atomics(source: Any, out: Any) -> None:
    at = tl.arange(0, 64)
    x, places = tl.load(source + tl.program_id(0) * 64 + at), out + at % 5
    tl.atomic_add(places, x, at != 9)
    own = out + 1024 + tl.program_id(0) * 64 + at
    tl.atomic_add(own, x)
    tl.store(own + 1024, tl.atomic_add(own, x, sem="relaxed"))
    if not x.dtype.is_fp16():
        tl.atomic_min(places + 3 * 1024, x)
        tl.atomic_max(places + 4 * 1024, x)
        tl.atomic_xchg(own + 4 * 1024, x)
        tl.atomic_cas(own + 5 * 1024, tl.where(at % 2 == 0, 0, x).to(x.dtype), x)
    if x.dtype.is_int():
        tl.atomic_or(places + 7 * 1024, x)
        tl.atomic_xor(places + 8 * 1024, x)
        tl.atomic_or(own + 8 * 1024, x)
        tl.atomic_and(own + 8 * 1024, x + 1)


@jit
def dot(source: Any, out: Any) -> None:
    a = tl.reshape(tl.load(source + tl.arange(0, 512)), (16, 32))
    b = tl.reshape(tl.load(source + 512 + tl.arange(0, 512)), (32, 16))
    store_rows(out, (tl.dot(a, b),), 1024)


@jit
def grid(source: Any, out: Any) -> None:
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = x + 8 * y + 64 * z
    tl.store(out + at, 1 + at)
    tl.store(out + 1024 + at, tl.num_programs(0) + 8 * tl.num_programs(1) + 64 * tl.num_programs(2))
    tl.store(out + 2048 + at, tl.load(source + at, x != y, 9), z == 1)


@jit
def control(source: Any, out: Any) -> None:
    number, at = tl.program_id(0), tl.arange(0, 128)
    a = tl.load(source + at)
    b = a * a
    for i in range(7, number, number - 4):
        a, b = b + i, a
    halved, left = a, 9 + number
    while left > 0:
        halved, left = halved + left, left // 2
    if number % 2 == 0:
        chosen = a + tl.sum(b)
    else:
        chosen = b
    store_rows(out + number * 128, (a - b, halved, chosen), 1024)


@jit
def rearrange(source: Any, out: Any) -> None:
    x = tl.reshape(tl.load(source + tl.arange(0, 512)), (16, 32))
    even, odd = tl.split(tl.reshape(x, (256, 2)))
    picks = tl.abs(x).to(tl.int32) * 5
    rows = (tl.trans(x), x + tl.arange(0, 16)[:, None], tl.join(odd, even), tl.gather(x, picks, 0))
    store_rows(out, rows, 1024)


@jit
def combine(source: Any, out: Any) -> None:
    x = tl.reshape(tl.load(source + tl.arange(0, 1024)), (4, 256))
    rows = (tl.sum(x, 1), tl.max(x, 0), tl.argmax(x, 1), tl.cumsum(x, 1), tl.cumsum(x, 0, True))
    store_rows(out, rows, 1024)


ROWS = {
    atomics: "add add_own old_value min max exchange compare_exchange or xor and",
    dot: "product",
    grid: "program_id num_programs masks",
    control: "for while if",
    rearrange: "permute broadcast split_and_join gather",
    combine: "sum max argmax scan reverse_scan",
}
