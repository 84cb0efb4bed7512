"""Reading a checkpoint, in the zip format or in the one that PyTorch wrote before 1.6."""

from __future__ import annotations

import os
import pickle
import struct
import zipfile
from collections.abc import Callable
from typing import IO, Any

from rushlight import _C
from rushlight._C import UntypedStorage
from rushlight._unsupported import refuse
from rushlight.serialization import _allowed
from rushlight.serialization._format import LOCAL_HEADER_BYTES, bytes_of, renamed
from rushlight.storage import TypedStorage
from rushlight.types import FileLike

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_CHUNK_BYTES = 1 << 20

# Gives the bytes of a storage, from its key, its dtype, its size in bytes and its saved device.
Fetch = Callable[[str, _C.dtype, int, str], UntypedStorage]


class _Unpickler(pickle._Unpickler):
    """Takes our names for PyTorch's, and gets each storage once from `fetch`."""

    stack: list[Any]

    def __init__(self, file: IO[bytes], fetch: Fetch, restricted: bool, **options: Any) -> None:
        options.setdefault("encoding", "utf-8")
        super().__init__(file, **options)
        self.fetch, self.restricted = fetch, restricted
        self.storages: dict[str, UntypedStorage] = {}

    def find_class(self, module: str, name: str) -> Any:
        module = "builtins" if module == "__builtin__" and self.restricted else module
        if self.restricted and not _allowed.is_built_in(path := f"{module}.{name}"):
            if (found := _allowed.added(path)) is not None:
                return found
            raise pickle.UnpicklingError(
                f"the checkpoint names {path}, which could run code. If you trust it, pass it to "
                "torch.serialization.add_safe_globals, or load with weights_only=False."
            )
        return super().find_class(renamed(module, "torch", "rushlight"), name)

    def persistent_load(self, pid: Any) -> TypedStorage:
        tag, kind, key, location, count, *view = pid
        if tag != "storage" or any(view):
            refuse("a checkpoint from before PyTorch 0.4, or with the source of its classes,")
        dtype = _C.dtypes["uint8"] if kind is UntypedStorage else kind.dtype
        if key not in self.storages:
            self.storages[key] = self.fetch(key, dtype, count * dtype.itemsize, location)
        return TypedStorage(wrap_storage=self.storages[key], dtype=dtype)

    def load_build(self) -> None:
        if self.restricted and (isinstance(self.stack[-2], type) or self._is_function(-2)):
            raise pickle.UnpicklingError("the checkpoint tries to alter a class or a function")
        super().load_build()  # type: ignore[misc]

    def _is_function(self, position: int) -> bool:
        return hasattr(self.stack[position], "__code__")

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: load_build}  # type: ignore[dict-item]


def _placed(storage: UntypedStorage, location: str, map_location: Any) -> UntypedStorage:
    if callable(map_location):
        if (chosen := map_location(storage, location)) is not None:
            return chosen.untyped()
    elif isinstance(map_location, dict):
        location = map_location.get(location, location)
    elif map_location is not None:
        location = map_location
    device = _C.device(location)
    if device.type == "cuda" and (device.index or 0) >= _C.device_count():
        raise RuntimeError(
            f"the checkpoint needs {device}, which is absent; use map_location='cpu'"
        )
    return storage.to(device=device)


def _fill(storage: UntypedStorage, file: IO[bytes]) -> None:
    memory = bytes_of(storage)
    while memory:
        if not (chunk := file.read(min(len(memory), _CHUNK_BYTES))):
            raise RuntimeError("the checkpoint is truncated: it ends within a tensor")
        memory[: len(chunk)] = chunk
        memory = memory[len(chunk) :]


