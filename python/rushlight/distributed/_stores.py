"""Key-value stores, through which the ranks of a job find one another."""

from __future__ import annotations

import fcntl
import operator
import os
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta

from rushlight.distributed._errors import DistStoreError
from rushlight.distributed._table import Table, decode, encode

DEFAULT_TIMEOUT = timedelta(minutes=5)
_LONGEST_SECONDS = 1e9
# Users' keys start with this, which keeps them apart from a store's own.
_PUBLIC = b"/"


def seconds_of(timeout: timedelta) -> float:
    """Zero stands for no limit."""
    if not isinstance(timeout, timedelta):
        raise TypeError(f"a timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout < timedelta(0):
        raise ValueError(f"a timeout must not be negative, but is {timeout}")
    return min(timeout.total_seconds(), _LONGEST_SECONDS) or _LONGEST_SECONDS


def _bytes_of(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"a store's keys and values are str or bytes, not {type(text).__name__}")
    return text.encode() if isinstance(text, str) else bytes(text)


def _key(key: str) -> bytes:
    return _PUBLIC + _bytes_of(key)


class Store:
    """Every method is atomic, except that those for several keys take them one by one."""

    _timeout = DEFAULT_TIMEOUT

    def _request(self, *request: bytes, seconds: float = 0) -> list[bytes]:
        """Applies it to the table. The reply may take `seconds` to come."""
        raise NotImplementedError(f"{type(self).__name__} does not implement this method of Store")

    def _await(
        self, action: bytes, keys: Sequence[bytes], timeout: timedelta | None = None
    ) -> list[bytes]:
        seconds = seconds_of(self.timeout if timeout is None else timeout)
        reply = self._request(action, b"%f" % seconds, *keys, seconds=seconds)
        if not reply:
            absent = [key for key in keys if not self._request(b"wait", b"0", key)]
            names = ", ".join(key[1:].decode(errors="replace") for key in absent[:8])
            raise DistStoreError(f"timed out after {seconds:g} s, waiting for the keys: {names}")
        return reply[1:]

    @property
    def timeout(self) -> timedelta:
        return self._timeout

    def set_timeout(self, timeout: timedelta) -> None:
        seconds_of(timeout)
        self._timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        self._request(b"set", _key(key), _bytes_of(value))

    def get(self, key: str) -> bytes:
        """Waits for the key."""
        return self._await(b"get", [_key(key)])[0]

    def add(self, key: str, amount: int) -> int:
        return int(self._request(b"add", _key(key), b"%d" % operator.index(amount))[0])

    def append(self, key: str, value: str | bytes) -> None:
        self._request(b"append", _key(key), _bytes_of(value))

    def compare_set(
        self, key: str, expected_value: str | bytes, desired_value: str | bytes
    ) -> bytes:
        """Returns what the key then holds or, if it is absent, `expected_value`."""
        values = _bytes_of(expected_value), _bytes_of(desired_value)
        return self._request(b"compare_set", _key(key), *values)[0]

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self._request(b"wait", b"0", *map(_key, _listed(keys))))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._await(b"wait", [*map(_key, _listed(keys))], timeout)

    def delete_key(self, key: str) -> bool:
        return bool(self._request(b"delete", _key(key)))

    def list_keys(self) -> list[str]:
        keys = self._request(b"keys")
        return [key[1:].decode(errors="replace") for key in keys if key.startswith(_PUBLIC)]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in _listed(keys)]

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        if len(_listed(keys)) != len(values):
            raise RuntimeError(f"multi_set got {len(keys)} keys and {len(values)} values")
        for key, value in zip(keys, [*map(_bytes_of, values)]):
            self.set(key, value)

    def has_extended_api(self) -> bool:
        return True


def _listed(keys: Sequence[str]) -> Sequence[str]:
    if isinstance(keys, str | bytes):
        raise TypeError("expected a list of keys, but got one key")
    return keys


class HashStore(Store):
    """For the threads of one process."""

    def __init__(self) -> None:
        self._table = Table()

    def _request(self, *request: bytes, seconds: float = 0) -> list[bytes]:
        return self._table.apply(request)


