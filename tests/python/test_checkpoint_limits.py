"""A small checkpoint cannot ask for much memory, time or stack."""

import collections
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest

import rushlight as torch

HUGE = b"\x8a\x06" + (1 << 40).to_bytes(6, "little")
# A pair of a pair of ... the empty tuple, 60 deep.
SHARED_TUPLE = b")" + b"2\x86" * 60


def archive_of(pickled, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled + b".")
    return file.getvalue()


def round_trip(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()))


REBUILD = b"ctorch._tensor\n_rebuild_from_type_v2\n"
REFUSED = {
    "tuples": (b"})" + b"\x85" * 300_000 + b"Ns", "deep"),
    "lists": (b"]" * 20_000 + b"a" * 19_999, "deep"),
    "dicts": (b"}N" * 20_000 + b"N" + b"s" * 20_000, "deep"),
    "marked tuples": (b"(" * 20_000 + b"t" * 20_000, "deep"),
    "shared key": (b"}" + SHARED_TUPLE + b"Ns", "key"),
    "shared member": (b"cbuiltins\nset\n]" + SHARED_TUPLE + b"a\x85R", "key"),
    "bytearray": (b"cbuiltins\nbytearray\n" + HUGE + b"\x85R", "by their number"),
    "new bytes": (b"cbuiltins\nbytes\n" + HUGE + b"\x85\x81", "by their number"),
    "old call": (b"(" + HUGE + b"ibuiltins\nbytes\n", "by their number"),
    "indirect call": (REBUILD + b"(cbuiltins\nbytes\nN" + HUGE + b"\x85NtR", "by their number"),
    "tensor": (b"ctorch\nTensor\n" + HUGE + b"\x85R", "by its size"),
    "storage": (b"ctorch.storage\nUntypedStorage\n" + HUGE + b"\x85R", "by its size"),
    "codec": (b"c_codecs\nencode\nC\x01aVhex\n\x86R", "codec"),
    "long bytes": (b"\x8e" + struct.pack("<Q", 1 << 40), "claims"),
    "long bytearray": (b"\x96" + struct.pack("<Q", 1 << 40), "claims"),
    "long frame": (b"\x95" + struct.pack("<Q", 1 << 40), "claims"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_pickle_past_a_limit_is_refused(name):
    pickled, words = REFUSED[name]
    with pytest.raises(pickle.UnpicklingError, match=words):
        torch.load(io.BytesIO(archive_of(pickled)))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_record_cannot_claim_more_than_the_file_has(compression):
    content = bytearray(archive_of(b"N", compression))
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, 0xF0000000)
    with pytest.raises(RuntimeError, match="claims 4026531840 bytes"):
        torch.load(io.BytesIO(content))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_record_that_names_the_wrong_compression_is_damaged(method):
    content = bytearray(archive_of(b"\x05\x00\xff" * 9, zipfile.ZIP_STORED))
    struct.pack_into("<H", content, content.index(b"PK\x01\x02") + 10, method)
    with pytest.raises(RuntimeError, match="damaged"):
        torch.load(io.BytesIO(content))


@pytest.mark.parametrize("first", [0, 2])
def test_an_array_cannot_claim_more_than_its_bytes(first):
    pickled = pickle.dumps(np.zeros((first, 77)), protocol=2)[2:-1]
    with pytest.raises(pickle.UnpicklingError, match="an array of shape"):
        torch.load(io.BytesIO(archive_of(pickled.replace(b"K\x4d", b"\x8a\x08" + b"\x7f" * 8, 1))))


def test_arrays_keep_their_units_and_metadata():
    kinds = ["M8[ms]", "m8[3D]", ">i2", "U3", np.dtype("f4", metadata={"a": 1})]
    arrays = [np.zeros((2, 3), kind) for kind in kinds]
    for loaded, array in zip(round_trip(arrays), pickle.loads(pickle.dumps(arrays)), strict=True):
        assert (loaded.dtype, loaded.dtype.metadata) == (array.dtype, array.dtype.metadata)
        assert (loaded == array).all()


def test_a_legacy_storage_cannot_claim_more_than_the_file_has():
    torch.save(torch.zeros(77), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    with pytest.raises(RuntimeError, match=f"claims {4 << 40} bytes"):
        torch.load(io.BytesIO(file.getvalue().replace(b"K\x4d", HUGE, 1)))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_what_saving_writes_is_within_the_limits(protocol):
    deep = ()
    for _ in range(40):
        deep = ({"inner": [deep]},)
    row = tuple(range(2000))
    value = {
        (1, (2, 3)): deep,
        "shared": (row,) * 2000,
        "bytes": [b"", b"\xff" * 100_000, bytearray(b"ab"), bytearray(100_000)],
        "kinds": [{(1, 2)}, collections.Counter("aab"), collections.OrderedDict(a=row)],
        "classes": [bytes, torch.Tensor, torch.Size([2])],
    }
    assert round_trip(value, pickle_protocol=protocol) == value
