"""The contents of a store, and the form in which requests travel and are kept.

A request or a reply is a list of byte strings, whose first names the action or the outcome. A frame
is the length of the rest, and then each string behind its own length; lengths are four bytes, most
significant first. Nothing in one is ever unpickled or evaluated.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence

from rushlight.distributed._errors import DistStoreError

MAX_FRAME_BYTES = 64 << 20
MAX_TABLE_BYTES = 1 << 30
_ENTRY_BYTES = 128  # What an entry costs besides its key and value.
_MAX_FIELDS = 1 << 20


def encode(fields: Sequence[bytes]) -> bytes:
    length = sum(len(field) + 4 for field in fields)
    if length > MAX_FRAME_BYTES or len(fields) > _MAX_FIELDS:
        raise ValueError(
            f"a store moves at most {MAX_FRAME_BYTES} bytes at once, but this takes {length}"
        )
    parts = [part for field in fields for part in (len(field).to_bytes(4), field)]
    return b"".join([length.to_bytes(4), *parts])


def decode(read: Callable[[int], bytes]) -> list[bytes]:
    """Reads one frame. Raises EOFError if it ends early, and ValueError if it is malformed."""
    head = read(4)
    length = int.from_bytes(head)
    if len(head) == 4 and not 4 <= length <= MAX_FRAME_BYTES:
        raise ValueError(f"a frame claims {length} bytes")
    body = bytearray()
    # In pieces, so that a length alone cannot take memory.
    while len(body) < length and (piece := read(min(length - len(body), 1 << 16))):
        body += piece
    if len(head) < 4 or len(body) < length:
        raise EOFError("the frame is cut short")
    fields: list[bytes] = []
    end = 0
    while end < length:
        start = end + 4
        end = start + int.from_bytes(body[end:start])
        if end > length or len(fields) == _MAX_FIELDS:
            raise ValueError("a field does not fit its frame")
        fields.append(bytes(body[start:end]))
    return fields


def answers(request: Sequence[bytes], reply: Sequence[bytes]) -> bool:
    """Whether `reply` has the form that a table gives to `request`."""
    if request[0] == b"add":
        return len(reply) == 1 and re.fullmatch(rb"-?\d{1,4300}", reply[0]) is not None
    if request[0] == b"get":
        return len(reply) in (0, len(request) - 1)
    return request[0] != b"compare_set" or len(reply) == 1


class Table:
    """Thread-safe. A request that raises changes nothing."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._bytes = 0
        self._changed = threading.Condition()
        self.writes = 0

    def apply(self, request: Sequence[bytes]) -> list[bytes]:
        with self._changed:
            return self._apply(request)

    def _apply(self, request: Sequence[bytes]) -> list[bytes]:
        values = self._values
        match request:
            case [b"set", key, value]:
                self._put(key, value)
                return []
            case [b"append", key, value]:
                self._put(key, values.get(key, b"") + value)
                return []
            case [b"add", key, amount]:
                self._put(key, b"%d" % (int(values.get(key, b"0")) + int(amount)))
                return [values[key]]
            case [b"compare_set", key, expected, value]:
                if values.get(key, b"") == expected:
                    self._put(key, value)
                return [values.get(key, expected)]
            case [b"delete", key]:
                if key not in values:
                    return []
                self._bytes -= _ENTRY_BYTES + len(key) + len(values.pop(key))
                self.writes += 1
                return [key]
            case [b"keys"]:
                return list(values)
            # These two reply with nothing unless all the keys appear in time.
            case [b"get" | b"wait" as action, seconds, *keys]:
                if not 0 <= float(seconds) <= threading.TIMEOUT_MAX:
                    raise ValueError("a timeout is out of range")
                if not self._changed.wait_for(lambda: values.keys() >= {*keys}, float(seconds)):
                    return []
                return [b"", *(values[key] for key in keys if action == b"get")]
        raise ValueError("the store knows no such request")

    def _put(self, key: bytes, value: bytes) -> None:
        replaced = len(self._values[key]) if key in self._values else -_ENTRY_BYTES - len(key)
        total = self._bytes + len(value) - replaced
        if total > MAX_TABLE_BYTES or len(key) + len(value) + 64 > MAX_FRAME_BYTES:
            raise DistStoreError(
                f"a store holds at most {MAX_TABLE_BYTES} bytes, and {MAX_FRAME_BYTES} in one entry"
            )
        self._values[key], self._bytes = value, total
        self.writes += 1
        self._changed.notify_all()
