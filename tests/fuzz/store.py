"""The store's protocol: a server on loopback, its client, and the file of a `FileStore`."""

import os
import socket
import tempfile
import threading
from contextlib import suppress
from datetime import timedelta

from fuzz.mutations import damaged, number, rearranged
from rushlight.distributed import DistError, FileStore, TCPStore

GREETING = b"rushlight store 1\n"
PATIENCE = timedelta(seconds=60)
KEYS = [b"/a", b"/b", b"/", b"/\xff"]
thread_errors = []
threading.excepthook = lambda failure: thread_errors.append(failure.exc_value)


def frame(fields):
    body = b"".join(len(each).to_bytes(4) + each for each in fields)
    return len(body).to_bytes(4) + body


def read_frame(file):
    if len(head := file.read(4)) < 4:
        return None
    body, fields = file.read(int.from_bytes(head)), []
    while body:
        end = 4 + int.from_bytes(body[:4])
        fields.append(body[4:end])
        body = body[end:]
    return fields


def value(random):
    odd = [b"", b"x", b"nan", b"-inf", b"1e-9", b"\0", b"9" * 5000, random.randbytes(3)]
    return random.choice([b"%d" % number(random), b"1", random.choice(odd)])


def request(random):
    key = random.choice(KEYS)
    return random.choice(
        [
            [b"set", key, value(random)], [b"append", key, value(random)], [b"keys"],
            [b"add", key, value(random)], [b"compare_set", key, value(random), value(random)],
            [b"delete", key], [b"get", b"0", key], [b"wait", b"0", *random.sample(KEYS, 2)],
        ]
    )  # fmt: skip


def changed(random, fields):
    """The frame is sound, and what it holds may not be."""
    fields, at = list(fields), random.randrange(len(fields))
    fields[at] = random.choice([value(random), damaged(random, fields[at])])
    return random.choice([fields, rearranged(random, fields)])


def may_wait(fields):
    with suppress(ValueError, IndexError):
        return fields[0] in (b"get", b"wait") and 0.01 < float(fields[1]) < 1e10
    return False


def follow(model, fields):
    """Applies a request that the server took."""
    action, key = fields[0], b"".join(fields[1:2])
    if action == b"set" or action == b"compare_set" and model.get(key, b"") == fields[2]:
        model[key] = fields[-1]
    elif action == b"append":
        model[key] = model.get(key, b"") + fields[2]
    elif action == b"add":
        model[key] = b"%d" % (int(model.get(key, 0)) + int(fields[2]))
    elif action == b"delete":
        model.pop(key, None)


def try_server(random, reach):
    store, model = TCPStore("127.0.0.1", 0, is_master=True, timeout=PATIENCE), {}
    store.set("bystander", "unharmed")
    with (
        socket.create_connection(("127.0.0.1", store.port), 60) as peer,
        peer.makefile("rb") as file,
    ):
        peer.sendall(GREETING)
        assert file.read(len(GREETING)) == GREETING
        for _ in range(random.randint(1, 20)):
            fields = random.choice([sound := request(random), changed(random, sound)])
            if not fields or may_wait(fields):
                continue
            print([each[:50] for each in fields])
            peer.sendall(frame(fields))
            outcome = read_frame(file)[0]
            assert outcome in (b"ok", b"ValueError", b"DistStoreError")
            reach(f"server: answers {outcome.decode()}")
            if outcome == b"ok":
                follow(model, fields)
        for key in KEYS:
            assert (store.get(key[1:]) if store.check([key[1:]]) else None) == model.get(key)
    with socket.create_connection(("127.0.0.1", store.port), 60) as peer, suppress(ConnectionError):
        print(data := damaged(random, GREETING + frame([b"set", b"/a", b"1"]) * 3))
        peer.sendall(data)
        with suppress(OSError):
            peer.shutdown(socket.SHUT_WR)
        while peer.recv(4096):
            pass
    reach("server: outlives a damaged stream")
    assert store.get("bystander") == b"unharmed"


def use(random, store, reach, who):
    calls = [
        lambda: store.set("a", "1"), lambda: store.add("a", 2), lambda: store.get("a"),
        lambda: store.compare_set("a", "1", "2"), lambda: store.check(["a"]), store.list_keys,
        lambda: store.delete_key("a"),
    ]  # fmt: skip
    for call in random.sample(calls, 3):
        try:
            call()
            reach(f"{who}: returns")
        except DistError as error:
            return reach(f"{who}: {type(error).__name__}")
        except ValueError as error:  # The store's answer to adding to what is no number.
            assert call is calls[1], repr(error)


def try_client(random, reach):
    replies = [random.choice([[b"ok"], [b"ok", b"3"], [b"ok", b"", b"1"]]) for _ in range(5)]
    replies = [random.choice([each, changed(random, each)]) for each in replies]
    stream = GREETING + b"".join(map(frame, replies))
    print(stream := random.choice([stream, stream, damaged(random, stream)]))

    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            peer.sendall(stream)
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            store = TCPStore(*listener.getsockname(), random.choice([None, 2]), timeout=PATIENCE)
        except DistError:
            return reach("client: refuses the server")
        use(random, store, reach, "client")


def try_file(random, reach):
    requests = [request(random) for _ in range(random.randint(1, 6))]
    requests = [random.choice([each, each, changed(random, each)]) for each in requests]
    data = GREETING + bytes(8) + b"".join(map(frame, requests))
    print(data := random.choice([data, damaged(random, data)]))
    with open(path := os.path.join(tempfile.gettempdir(), "store"), "wb") as file:
        file.write(data)
    store = FileStore(path)
    store.set_timeout(timedelta(milliseconds=1))
    use(random, store, reach, "file")


def case(random, reach):
    thread_errors.clear()
    random.choice([try_server, try_client, try_file])(random, reach)
    assert not thread_errors, f"a thread died of {thread_errors}"
