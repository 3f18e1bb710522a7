"""Downloads from a server on the loopback interface."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest

import penlight as torch


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The server's address, the checkpoint's hash and the paths requested. `/short` breaks off."""
    torch.save({"weight": torch.arange(3.0)}, content := io.BytesIO())
    body, requests = content.getvalue(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if "short" in self.path else body)

        def log_message(self, *args):
            pass

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", hashlib.sha256(body).hexdigest(), requests
        server.shutdown()


def test_a_checkpoint_is_fetched_once_with_progress(served, tmp_path, capsys):
    address, digest, requests = served
    name = f"net-{digest[:8]}.pth"
    for _ in range(2):
        state = torch.hub.load_state_dict_from_url(f"{address}/{name}?v=1", check_hash=True)
        assert state["weight"].tolist() == [0, 1, 2]
    assert len(requests) == 1 and (tmp_path / "hub/checkpoints" / name).exists()
    assert "100%" in capsys.readouterr().err


def test_options(served, tmp_path, capsys):
    state = torch.utils.model_zoo.load_url(served[0], tmp_path / "a", "meta", progress=False, file_name="b")
    assert state["weight"].is_meta and (tmp_path / "a/b").exists()
    assert "%" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "error"), [("net-00000000.pth", RuntimeError), ("short.pth", OSError), ("absent.pth", HTTPError)]
)
def test_a_bad_download_leaves_nothing(served, tmp_path, name, error):
    with pytest.raises(error):
        torch.hub.load_state_dict_from_url(f"{served[0]}/{name}", check_hash=True)
    assert list((tmp_path / "hub/checkpoints").iterdir()) == []


@pytest.mark.parametrize("others", [[], ["net/", "__MACOSX/net/._weights.pth", "net/.DS_Store"]])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_download_that_its_publisher_zipped_is_unpacked(tmp_path, others, compression):
    torch.save({"w": torch.ones(2)}, content := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "weights.zip", "w", compression) as archive:
        archive.writestr("net/weights.pth" if others else "weights.pth", content.getvalue())
        for name in others:
            archive.writestr(name, b"")
    for _ in range(2):
        state = torch.hub.load_state_dict_from_url((tmp_path / "weights.zip").as_uri(), tmp_path / "cache")
        assert state["w"].tolist() == [1.0, 1.0]


def test_a_wrong_hash_keeps_the_old_file(served, tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError, match=served[1]):
        torch.hub.download_url_to_file(served[0], path, hash_prefix="0000")
    assert path.read_text() == "old"
