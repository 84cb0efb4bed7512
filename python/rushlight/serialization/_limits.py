"""What keeps a small checkpoint from asking for much memory, time or stack."""

from __future__ import annotations

import codecs
import os
import pickle
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any, ClassVar, NoReturn

from rushlight import _C
from rushlight._tensor import _rebuild_from_type_v2

# Saving recurses in Python, so by default it stops at a few hundred levels.
MAX_DEPTH = 10_000
# Hashing a tuple visits a shared part each time that it occurs.
MAX_KEY_ITEMS = 1 << 20
# By zip method: the most that one stored byte can expand to.
_MAX_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_MAX_OTHER_EXPANSION = 1 << 23
_UNCHECKED_BYTES = 1 << 16


def _refuse(what: str) -> NoReturn:
    raise pickle.UnpicklingError(f"the checkpoint {what}")


def bytes_left(file: IO[bytes]) -> int:
    here = file.tell()
    file.seek(0, os.SEEK_END)
    end = file.tell()
    file.seek(here)
    return end - here


def check_claim(size: int, available: int, what: str) -> None:
    if not 0 <= size <= available:
        raise RuntimeError(
            f"the checkpoint is truncated or damaged: it claims {size} bytes for {what}, "
            f"but has room for {available}"
        )


def check_entries(entries: Sequence[zipfile.ZipInfo], file_bytes: int) -> None:
    check_claim(sum(entry.compress_size for entry in entries), file_bytes, "its records")
    for entry in entries:
        expansion = _MAX_EXPANSION.get(entry.compress_type, _MAX_OTHER_EXPANSION)
        check_claim(entry.file_size, entry.compress_size * expansion, entry.filename)


class _Reader:
    """A file that refuses a length before any memory is set aside for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._read, self.readline = file, file.read, file.readline

    def read(self, size: int) -> bytes:
        if size > _UNCHECKED_BYTES and size > (left := bytes_left(self._file)):
            _refuse(f"is truncated or damaged: it claims {size} bytes, but only {left} are left")
        return self._read(size)


class _Nesting:
    """Follows the containers of one pickle as they are filled."""

    def __init__(self) -> None:
        self._depths: dict[int, int] = {}
        self._tuple_sizes: dict[int, int] = {}
        self._kept: list[object] = []  # So that no id is used twice.

    def add(self, container: object, items: Sequence[object]) -> None:
        depths, key = self._depths, id(container)
        if key not in depths:
            self._kept.append(container)
        depth, size = depths.get(key, 1), 1 + len(items)
        for item in filter(depths.__contains__, map(id, items)):
            depth = max(depth, depths[item] + 1)
            size += self._tuple_sizes.get(item, 0)
        if depth > MAX_DEPTH:
            _refuse(f"nests containers more than {MAX_DEPTH} deep")
        depths[key] = depth
        if type(container) is tuple:
            self._tuple_sizes[key] = min(size, MAX_KEY_ITEMS + 1)

    def check_keys(self, keys: Iterable[object]) -> None:
        for key in keys:
            if self._tuple_sizes.get(id(key), 0) > MAX_KEY_ITEMS:
                _refuse(f"has a key or a member of a set with more than {MAX_KEY_ITEMS} items")

    def check_call(self, function: object, arguments: Any) -> None:
        """Refuses the uses of allowed names that make more than the file holds."""
        if function is _rebuild_from_type_v2:
            function, _, arguments, _ = arguments
            if function is _rebuild_from_type_v2 or not isinstance(arguments, tuple):
                _refuse("is damaged: it rebuilds a tensor in a way that saving never does")
        if not arguments:
            return
        first = arguments[0]
        if function is bytes or function is bytearray:
            if not isinstance(first, (bytes, bytearray, str)):
                _refuse("asks for bytes by their number, and does not hold them")
            self.check_call(codecs.encode, arguments if isinstance(first, str) else ())
        elif function is codecs.encode:
            if not isinstance(first, str) or arguments[1:] not in (("latin1",), ("latin-1",)):
                _refuse("encodes text with a codec other than latin1")
        elif function is _C.Tensor or function is _C.UntypedStorage:
            _refuse("asks for a tensor or a storage by its size, and does not hold its data")
        elif any(function is kind for kind in (set, Counter, OrderedDict, _C.Size)):
            if not isinstance(first, (list, tuple, dict, set, frozenset)):
                _refuse(f"is damaged: it fills a container from a {type(first).__name__}")
            pairs = (item[:1] for item in first if isinstance(item, list))
            self.check_keys(chain(first, chain.from_iterable(pairs)))


class Limited(pickle._Unpickler):
    """An unpickler that keeps to these limits."""

    stack: list[Any]
    read: Any

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(_Reader(file), **options)
        self._nesting = _Nesting()

    def _instantiate(self, kind: Any, arguments: list[Any]) -> None:
        self._nesting.check_call(kind, tuple(arguments))
        super()._instantiate(kind, arguments)  # type: ignore[misc]

    def load_bytearray8(self) -> None:
        size = int.from_bytes(self.read(8), "little")
        if len(content := self.read(size)) != size:
            raise EOFError("a bytearray is cut short")
        self.stack.append(bytearray(content))

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BYTEARRAY8[0]: load_bytearray8,
    }


def _follow_filling(code: bytes, count: int | None, key_step: int | None = None) -> None:
    """`code` puts the top `count` items, or all since the mark, in a container, and hashes every
    `key_step`th."""
    plain = Limited.dispatch[code[0]]

    def load(self: Limited) -> None:
        items = self.stack if count is None else self.stack[-count:]
        if key_step:
            self._nesting.check_keys(items[::key_step])
        plain(self)
        self._nesting.add(self.stack[-1], items)

    Limited.dispatch[code[0]] = load


def _follow_call(code: bytes, count: int) -> None:
    """`code` takes `count` items, of which the first two are a callable and its arguments."""
    plain = Limited.dispatch[code[0]]

    def load(self: Limited) -> None:
        function, arguments, *keywords = self.stack[-count:]
        self._nesting.check_call(function, arguments + tuple(dict(*keywords).values()))
        plain(self)

    Limited.dispatch[code[0]] = load


for _code in (pickle.TUPLE, pickle.LIST, pickle.APPENDS):
    _follow_filling(_code, None)
for _code in (pickle.DICT, pickle.SETITEMS):
    _follow_filling(_code, None, key_step=2)
for _code in (pickle.FROZENSET, pickle.ADDITEMS):
    _follow_filling(_code, None, key_step=1)
for _code in (pickle.TUPLE1, pickle.APPEND):
    _follow_filling(_code, 1)
_follow_filling(pickle.TUPLE2, 2)
_follow_filling(pickle.TUPLE3, 3)
_follow_filling(pickle.SETITEM, 2, key_step=2)
_follow_call(pickle.REDUCE, 2)
_follow_call(pickle.NEWOBJ, 2)
_follow_call(pickle.NEWOBJ_EX, 3)