def _load_zip(
    file: IO[bytes], mapped: UntypedStorage | None, map_location: Any, **options: Any
) -> Any:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        refuse("loading a TorchScript archive")
    if "data.pkl" not in entries:
        raise RuntimeError("this zip file is not a checkpoint: it has no data.pkl")
    if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
        refuse("a checkpoint from a big-endian machine")

    def fetch(key: str, dtype: _C.dtype, size: int, location: str) -> UntypedStorage:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != size:
            raise RuntimeError(
                f"the checkpoint is damaged: it lacks the {size} bytes of data/{key}"
            )
        if str(map_location) == "meta":
            return UntypedStorage(size, device="meta")
        if mapped is not None and entry.compress_type == zipfile.ZIP_STORED:
            start = entry.header_offset + LOCAL_HEADER_BYTES
            start += sum(struct.unpack("<HH", bytes_of(mapped)[start - 4 : start]))
            storage = mapped[start : start + size]
        else:
            storage = UntypedStorage(size, device="cpu")
            with archive.open(entry) as content:
                _fill(storage, content)
        return _placed(storage, location, map_location)

    with archive.open(entries["data.pkl"]) as pickled:
        return _Unpickler(pickled, fetch, **options).load()


def _load_legacy(file: IO[bytes], map_location: Any, **options: Any) -> Any:
    """Five pickles, of which the fourth is the object, and then the storages."""
    declared: dict[str, tuple[_C.dtype, UntypedStorage]] = {}

    def fetch(key: str, dtype: _C.dtype, size: int, location: str) -> UntypedStorage:
        storage = _placed(UntypedStorage(size, device="cpu"), location, map_location)
        declared[key] = dtype, storage
        return storage

    def next_pickle() -> Any:
        return _Unpickler(file, fetch, **options).load()

    start = file.tell()
    if _LEGACY_MAGIC.to_bytes(10, "little") not in file.read(32):
        raise pickle.UnpicklingError("this file is not a checkpoint")
    file.seek(start)
    *_, result, keys = (next_pickle() for _ in range(5))
    if set(keys) != set(declared):
        raise RuntimeError("the checkpoint is damaged: it lacks the data of a tensor")
    for key in keys:
        dtype, storage = declared[key]
        if int.from_bytes(file.read(8), "little") * dtype.itemsize != storage.nbytes():
            raise RuntimeError(f"the checkpoint is damaged: storage {key} has the wrong size")
        is_on_host = storage.device.type == "cpu"
        staging = storage if is_on_host else UntypedStorage(storage.nbytes(), device="cpu")
        _fill(staging, file)
        if not is_on_host:
            storage.copy_(staging)
    return result


def _load_file(file: IO[bytes], mapped: UntypedStorage | None, place: Any, **options: Any) -> Any:
    start = file.tell()
    is_zip = file.read(4) == b"PK\x03\x04"
    file.seek(start)
    if mapped is not None and not is_zip:
        raise RuntimeError("mmap=True needs a checkpoint in the zip format")
    try:
        if is_zip:
            return _load_zip(file, mapped, place, **options)
        return _load_legacy(file, place, **options)
    except (zipfile.BadZipFile, struct.error) as error:
        raise RuntimeError(f"the checkpoint is truncated or damaged: {error}") from error
    except KeyError as error:  # How `pickle` reports a byte that is not an instruction.
        raise pickle.UnpicklingError(f"the checkpoint is damaged: {error!r}") from error


def load(
    f: FileLike,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save` wrote, from a path or a binary file.

    Unless `weights_only` is False, the file may hold only tensors, plain data, and what
    `add_safe_globals` has allowed. `map_location` is a device, a dict from saved devices to new
    ones, or a function of a storage and its saved device. `mmap` maps the file instead of reading.
    """
    if pickle_module not in (None, pickle):
        refuse("torch.load with another pickle module")
    restricted = weights_only is None or bool(weights_only)
    if not isinstance(f, (str, os.PathLike)):
        if mmap:
            raise ValueError("mmap=True needs a path, not an open file")
        return _load_file(f, None, map_location, restricted=restricted, **pickle_load_args)
    with open(f, "rb") as file:
        mapped = UntypedStorage.from_file(os.fspath(f), False, os.path.getsize(f)) if mmap else None
        return _load_file(file, mapped, map_location, restricted=restricted, **pickle_load_args)
