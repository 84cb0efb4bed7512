"""Damaged checkpoints, which `torch.load` must read correctly or refuse with a clear error."""

import collections
import io
import os
import pickle
import pickletools
import re
import tempfile
import zipfile

import numpy as np

import rushlight as torch
from fuzz.mutations import damaged, number, rearranged

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64, torch.uint16]
NAMES = """
    torch.Size torch.Tensor torch.device torch.float64 torch.DoubleStorage torch.ByteStorage
    torch._tensor._rebuild_from_type_v2 torch._utils._rebuild_tensor torch._utils._rebuild_tensor_v3
    torch._utils._rebuild_parameter torch._utils._rebuild_meta_tensor_no_storage _codecs.encode
    torch.nn.parameter.Parameter torch.storage.UntypedStorage torch.serialization._get_layout
    builtins.bytearray builtins.bytes builtins.set builtins.complex collections.Counter
    collections.OrderedDict numpy.dtype numpy.ndarray numpy._core.multiarray.scalar builtins.abs
""".split()
ERRORS = (RuntimeError, pickle.UnpicklingError, EOFError)


def tensor(random):
    whole = torch.arange(24).to(random.choice(DTYPES)).view(2, 3, 4)
    return random.choice([whole, whole[1], whole.mT, whole[:, :0], whole[1, 2, 3], whole[:, ::2]])


def with_attribute(x):
    x.note = "kept"
    return x


def content(random, depth=0):
    items = lambda: [content(random, depth + 1) for _ in range(random.randint(1, 3))]
    makers = [
        lambda: tensor(random),
        lambda: tensor(random),
        lambda: with_attribute(tensor(random)),
        lambda: torch.nn.Parameter(torch.ones(2, 3)),
        lambda: torch.empty(2, 3, device="meta"),
        lambda: random.choice([np.arange(6.0).reshape(2, 3), np.int16(3)]),
        lambda: random.choice([7, 2.5, 1j, "text", b"\xff\0", None, {3}, bytearray(2)]),
        lambda: random.choice([torch.Size([2]), torch.device("cpu"), torch.int8, torch.strided]),
    ]
    nests = [items, lambda: collections.OrderedDict(zip("abc", items())), lambda: tuple(items())]
    return random.choice(nests if depth == 0 else makers + nests * (depth < 3))()


def described(x, depth=0):
    """Reads both ends of every tensor."""
    if isinstance(x, torch.Tensor):
        ends = []
        if x.numel() and x.device.type == "cpu":
            ends = [x[(0,) * x.ndim], x[(-1,) * x.ndim], *[x] * (x.numel() < 100)]
        return x.dtype, x.shape, x.stride(), [each.tolist() for each in ends]
    if isinstance(x, dict | list | tuple) and depth < 12:
        return [described(each, depth + 1) for each in (x.items() if isinstance(x, dict) else x)]
    if isinstance(x, np.ndarray):
        return x.shape, x.flat[:100].tobytes()
    return x if isinstance(x, int | float | complex | str | bytes) else type(x)


def operand(random):
    """The instructions that push one value."""
    if random.random() < 0.25:
        return b"c" + "\n".join(random.choice(NAMES).rsplit(".", 1)).encode() + b"\n"
    value = random.choice([None, (), (number(random),), [], {}, "0", "cuda:9", "meta", "O", 0.5])
    value = random.choice([value, number(random)])
    return b"".join(
        each for each in instructions(pickle.dumps(value, 2)) if each[:1] not in b"\x80q."
    )


def instructions(pickled):
    """Of as many pickles as there are, and then any other bytes."""
    stream, starts = io.BytesIO(pickled), []
    while pickled[stream.tell() :][:1] == pickle.PROTO:
        starts += [start for _, _, start in pickletools.genops(stream)]
    starts.append(stream.tell())
    return [pickled[a:b] for a, b in zip(starts, [*starts[1:], None]) if pickled[a:b]]


def changed_pickle(random, pickled):
    parts = instructions(pickled)
    for _ in range(random.choice([1, 1, 2, 3])):
        at, choice = random.randrange(len(parts)), random.random()
        values = [i for i, each in enumerate(parts) if each[:1] in b"KMJXcN\x88\x89)"]
        if choice < 0.6 and values:
            parts[random.choice(values)] = operand(random)
        elif choice < 0.7:
            call = b"c" + "\n".join(random.choice(NAMES).rsplit(".", 1)).encode() + b"\n"
            call += b"(" + b"".join(operand(random) for _ in range(random.randint(0, 3)))
            parts.insert(at, call + random.choice([b"tR", b"tR", b"t\x81", b"tR0"]))
        elif choice < 0.8:
            parts.insert(at, random.choice(pickletools.opcodes).code.encode("latin1"))
        elif choice < 0.9:
            parts[at] = damaged(random, parts[at])
        else:
            parts = rearranged(random, parts) or [b"."]
    return b"".join(parts)


def changed_records(random, data):
    """A sound zip file, whose records are not."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    if random.random() < 0.85:
        name = next(name for name in records if name.endswith("data.pkl"))
        records[name] = changed_pickle(random, records[name])
    else:
        name = random.choice([*records])
        records[name] = damaged(random, records[name])
    return zipped(records, random.choice([zipfile.ZIP_STORED] * 3 + [zipfile.ZIP_DEFLATED]))


def zipped(records, method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, record in records.items():
            archive.writestr(zipfile.ZipInfo(name), record, method)
    return file.getvalue()


def changed_header(random, data):
    if random.random() < 0.5:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            records = {name: archive.read(name) for name in archive.namelist()}
        data = zipped(records, zipfile.ZIP_DEFLATED)
    start = random.choice([each.start() for each in re.finditer(rb"PK[\1-\7]", data)])
    at, width = start + random.randrange(4, 56, 2), random.choice([2, 2, 4, 8])
    value = number(random, int.from_bytes(data[at : at + width], "little"))
    return data[:at] + (value % 256**width).to_bytes(width, "little") + data[at + width :]


def case(random, reach):
    original, is_zip = content(random), random.random() < 0.75
    torch.save(original, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    changes = [changed_records] * 4 + [changed_header] if is_zip else [changed_pickle] * 3
    change = random.choice([*changes, damaged])
    data = change(random, file.getvalue())
    options = {"map_location": random.choice([None, None, "cpu", "meta"])}
    options["mmap"] = is_zip and random.random() < 0.2
    print(change.__name__, options, data)
    with open(path := os.path.join(tempfile.gettempdir(), "checkpoint.pt"), "wb") as file:
        file.write(data)
    kind = f"{'zip' if is_zip else 'legacy'}, {change.__name__.replace('_', ' ')}"
    try:
        loaded = torch.load(
            path if options["mmap"] else random.choice([path, io.BytesIO(data)]), **options
        )
    except ERRORS as error:
        assert "internal error" not in str(error)
        return reach(f"{kind}: {type(error).__name__}")
    finally:
        os.unlink(path)
    found = described(loaded)
    has_checksums = is_zip and change is not changed_records and not options["mmap"]
    if has_checksums and options["map_location"] != "meta":
        assert found == described(original), "damage changed what was loaded"
    reach(f"{kind}: loaded")
