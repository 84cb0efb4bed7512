"""Conversion to and from the floats that are narrower than a byte.

A packed tensor's last dimension counts bytes, in which numbers follow one another, low bits first.
"""

from __future__ import annotations

import math
from itertools import pairwise

import rushlight as torch
from rushlight import Tensor

__all__ = ["pack", "unpack"]

# Bits of exponent and of mantissa.
_FIELDS = {
    torch.float4_e2m1fn_x2: (2, 1),
    torch.float6_e2m3fn_packed: (2, 3),
    torch.float6_e3m2fn_packed: (3, 2),
}


def _width(dtype: torch.dtype) -> int:
    if dtype not in _FIELDS:
        raise TypeError(f"expected one of {', '.join(map(str, _FIELDS))}, but got {dtype}")
    return 1 + sum(_FIELDS[dtype])


def _magnitudes(dtype: torch.dtype) -> list[float]:
    exponent_bits, mantissa_bits = _FIELDS[dtype]
    least = 2 - 2 ** (exponent_bits - 1) - mantissa_bits
    fields = (divmod(code, 2**mantissa_bits) for code in range(2 ** (_width(dtype) - 1)))
    return [
        math.ldexp(m + 2**mantissa_bits, least + e - 1) if e else math.ldexp(m, least)
        for e, m in fields
    ]


def _regroup(units: Tensor, old_bits: int, new_bits: int) -> Tensor:
    """Reads each row as a stream of bits, and cuts it anew."""
    group = math.lcm(old_bits, new_bits)
    if units.ndim == 0 or units.shape[-1] * old_bits % group:
        raise ValueError(
            f"the last size of {list(units.shape)} must be a multiple of {group // old_bits}"
        )
    old, new = (
        torch.arange(0, group, bits, dtype=torch.int32, device=units.device)
        for bits in (old_bits, new_bits)
    )
    shape = (*units.shape[:-1], units.shape[-1] * old_bits // new_bits)
    grouped = units.int().reshape(units.numel() // len(old), len(old)) & 2**old_bits - 1
    words = (grouped << old).sum(-1, keepdim=True, dtype=torch.int32)
    regrouped: Tensor = (words >> new & 2**new_bits - 1).view(shape)
    return regrouped


def _pack_codes(codes: Tensor, dtype: torch.dtype) -> Tensor:
    packed: Tensor = _regroup(codes, _width(dtype), 8).to(torch.uint8).view(dtype)
    return packed


def pack(input: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds to nearest, ties to even. What is too large, and NaN, becomes the largest number."""
    sign_shift = _width(dtype) - 1
    values = input.detach().to(torch.promote_types(input.dtype, torch.float32))
    midpoints = values.new_tensor([(a + b) / 2 for a, b in pairwise(_magnitudes(dtype))])
    sizes = values.abs().nan_to_num(nan=math.inf)
    below, above = (torch.bucketize(sizes, midpoints, right=right) for right in (False, True))
    codes = torch.where(below % 2 == 0, below, above)
    return _pack_codes(codes | (values.signbit() & ~values.isnan()).long() << sign_shift, dtype)


def unpack(input: Tensor) -> Tensor:
    """The numbers of a packed tensor, as float32."""
    codes = _regroup(input.view(torch.uint8), 8, _width(input.dtype))
    magnitudes = torch.tensor(_magnitudes(input.dtype), dtype=torch.float32, device=input.device)
    values: Tensor = torch.cat([magnitudes, -magnitudes])[codes.long()]
    return values
