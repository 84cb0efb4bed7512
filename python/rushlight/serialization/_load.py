"""Reading a checkpoint, in the zip format or in the one that PyTorch wrote before 1.6."""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NoReturn

from rushlight import _C
from rushlight._C import UntypedStorage
from rushlight._unsupported import refuse
from rushlight.serialization import _allowed, _numpy
from rushlight.serialization._archive import ZIP_SIGNATURE, Archive, fill
from rushlight.serialization._format import LEGACY_MAGIC, bytes_of
from rushlight.serialization._limits import bytes_left, check_claim
from rushlight.serialization._unpickle import Unpickling
from rushlight.storage import TypedStorage
from rushlight.types import FileLike

_HEAD_BYTES = 512
_FOREIGN = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with git lfs pull",
    rb"\s*<": "a web page, as a failed download leaves",
    rb'.{4}\0{4}\{["}]': "in the safetensors format; use safetensors.torch.load_file",
    rb"\x93NUMPY": "a NumPy array; use numpy.load",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x89HDF": "in the HDF5 format",
    rb"GGUF": "in the GGUF format",
    rb".{257}ustar": "a tar archive",
    rb"\x80[\2-\5]": "a plain pickle, or is cut short; for a pickle use pickle.load",
}

# Gives the bytes of a storage, from its key, its dtype, its size in bytes and its saved device.
Fetch = Callable[[str, _C.dtype, int, str], UntypedStorage]


def _resolver(fetch: Fetch) -> Callable[[Any], Any]:
    """Resolves a pickle's references, getting each storage once."""
    storages: dict[str, UntypedStorage] = {}

    def resolve(reference: Any) -> Any:
        if not isinstance(reference, tuple):
            raise RuntimeError("the checkpoint is damaged: a storage is not named by a tuple")
        if reference[0] == "module":  # The legacy format has the source of a class beside it.
            return reference[1]
        _, kind, key, location, count, *view = reference
        if type(key) not in (str, bytes, int) or not isinstance(count, int):
            raise RuntimeError("the checkpoint is damaged: a storage has no key or no size")
        if any(view):
            refuse("a checkpoint with views of storages, from before PyTorch 0.4,")
        dtype = _C.dtypes["uint8"] if kind is UntypedStorage else kind.dtype
        if not isinstance(dtype, _C.dtype):
            raise RuntimeError("the checkpoint is damaged: a storage has no dtype")
        if key not in storages:
            storages[key] = fetch(key, dtype, count * dtype.itemsize, location)
        return TypedStorage(wrap_storage=storages[key], dtype=dtype)

    return resolve


def default_restore_location(storage: Any, location: Any) -> Any:
    device = _C.device(location)
    is_accelerator = device.type in ("cuda", *_C.plugin_device_types())
    if is_accelerator and (device.index or 0) >= _C.device_count(device):
        raise RuntimeError(
            f"the checkpoint needs {device}, which is absent; use map_location='cpu'"
        )
    return storage.to(device=device)


def _placed(storage: UntypedStorage, location: str, map_location: Any) -> UntypedStorage:
    if callable(map_location):
        if (chosen := map_location(storage, location)) is not None:
            return chosen.untyped()
    elif isinstance(map_location, dict):
        location = map_location.get(location, location)
    elif map_location is not None:
        location = map_location
    return default_restore_location(storage, location)


def _load_zip(archive: Archive, map_location: Any, unpickling: Unpickling) -> Any:
    def fetch(key: str, dtype: _C.dtype, size: int, location: str) -> UntypedStorage:
        stored = archive.size(name := f"data/{key}")
        if stored is None or not size <= stored < size + dtype.itemsize:
            raise RuntimeError(f"the checkpoint is damaged: it lacks the {size} bytes of {name}")
        if str(map_location) == "meta":
            return UntypedStorage(size, device="meta")
        return _placed(archive.storage(name), location, map_location)

    return unpickling.load(io.BytesIO(archive.read("data.pkl")), _resolver(fetch))


