"""DLPack descriptors with odd fields, beside a model of the addresses that they name."""

import ctypes
import itertools
import math

import capsules
import numpy as np

import rushlight as torch
from fuzz.mutations import number

MEMORY = np.random.default_rng(0).integers(0, 256, 1 << 14, "u1")
# A code and its bits.
TYPES = [
    (0, 8), (0, 32), (0, 64), (1, 8), (1, 16), (2, 16), (2, 32), (2, 64), (4, 16), (5, 64),
    (5, 128), (6, 8), (10, 8), (14, 8), (15, 6), (16, 6), (17, 4),
]  # fmt: skip
FIELDS = "major minor flags device_type device_id code bits lanes offset".split()


def descriptor(random):
    sizes = random.choices([0, 1, 1, 2, 3, 4, 4, 8], k=random.choice([0, 1, 1, 2, 2, 3, 4]))
    strides = [math.prod(sizes[i + 1 :]) * random.choice([1, 1, 2]) for i in range(len(sizes))]
    code, bits = random.choice(TYPES)
    fields = {"code": code, "bits": bits, "offset": random.choice([0, 0, 16, 48])}
    fields |= {"minor": random.randint(0, 3), "flags": random.choice([0, 0, 1, 2, 4])}
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        choice = random.random()
        if choice < 0.45 and sizes:
            values = random.choice([sizes, strides])
            at = random.randrange(len(sizes))
            values[at] = ctypes.c_int64(number(random, values[at])).value
        elif choice < 0.55:
            fields[random.choice(["data", "shape", "strides"])] = None
        elif choice < 0.6:
            fields["rank"] = random.choice([-1, -(2**31), 65, 2**31 - 1, max(len(sizes) - 1, 0)])
        elif choice < 0.65:
            extra = random.choice([8, 60, 64])
            sizes, strides = [1] * extra + sizes, [number(random) % 2**63] * extra + strides
        else:
            name = random.choice(FIELDS)
            fields[name] = number(random, fields.get(name, 1))
    return sizes, strides, fields


def check_elements(tensor, managed, sizes, strides):
    """Returns whether they lay in `MEMORY`, where they can be read."""
    assert list(tensor.shape) == sizes
    width, start = managed.bits // 8, managed.offset
    assert tensor.element_size() == width
    if 0 in sizes:
        return True
    assert tensor.data_ptr() == MEMORY.ctypes.data + start
    assert all(a == b for a, b, n in zip(tensor.stride(), strides, sizes) if n > 1)
    end = start + width * (1 + sum((size - 1) * stride for size, stride in zip(sizes, strides)))
    assert tensor.untyped_storage().nbytes() >= end - start
    if end > len(MEMORY) or tensor.numel() > 1000 or tensor.is_cuda:
        return False
    if tensor.dtype != torch.bool:
        places = itertools.product(*map(range, sizes))
        starts = [start + width * sum(map(int.__mul__, place, strides)) for place in places]
        expected = b"".join(MEMORY[each : each + width].tobytes() for each in starts)
        copy = tensor.clone(memory_format=torch.contiguous_format)
        assert ctypes.string_at(copy.data_ptr(), len(expected)) == expected
    return True


def case(random, reach):
    sizes, strides, fields = descriptor(random)
    print(sizes, strides, fields)
    fields = {"strides": capsules.numbers(*strides), **fields}
    capsule, calls = capsules.handmade(MEMORY, sizes, **fields)
    managed = capsules.kept[-1][0]
    del capsules.kept[:-100]
    sizes = sizes[: managed.rank]
    if not managed.strides:
        strides = [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
    is_packed = managed.code in (15, 16, 17)
    if is_packed and managed.flags & 4:  # Padded numbers are read as they are imported.
        end = managed.offset + sum(abs(size * stride) for size, stride in zip(sizes, strides))
        if end >= len(MEMORY) or math.prod(sizes) > 1000 or managed.device_type != 1:
            return reach("skipped, as it lies about memory that would be read")
    try:
        tensor = torch.from_dlpack(capsule)
    except (BufferError, RuntimeError) as error:
        assert isinstance(error, BufferError) or managed.device_type != 1, repr(error)
        reach("refused")
    else:
        if is_packed:
            assert 8 * tensor.numel() == math.prod(sizes) * managed.bits * managed.lanes
            reach("imported, packed")
        else:
            assert not calls, "the memory was freed while in use"
            was_read = check_elements(tensor, managed, sizes, strides)
            reach("imported and read" if was_read else "imported, beyond the memory at hand")
            again = torch.from_dlpack(tensor)
            assert (again.shape, again.dtype) == (tensor.shape, tensor.dtype)
            assert not tensor.numel() or again.data_ptr() == tensor.data_ptr()
            del again
        del tensor
    assert len(calls) == 1, f"the deleter ran {len(calls)} times"
