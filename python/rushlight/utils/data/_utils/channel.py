"""Messages between a loader and a worker. Each arrives whole or not at all."""

from __future__ import annotations

import os
import pickle
import socket
from collections import deque
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from rushlight.multiprocessing._segments import new_segment

_PACKET_BYTES = 32 << 10
_OVERFLOW = b"+"  # In place of a longer message, which is in the last of the descriptors.
_MAX_DESCRIPTORS = 2

_channels: WeakSet[Channel] = WeakSet()


def _close_inherited() -> None:
    """Each end stays with one process, so that the other end sees it go."""
    for channel in list(_channels):
        channel.close()


os.register_at_fork(after_in_child=_close_inherited)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Channel:
    """Unless it is `blocking`, what cannot be sent yet waits in `backlog` for a `flush`."""

    def __init__(self, end: socket.socket, blocking: bool) -> None:
        end.setblocking(blocking)
        self._socket = end
        self.backlog: deque[tuple[bytes, list[int]]] = deque()
        _channels.add(self)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Any, descriptor: int | None = None) -> None:
        """Raises ConnectionError if the other end has gone."""
        packet = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        descriptors = [] if descriptor is None else [os.dup(descriptor)]
        if len(packet) > _PACKET_BYTES:
            with new_segment(0) as overflow, open(overflow, "wb", closefd=False) as file:
                file.write(packet)
                descriptors.append(os.dup(overflow))
            packet = _OVERFLOW
        self.backlog.append((packet, descriptors))
        self.flush()

    def flush(self) -> None:
        with suppress(BlockingIOError):
            while self.backlog:
                packet, descriptors = self.backlog[0]
                if descriptors:
                    socket.send_fds(self._socket, [packet], descriptors)
                else:
                    self._socket.send(packet, socket.MSG_NOSIGNAL)
                self._drop_first()

    def _drop_first(self) -> None:
        for descriptor in self.backlog.popleft()[1]:
            os.close(descriptor)

    def receive(self) -> tuple[Any, int | None]:
        """A message, and its descriptor for the caller to close. ConnectionError at the end."""
        packet, descriptors, flags, _ = socket.recv_fds(
            self._socket, _PACKET_BYTES, _MAX_DESCRIPTORS
        )
        if flags & socket.MSG_CTRUNC:
            for descriptor in descriptors:
                os.close(descriptor)
            raise RuntimeError("DataLoader: too many open files to take a message; see ulimit -n")
        if not packet:
            raise ConnectionResetError
        if packet == _OVERFLOW:
            with open(descriptors.pop(), "rb") as file:
                file.seek(0)
                packet = file.read()
        return pickle.loads(packet), descriptors[0] if descriptors else None

    def close(self) -> None:
        while self.backlog:
            self._drop_first()
        self._socket.close()