class _Log:
    """A file of the requests that changed a table, behind a mark that tells files apart."""

    _MAGIC = b"rushlight store 1\n"
    _HEAD_BYTES = len(_MAGIC) + 8

    def __init__(self, path: str) -> None:
        self.path, self._lock = path, threading.RLock()
        self._head, self._end, self._table = b"", 0, Table()

    def apply(self, request: Sequence[bytes], remove_if_unused: int = 0) -> list[bytes]:
        while True:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
            with open(descriptor, "r+b") as file, self._lock:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(descriptor).st_nlink == 0:
                    continue
                head = file.read(self._HEAD_BYTES)
                if not head:
                    file.write(head := self._MAGIC + os.urandom(8))
                if not head.startswith(self._MAGIC):
                    raise DistStoreError(f"{self.path} exists, and is not a rushlight FileStore")
                if head != self._head:
                    self._head, self._end, self._table = head, len(head), Table()
                file.seek(self._end)
                try:
                    while True:
                        if (logged := decode(file.read))[0] in (b"get", b"wait"):
                            raise ValueError("it holds a request that would wait")
                        self._table.apply(logged)
                        self._end = file.tell()
                except EOFError:
                    file.seek(self._end)  # A writer that was killed may have left half a frame.
                except ValueError as error:
                    raise DistStoreError(f"the store {self.path} is damaged: {error}") from error

                frame, writes = encode(request), self._table.writes
                head, self._head = self._head, b""  # If this is cut short, the file is read anew.
                reply = self._table.apply(request)
                if self._table.writes != writes:
                    file.truncate()
                    file.write(frame)
                    file.flush()
                    self._end += len(frame)
                self._head = head
                if remove_if_unused and int(reply[0]) >= remove_if_unused:
                    if self._table.apply([b"get", b"0", b"#opened"])[1:] == reply:
                        os.unlink(self.path)
                return reply

    def close(self, world_size: int, process: int) -> None:
        if os.getpid() == process and os.path.exists(self.path):
            self.apply([b"add", b"#closed", b"1"], remove_if_unused=world_size)


class FileStore(Store):
    """For processes that share a file system. The last of `world_size` users removes the file."""

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = os.fspath(file_name)
        self._log = _Log(os.path.abspath(self.path))
        if world_size > 0:
            self._request(b"add", b"#opened", b"1")
            weakref.finalize(self, self._log.close, world_size, os.getpid())

    def _request(self, *request: bytes, seconds: float = 0) -> list[bytes]:
        deadline = time.monotonic() + seconds
        if seconds:
            request = (request[0], b"0", *request[2:])
        try:
            while not (reply := self._log.apply(request)) and time.monotonic() < deadline:
                time.sleep(0.01)
        except OSError as error:
            raise DistStoreError(f"cannot use {self.path} as a store: {error}") from error
        return reply


class PrefixStore(Store):
    """Another store's keys that start with `prefix` and a slash."""

    def __init__(self, prefix: str, store: Store) -> None:
        if not isinstance(prefix, str) or not isinstance(store, Store):
            raise TypeError("PrefixStore takes a string and a Store")
        self._prefix, self.underlying_store = prefix + "/", store

    def _all(self, keys: Sequence[str]) -> list[str]:
        return [self._prefix + key for key in _listed(keys)]

    @property
    def timeout(self) -> timedelta:
        return self.underlying_store.timeout

    def set_timeout(self, timeout: timedelta) -> None:
        self.underlying_store.set_timeout(timeout)

    def set(self, key: str, value: str | bytes) -> None:
        self.underlying_store.set(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        return self.underlying_store.get(self._prefix + key)

    def add(self, key: str, amount: int) -> int:
        return self.underlying_store.add(self._prefix + key, amount)

    def append(self, key: str, value: str | bytes) -> None:
        self.underlying_store.append(self._prefix + key, value)

    def compare_set(
        self, key: str, expected_value: str | bytes, desired_value: str | bytes
    ) -> bytes:
        return self.underlying_store.compare_set(self._prefix + key, expected_value, desired_value)

    def check(self, keys: Sequence[str]) -> bool:
        return self.underlying_store.check(self._all(keys))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self.underlying_store.wait(self._all(keys), self.timeout if timeout is None else timeout)

    def delete_key(self, key: str) -> bool:
        return self.underlying_store.delete_key(self._prefix + key)

    def list_keys(self) -> list[str]:
        keys = self.underlying_store.list_keys()
        return [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]
