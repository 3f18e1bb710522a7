"""Every kind of store gives the same answers."""

import gc
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import penlight.distributed as dist
from penlight.distributed._listening import listen


@pytest.fixture(params=["hash", "file", "tcp", "prefix"])
def pair(request, tmp_path):
    """Two users of one store."""
    if request.param == "file":
        return [dist.FileStore(str(tmp_path / "store"), 2) for _ in range(2)]
    if request.param == "tcp":
        master = dist.TCPStore("127.0.0.1", 0, is_master=True)
        return master, dist.TCPStore("127.0.0.1", master.port)
    (store := dist.HashStore()).set("outside", "")
    return [dist.PrefixStore("p", store)] * 2 if request.param == "prefix" else [dist.HashStore()] * 2


def test_values(pair):
    one, other = pair
    one.set("a", "é\n")
    one.append("a", b"\xff")
    assert other.get("a") == "é\n".encode() + b"\xff"
    assert (one.add("n", 3), other.add("n", -5), other.get("n")) == (3, -2, b"-2")
    tries = [("x", "y"), ("", "y"), ("x", "z"), ("y", "z")]
    assert [one.compare_set("c", *each) for each in tries] == [b"x", b"y", b"y", b"z"]
    assert (other.num_keys(), other.delete_key("c"), other.delete_key("c")) == (3, True, False)
    assert one.check(["a", "n"]) and not one.check(["a", "c"])
    for call, error in [
        (("add", "a", 1), ValueError),
        (("set", 1, ""), TypeError),
        (("set", "a", 1), TypeError),
    ]:
        with pytest.raises(error):
            getattr(one, call[0])(*call[1:])
    with pytest.raises(dist.DistStoreError, match="'c'"):
        one.wait(["a", "c"], timedelta(milliseconds=1))


def test_waiting_and_counting_at_once(pair):
    with ThreadPoolExecutor(3) as pool:
        late = pool.submit(pair[1].get, "late")
        counts = list(pool.map(lambda at: pair[at % 2].add("n", 1), range(40)))
        pair[0].set("late", "now")
    assert (late.result(), sorted(counts)) == (b"now", list(range(1, 41)))


def test_a_file_goes_with_its_last_user_and_another_is_left_alone(tmp_path):
    stores = [dist.FileStore(str(tmp_path / "store"), 2) for _ in range(2)]
    for is_left in (True, False):
        stores.pop()
        gc.collect(0)
        assert (tmp_path / "store").exists() == is_left
    (tmp_path / "notes").write_text("[1]")
    with pytest.raises(dist.DistStoreError, match="other than"):
        dist.FileStore(str(tmp_path / "notes"))
    assert (tmp_path / "notes").read_text() == "[1]"


def test_a_master_waits_for_its_workers():
    with pytest.raises(dist.DistStoreError, match="1 of the store's 2"):
        dist.TCPStore("127.0.0.1", 0, 2, True, timedelta(milliseconds=200))


@pytest.mark.parametrize(
    ("host", "is_spread", "bound"),
    [
        ("head", None, ""),
        ("head", True, ""),
        ("head", False, "127.0.1.1"),
        ("localhost", None, "127.0.1.1"),
        ("localhost", True, ""),
        ("127.0.1.1", True, "127.0.1.1"),
    ],
)
def test_a_name_that_is_loopback_here_is_served_to_other_machines(monkeypatch, host, is_spread, bound):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, ("127.0.1.1", 7))])
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)
    assert listen(host, 7, is_spread) == (bound, 7)
