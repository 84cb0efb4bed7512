"""`torch.hub`: downloads, their cache, and models of a local folder."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
from side_by_side import like_pytorch, outcome, submodule

import rushlight


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/short.pt":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(b"cut")


@pytest.fixture
def address(tmp_path):
    """Of a server for `tmp_path`."""
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@like_pytorch
def test_checkpoints_are_fetched_once_and_checked(lib, tmp_path, address, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(home := tmp_path / lib.__name__))
    torch.save({"weight": torch.arange(3.0)}, tmp_path / "w.pt")
    content = (tmp_path / "w.pt").read_bytes()
    good = f"w-{hashlib.sha256(content).hexdigest()[:8]}.pt"
    for name in (good, "w-00000000.pt"):
        (tmp_path / name).write_bytes(content)
    for name in (good, good, "w-00000000.pt", "absent.pt"):
        fetch = partial(lib.hub.load_state_dict_from_url, f"{address}/{name}", check_hash=True)
        yield outcome(fetch)
        (tmp_path / good).unlink(missing_ok=True)
    yield [file.name for file in (home / "hub" / "checkpoints").iterdir()]
    yield submodule(lib, "utils.model_zoo").load_url(f"{address}/w.pt", home, "meta")


def test_a_download_that_is_cut_short_leaves_the_earlier_file(tmp_path, address):
    (tmp_path / "kept").write_text("earlier")
    with pytest.raises(RuntimeError, match="ended after 3 of its 100 bytes"):
        rushlight.hub.download_url_to_file(f"{address}/short.pt", tmp_path / "kept")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@like_pytorch
def test_models_of_a_local_folder(lib, tmp_path):
    (tmp_path / "hubconf.py").write_text("def make(a, b=0):\n    return a, b")
    load = partial(lib.hub.load, str(tmp_path), source="local")
    yield load("make", 1, b=2), outcome(lambda: load("other")), outcome(lambda: load("", source=""))
