"""Reading the records of a checkpoint's zip file."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from rushlight._C import UntypedStorage
from rushlight._unsupported import refuse
from rushlight.serialization._format import LOCAL_HEADER_BYTES, bytes_of
from rushlight.serialization._limits import check_entries

ZIP_SIGNATURE = b"PK\x03\x04"

_END_SIGNATURE, _END_BYTES = b"PK\x05\x06", 22  # Of the record that ends a zip file.
_HAS_DESCRIPTOR, _DESCRIPTOR_SIGNATURE = 8, b"PK\x07\x08"  # Of a trailer after an entry's data.
_CHECKSUM_IN_HEADER = 14
_CHUNK_BYTES = 1 << 20  # Is still in the cache when its checksum is taken.
_SYMPTOMS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def fill(memory: memoryview, file: Any) -> int:
    """Reads all of `memory` from `file`, and returns its checksum."""
    checksum = 0
    while memory:
        if hasattr(file, "readinto"):
            count = file.readinto(memory[:_CHUNK_BYTES])
        else:
            count = len(chunk := file.read(min(len(memory), _CHUNK_BYTES)))
            memory[:count] = chunk
        if not count:
            raise RuntimeError("the checkpoint is truncated: it ends within a tensor")
        checksum, memory = zlib.crc32(memory[:count], checksum), memory[count:]
    return checksum


@contextmanager
def _reporting_damage(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # bz2 raises an OSError without a number, and lzma may be missing from Python.
        is_bz2 = type(error) is OSError and error.errno is None
        if not (isinstance(error, _SYMPTOMS) or is_bz2 or type(error).__name__ == "LZMAError"):
            raise
        raise RuntimeError(f"the checkpoint is truncated or damaged {where}: {error}") from error


class Archive:
    """`mapped` is the whole of `file`, if records are to be mapped rather than read."""

    def __init__(self, file: IO[bytes], mapped: UntypedStorage | None = None) -> None:
        self._file, self._mapped = file, mapped
        start = file.tell()
        with _reporting_damage("at its end, where the zip directory belongs"):
            self._zip = zipfile.ZipFile(file)
        check_entries(self._zip.infolist(), self._zip.start_dir)
        self._refuse_a_later_archive(start)
        self._entries = {each.filename.partition("/")[2]: each for each in self._zip.infolist()}
        if "constants.pkl" in self._entries:
            refuse("loading a TorchScript archive")
        if "data.pkl" not in self._entries:
            is_numpy = any(name.endswith(".npy") for name in self._zip.namelist())
            cause = "it holds NumPy arrays; use numpy.load" if is_numpy else "it has no data.pkl"
            raise RuntimeError(f"this zip file is not a checkpoint: {cause}")
        if "byteorder" in self._entries and self.read("byteorder") != b"little":
            refuse("a checkpoint from a big-endian machine")

    def _refuse_a_later_archive(self, start: int) -> None:
        """A zip file is read from its end, so of several in a row it is the last that opens."""
        first = min((entry.header_offset for entry in self._zip.infolist()), default=start)
        if start + _END_BYTES <= first <= self._zip.start_dir:
            self._file.seek(first - _END_BYTES)
            if self._file.read(len(_END_SIGNATURE)) == _END_SIGNATURE:
                raise RuntimeError(
                    "the file holds several checkpoints in a row, and only the last can be "
                    f"loaded: seek to byte {first} for it"
                )

    def size(self, name: str) -> int | None:
        return self._entries[name].file_size if name in self._entries else None

    def read(self, name: str) -> bytes:
        return bytes(bytes_of(self._copy(self._entries[name])))

    def storage(self, name: str) -> UntypedStorage:
        entry = self._entries[name]
        if self._mapped is None or entry.compress_type != zipfile.ZIP_STORED:
            return self._copy(entry)
        start = self._start(entry)
        return self._mapped[start : start + entry.file_size]

    def _start(self, entry: zipfile.ZipInfo) -> int:
        """Where the data of an entry is."""
        if 0 <= entry.header_offset <= self._zip.start_dir - LOCAL_HEADER_BYTES:
            self._file.seek(entry.header_offset)
            header = self._file.read(LOCAL_HEADER_BYTES)
            start = entry.header_offset + len(header) + sum(struct.unpack("<HH", header[-4:]))
            is_stored = entry.compress_type == zipfile.ZIP_STORED
            end = start + (entry.file_size if is_stored else entry.compress_size)
            if header.startswith(ZIP_SIGNATURE) and end <= self._zip.start_dir:
                return start
        raise RuntimeError(f"the checkpoint is damaged: {entry.filename} is not where it is listed")

    def _copy(self, entry: zipfile.ZipInfo) -> UntypedStorage:
        start = self._start(entry)
        storage = UntypedStorage(entry.file_size, device="cpu")
        if entry.compress_type != zipfile.ZIP_STORED:
            with _reporting_damage(f"in {entry.filename}"), self._zip.open(entry) as content:
                fill(bytes_of(storage), content)
            return storage
        self._file.seek(start)
        found = fill(bytes_of(storage), self._file)
        # PyTorch can be told to write zero in place of a checksum, and then does so twice.
        if (entry.CRC or self._checksum_beside(entry, start)) not in (found, 0):
            raise RuntimeError(f"the checkpoint is damaged: {entry.filename} fails its checksum")
        return storage

    def _checksum_beside(self, entry: zipfile.ZipInfo, start: int) -> int:
        """The copy that stands before or after the data, rather than in the directory."""
        if entry.flag_bits & _HAS_DESCRIPTOR:
            self._file.seek(start + entry.file_size)
            field = self._file.read(8).removeprefix(_DESCRIPTOR_SIGNATURE)[:4]
        else:
            self._file.seek(entry.header_offset + _CHECKSUM_IN_HEADER)
            field = self._file.read(4)
        return int.from_bytes(field, "little")
