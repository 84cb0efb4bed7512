"""Writing a checkpoint."""

from __future__ import annotations

import errno
import io
import os
import pickle
import shutil
import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FunctionType
from typing import IO, Any

from rushlight import _C
from rushlight._C import UntypedStorage
from rushlight._tensor import TensorClass
from rushlight._unsupported import refuse
from rushlight.serialization._format import (
    LEGACY_MAGIC,
    LEGACY_VERSION,
    LOCAL_HEADER_BYTES,
    _get_layout,
    bytes_of,
    renamed,
)
from rushlight.storage import STORAGE_CLASSES, TypedStorage
from rushlight.types import FileLike

DEFAULT_PROTOCOL = 2

_ALIGNMENT = 64  # Of each entry's data, so that a mapped file gives aligned tensors.
_ZIP64_FIELD_BYTES = 20
_CONSTANT_TYPES = (_C.dtype, _C.memory_format, TensorClass)
_EXTENSION_TYPES = (_C.Tensor, _C.Size, _C.device, UntypedStorage)

Storages = dict[str, TypedStorage | UntypedStorage]


def _home_of_op(obj: Any) -> str | None:
    """The module in which PyTorch has `obj`, if that is a public op."""
    if type(obj) is not _C.OpFunction:
        return None
    if _C.functions.get(obj.__name__) is obj:
        return "torch"
    from rushlight.nn import functional

    return "torch.nn.functional" if vars(functional).get(obj.__name__) is obj else None


class _Pickler(pickle._Pickler):
    """Writes PyTorch's names for ours, and sets the storages aside."""

    write: Any
    memoize: Any

    def __init__(self, file: IO[bytes], protocol: int, is_legacy: bool) -> None:
        super().__init__(file, protocol)
        self.storages: dict[object, tuple[str, TypedStorage | UntypedStorage]] = {}
        self.no_view = (None,) if is_legacy else ()

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        if not isinstance(obj, (TypedStorage, UntypedStorage)):
            return None
        memory = obj.untyped()
        if memory.device.type == "meta":
            raise RuntimeError("a storage on the meta device has no bytes to save")
        # PyTorch would load one storage of two dtypes as if both were the first.
        identity = memory._cdata, getattr(obj, "dtype", None)
        key, _ = self.storages.setdefault(identity, (str(len(self.storages)), obj))
        kind = STORAGE_CLASSES[obj.dtype] if isinstance(obj, TypedStorage) else UntypedStorage
        return "storage", kind, key, str(memory.device), obj.size(), *self.no_view

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, _CONSTANT_TYPES):
            return str(obj)  # Sends it to `save_global`.
        if _home_of_op(obj):
            return obj.__name__
        if isinstance(obj, _C.layout):
            return _get_layout, (str(obj),)
        if isinstance(obj, _C.Size):
            return _C.Size, (tuple(obj),)
        if isinstance(obj, _C.device):
            return _C.device, (str(obj),)
        return NotImplemented

    def save_global(self, obj: Any, name: str | None = None) -> None:
        if isinstance(obj, _CONSTANT_TYPES):
            module, name = str(obj).split(".")
        elif home := _home_of_op(obj):
            module, name = home, obj.__name__
        elif obj in _EXTENSION_TYPES:
            module, name = obj.__module__, obj.__name__
        elif (getattr(obj, "__module__", None) or "").partition(".")[0] == "rushlight":
            module, name = renamed(obj.__module__, "rushlight", "torch"), name or obj.__name__
        else:
            return super().save_global(obj, name)  # type: ignore[misc]
        self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        self.memoize(obj)

    dispatch = {**pickle._Pickler.dispatch, FunctionType: save_global}  # type: ignore[dict-item]


def _move(draft: str, path: str) -> None:
    if not os.path.exists(path):
        os.replace(draft, path)
    elif os.path.getsize(path) == 0:  # Probably a temporary file, which its maker still has open.
        shutil.copyfile(draft, path)
    else:
        try:
            os.replace(draft, path)
        except OSError as error:
            if error.errno != errno.EBUSY:  # The file is a mount of its own.
                raise
            shutil.copyfile(draft, path)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if all of it is written."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device.
        with open(path, "wb") as file:
            yield file
        return
    path = os.path.realpath(path)
    if not os.path.isdir(os.path.dirname(path)):
        raise RuntimeError(f"cannot save to {path}: its folder does not exist")
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            yield file
        _move(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def _add(archive: zipfile.ZipFile, name: str, content: bytes | memoryview) -> None:
    entry = zipfile.ZipInfo(f"archive/{name}")
    start = archive.start_dir + LOCAL_HEADER_BYTES + len(entry.filename) + _ZIP64_FIELD_BYTES + 4
    padding = -start % _ALIGNMENT
    entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=True) as file:
        file.write(content)


def _contents(storage: TypedStorage | UntypedStorage) -> memoryview:
    return bytes_of(storage.untyped().cpu())[: storage.size() * storage.element_size()]


def _write_zip(file: IO[bytes], pickled: bytes, storages: Storages) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _add(archive, "data.pkl", pickled)
        _add(archive, "byteorder", b"little")
        for key, storage in storages.items():
            _add(archive, f"data/{key}", _contents(storage))
        _add(archive, "version", b"3\n")


def _write_legacy(file: IO[bytes], pickled: bytes, storages: Storages) -> None:
    sizes = {"short": 2, "int": 4, "long": 4}
    machine = {"protocol_version": LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    for value in (LEGACY_MAGIC, LEGACY_VERSION, machine):
        pickle.dump(value, file, DEFAULT_PROTOCOL)
    file.write(pickled)
    pickle.dump(list(storages), file, DEFAULT_PROTOCOL)
    for storage in storages.values():
        file.write(storage.size().to_bytes(8, "little"))
        file.write(_contents(storage))
    file.flush()


def save(
    obj: object,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path or a binary file. A failure leaves an earlier file as it was."""
    if pickle_module is not pickle:
        refuse("torch.save with another pickle module")
    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "write"):
        raise AttributeError(f"torch.save writes to a path or a file, but got {type(f).__name__}")
    pickled = io.BytesIO()
    pickler = _Pickler(pickled, pickle_protocol, is_legacy=not _use_new_zipfile_serialization)
    pickler.dump(obj)
    write = _write_zip if _use_new_zipfile_serialization else _write_legacy
    with (
        _replacing(os.fsdecode(f)) if isinstance(f, (str, os.PathLike)) else nullcontext(f) as file
    ):
        write(file, pickled.getvalue(), dict(pickler.storages.values()))
