"""A store that one process serves over TCP."""

from __future__ import annotations

import ipaddress
import os
import socket
import threading
import time
import weakref
from contextlib import suppress
from datetime import timedelta

from rushlight.distributed._errors import DistNetworkError, DistStoreError
from rushlight.distributed._stores import DEFAULT_TIMEOUT, Store, seconds_of
from rushlight.distributed._table import MAX_FRAME_BYTES, Table, answers, decode, encode

_GREETING = b"rushlight store 1\n"
_GREETING_SECONDS = 10
_MAX_CLIENTS = 16384
# How much longer than a request's own limit its reply may take.
_SLACK_SECONDS = 5


def is_loopback(host: str) -> bool:
    """Whether `host` says so itself. A machine's own name may resolve to loopback on it alone."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    if is_loopback(host):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True
        )
    return socket.create_server(("", port), backlog=1024)


class _Server:
    """Has a thread for each client, and drops one that breaks the protocol."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._table, self._process = listener, Table(), os.getpid()
        self._clients: set[socket.socket] = set()
        self.port: int = listener.getsockname()[1]
        threading.Thread(target=self._accept, name="TCPStore", daemon=True).start()

    def close(self) -> None:
        if os.getpid() == self._process:
            for each in [self._listener, *self._clients.copy()]:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                client = self._listener.accept()[0]
            except OSError:
                time.sleep(0.05)  # Closed, or out of descriptors for now.
                continue
            try:
                if len(self._clients) >= _MAX_CLIENTS:
                    raise RuntimeError("too many clients")
                self._clients.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()
            except RuntimeError:
                self._clients.discard(client)
                client.close()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, EOFError, ValueError), client, client.makefile("rb") as incoming:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.settimeout(_GREETING_SECONDS)
            if incoming.read(len(_GREETING)) == _GREETING:
                client.sendall(_GREETING)
                client.settimeout(None)
                while True:
                    client.sendall(self._answer(decode(incoming.read)))
        self._clients.discard(client)

    def _answer(self, request: list[bytes]) -> bytes:
        try:
            reply = self._table.apply(request)
            if sum(map(len, reply)) > MAX_FRAME_BYTES:
                raise DistStoreError(f"the reply has more than {MAX_FRAME_BYTES} bytes")
            return encode([b"ok", *reply])
        except (ValueError, DistStoreError) as error:
            return encode([type(error).__name__.encode(), str(error).encode()])


class _Hosting:
    """Keeps a server running for as long as a store refers to this."""

    shared: weakref.WeakValueDictionary[tuple[int, int], _Hosting] = weakref.WeakValueDictionary()

    def __init__(self, listener: socket.socket) -> None:
        self.server = _Server(listener)
        weakref.finalize(self, self.server.close).atexit = False


class _Connection:
    def __init__(self, host: str, port: int, seconds: float) -> None:
        self.socket = socket.create_connection((host, port), seconds)
        self.incoming = self.socket.makefile("rb")
        weakref.finalize(self, self.socket.close).atexit = False
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # With nobody listening, the system may give us that very port, connected to itself.
        if self.socket.getsockname() == self.socket.getpeername():
            raise ConnectionRefusedError("nobody is listening")
        self.socket.sendall(_GREETING)
        if self.incoming.read(len(_GREETING)) != _GREETING:
            raise DistNetworkError(
                f"what listens on {host}:{port} is not a rushlight store. All ranks and their "
                "launcher must run rushlight"
            )


class TCPStore(Store):
    """The master listens on loopback alone if `host_name` is "localhost" or a loopback address, and
    otherwise on every interface. Port 0 picks a free one."""

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        if not 0 <= port < 65536:
            raise ValueError(f"a port is a number from 0 to 65535, not {port}")
        self.set_timeout(timeout)
        self.host, self.port = host_name, port
        if is_master:
            self._hosting = self._host(multi_tenant, master_listen_fd)
            self.port = self._hosting.server.port
        first = self._connect_patiently()
        # A request has a connection to itself, so that one that waits holds up no other thread.
        self._idle = {os.getpid(): [first]}
        self.own_address: str = first.socket.getsockname()[0]
        self.master_address: str = first.socket.getpeername()[0]
        if world_size is None or world_size < 1:
            return
        if int(self._request(b"add", b"#joined", b"1")[0]) >= world_size:
            self._request(b"set", b"#everyone", b"")
        if is_master and wait_for_workers:
            try:
                self._await(b"wait", [b"#everyone"])
            except DistStoreError:
                joined = int(self._request(b"add", b"#joined", b"0")[0])
                message = f"only {joined} of {world_size} processes joined within {timeout}"
                raise DistStoreError(message) from None

    def _host(self, is_shared: bool, descriptor: int | None) -> _Hosting:
        if is_shared and (running := _Hosting.shared.get((os.getpid(), self.port))):
            return running
        try:
            if descriptor is None:
                listener = _listen(self.host, self.port)
            else:
                listener = socket.socket(fileno=descriptor)
                listener.listen(1024)
        except OSError as error:
            raise DistNetworkError(f"cannot listen on port {self.port}: {error}") from error
        hosting = _Hosting(listener)
        if is_shared:
            _Hosting.shared[os.getpid(), hosting.server.port] = hosting
        return hosting

    def _connect_patiently(self) -> _Connection:
        deadline, pause = time.monotonic() + seconds_of(self.timeout), 0.005
        while True:
            try:
                return _Connection(self.host, self.port, max(deadline - time.monotonic(), 1))
            except OSError as error:
                if time.monotonic() >= deadline:
                    raise DistNetworkError(
                        f"found no store at {self.host}:{self.port} within {self.timeout}: {error}"
                    ) from error
            time.sleep(pause := min(pause * 1.5, 0.5))

    def _request(self, *request: bytes, seconds: float = 0) -> list[bytes]:
        frame, idle = encode(request), self._idle.setdefault(os.getpid(), [])
        limit = (seconds or seconds_of(self.timeout)) + _SLACK_SECONDS
        try:
            try:
                connection = idle.pop()
            except IndexError:
                connection = _Connection(self.host, self.port, limit)
            connection.socket.settimeout(limit)
            connection.socket.sendall(frame)
            outcome, *reply = decode(connection.incoming.read)
            if outcome == b"ok" and not answers(request, reply):
                raise ValueError("its reply does not fit the request")
        except (OSError, EOFError, ValueError) as error:
            raise DistNetworkError(
                f"lost the connection to the store at {self.host}:{self.port}: {error}"
            ) from error
        idle.append(connection)
        if outcome != b"ok":
            kind = ValueError if outcome == b"ValueError" else DistStoreError
            raise kind(b"".join(reply).decode(errors="replace"))
        return reply