def _load_legacy(file: IO[bytes], map_location: Any, unpickling: Unpickling) -> Any:
    declared: dict[str, tuple[_C.dtype, UntypedStorage]] = {}
    unclaimed = bytes_left(file)

    def fetch(key: str, dtype: _C.dtype, size: int, location: str) -> UntypedStorage:
        nonlocal unclaimed
        check_claim(size, unclaimed, f"storage {key}")
        unclaimed -= size
        storage = _placed(UntypedStorage(size, device="cpu"), location, map_location)
        declared[key] = dtype, storage
        return storage

    *_, result, keys = (unpickling.load(file, _resolver(fetch)) for _ in range(5))
    if not isinstance(keys, list) or set(map(str, keys)) != set(declared):
        raise RuntimeError("the checkpoint is damaged: it lacks the data of a tensor")
    for key in keys:
        dtype, storage = declared[str(key)]
        fill(count := memoryview(bytearray(8)), file)
        if int.from_bytes(count, "little") * dtype.itemsize != storage.nbytes():
            raise RuntimeError(f"the checkpoint is damaged: storage {key} has the wrong size")
        is_on_host = storage.device.type == "cpu"
        staging = storage if is_on_host else UntypedStorage(storage.nbytes(), device="cpu")
        fill(bytes_of(staging), file)
        if not is_on_host:
            storage.copy_(staging)
    return result


def _refuse_foreign(head: bytes) -> NoReturn:
    if not head:
        raise EOFError("the checkpoint is empty")
    if ZIP_SIGNATURE.startswith(head):
        raise RuntimeError(f"the checkpoint is truncated: it has only {len(head)} bytes")
    causes = (cause for pattern, cause in _FOREIGN.items() if re.match(pattern, head, re.DOTALL))
    cause = next(causes, f"of an unknown format, and starts with {head[:16]!r}")
    kind = RuntimeError if head.startswith(pickle.PROTO) else pickle.UnpicklingError
    raise kind(f"this file is not a checkpoint: it is {cause}")


def _is_zip(file: IO[bytes]) -> bool:
    """False for the legacy format. Raises for anything else."""
    if not hasattr(file, "seek"):
        raise AttributeError(
            f"torch.load takes a path or a file that can seek, but got {type(file).__name__}"
        )
    start = file.tell()
    head = file.read(_HEAD_BYTES)
    file.seek(start)
    if not head.startswith(ZIP_SIGNATURE) and LEGACY_MAGIC.to_bytes(10, "little") not in head[:32]:
        _refuse_foreign(head)
    return head.startswith(ZIP_SIGNATURE)


@contextmanager
def _opened(f: FileLike) -> Iterator[IO[bytes]]:
    if isinstance(f, (str, os.PathLike)):
        with open(f, "rb") as file:
            yield file
    else:
        yield f


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")


def _trusted_module(pickle_module: Any, weights_only: bool | None) -> Any:
    """The module to unpickle with, or None if loading is restricted."""
    if _is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        weights_only = True
    elif weights_only is None:
        weights_only = pickle_module is None and not _is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if weights_only and pickle_module not in (None, pickle):
        raise RuntimeError("weights_only=True cannot be used with another pickle module")
    return None if weights_only else pickle_module or pickle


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

    Unless `weights_only` is False, the file may hold only tensors, NumPy arrays, plain data, and
    what `add_safe_globals` has allowed. `map_location` is a device, a dict from saved devices to
    new ones, or a function of a storage and its saved device. `mmap` maps the file instead of
    reading it.
    """
    unpickling = Unpickling(_trusted_module(pickle_module, weights_only), pickle_load_args)
    if mmap and not isinstance(f, (str, os.PathLike)):
        raise ValueError("mmap=True needs a path, not an open file")
    with _opened(f) as file:
        if _is_zip(file):
            size = os.fstat(file.fileno()).st_size if mmap else 0
            mapped = UntypedStorage.from_file(file.name, False, size) if mmap else None
            return _load_zip(Archive(file, mapped), map_location, unpickling)
        if mmap:
            raise RuntimeError("mmap=True needs a checkpoint in the zip format")
        return _load_legacy(file, map_location, unpickling)


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """The names that would make a restricted `load` fail. Runs nothing that the file holds."""
    with _opened(f) as file:
        if not _is_zip(file):
            raise ValueError("get_unsafe_globals_in_checkpoint needs the zip format")
        pickled = Archive(file).read("data.pkl")
    paths = set()
    for instruction, operand, _ in pickletools.genops(pickled):
        if instruction.name == "STACK_GLOBAL":
            refuse("get_unsafe_globals_in_checkpoint for pickle protocol 4 and later")
        if instruction.name in ("GLOBAL", "INST"):
            paths.add(_allowed.path_of(*str(operand).split(" ", 1)))
    paths -= _numpy.STAND_INS.keys()
    return sorted(
        path for path in paths if not (_allowed.is_built_in(path) or _allowed.added(path))
    )
