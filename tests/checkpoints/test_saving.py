import io
import os
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import zipfile

import pytest

import penlight as torch

if sys.platform != "win32":
    import resource
from penlight import nn


def round_trip(value, zipped=True, **options):
    stream = io.BytesIO()
    torch.save(value, stream, _use_new_zipfile_serialization=zipped)
    stream.seek(0)
    return torch.load(stream, **options)


@pytest.mark.parametrize("zipped", [True, False])
def test_weights_and_plain_values_round_trip(zipped):
    base = torch.arange(6.0)
    tensors = [
        base,
        base.view(torch.int32)[1:],
        base.to(torch.uint16),
        nn.Parameter(base[::2]),
        (base * 1j).conj(),
        base[:0],
    ]
    plain = [
        b"",
        b"\xff",
        bytearray(b"a"),
        {1},
        frozenset([2]),
        1j,
        torch.Size([1]),
        torch.int8,
        torch.device("cuda:1"),
        1 << 70,
    ]
    loaded, loaded_plain = round_trip([tensors, plain], zipped)
    assert loaded_plain == plain
    for got, saved in zip(loaded, tensors, strict=True):
        assert (type(got), got.dtype, got.stride(), got.tolist()) == (
            type(saved),
            saved.dtype,
            saved.stride(),
            saved.tolist(),
        )
    loaded[0].zero_()
    assert loaded[1].tolist() == [0] * 5


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_files_name_torch_in_every_protocol(tmp_path, protocol):
    torch.save(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), tmp_path / "model.pt", pickle_protocol=protocol)
    pickled = zipfile.ZipFile(tmp_path / "model.pt").read("archive/data.pkl")
    assert b"torch.nn.modules.linear" in pickled and b"penlight" not in pickled
    assert torch.load(tmp_path / "model.pt", weights_only=False)(torch.ones(2)).shape == (2,)


@pytest.mark.parametrize("protocol", [2, 5])
def test_methods_are_named_through_their_class(protocol):
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))])
    values = [torch.Tensor.sum, torch.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 0.2)]
    torch.save(values, stream := io.BytesIO(), pickle_protocol=protocol)
    assert b"penlight" not in stream.getvalue()
    method, scheduler = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    assert method is torch.Tensor.sum and scheduler.scale_fn(3) == 1


def test_streams_that_cannot_seek_or_start_elsewhere():
    class Pipe(io.RawIOBase):
        content = b""

        def write(self, data):
            self.content += bytes(data[:100])
            return min(len(data), 100)

    pipe = Pipe()
    torch.save(torch.arange(300), pipe)
    stream = io.BytesIO(b"prefix" + pipe.content)
    stream.seek(6)
    assert torch.load(stream).tolist() == list(range(300))


def test_legacy_checkpoints_can_follow_each_other_in_one_stream():
    stream = io.BytesIO()
    for value in (1.0, 2.0):
        torch.save(torch.tensor(value), stream, _use_new_zipfile_serialization=False)
    stream.seek(0)
    assert [torch.load(stream).item() for _ in range(2)] == [1, 2]
    with pytest.raises(EOFError):
        torch.load(stream)


@pytest.mark.posix
def test_symlinks_and_modes_are_kept(tmp_path):
    real, link = tmp_path / "real.pt", tmp_path / "latest.pt"
    link.symlink_to("real.pt")
    torch.save(1, link)
    real.chmod(0o640)
    torch.save(2, link)
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode), torch.load(real)) == (True, 0o640, 2)
    assert sorted(os.listdir(tmp_path)) == ["latest.pt", "real.pt"]


def test_a_device_is_written_to_and_not_replaced():
    torch.save(torch.ones(3), os.devnull)
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


def test_a_read_only_file_is_refused(tmp_path, monkeypatch):
    torch.save(1, tmp_path / "state.pt")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write to anything
    with pytest.raises(RuntimeError, match="Permission denied"):
        torch.save(2, tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt") == 1


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(tmp_path, in_child, unnamed_files):
    def body():
        if not unnamed_files:
            vars(os).pop("O_TMPFILE", None)
        torch.save(1, tmp_path / "state.pt")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(RuntimeError, match="unchanged"):
            torch.save(torch.ones(100_000), tmp_path / "state.pt")

    in_child(body)
    assert (os.listdir(tmp_path), torch.load(tmp_path / "state.pt")) == (["state.pt"], 1)


@pytest.mark.linux
def test_a_kill_in_the_middle_of_writing_keeps_the_old_file_and_leaves_no_other(tmp_path):
    torch.save(1, tmp_path / "state.pt")
    if (child := os.fork()) == 0:
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        try:
            torch.save(torch.ones(1000), tmp_path / "state.pt")
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert (os.listdir(tmp_path), torch.load(tmp_path / "state.pt")) == (["state.pt"], 1)


def test_bad_destinations(tmp_path):
    for path in (tmp_path / "missing" / "state.pt", tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(RuntimeError, match="nothing was saved"):
            torch.save(1, path)
    with pytest.raises(AttributeError, match="comes first"):
        torch.save("state.pt", {})
    assert os.listdir(tmp_path) == []


def test_zip64_records(tmp_path, monkeypatch):
    """Past this limit, entries and the directory take the forms that files over 4 GB need."""
    monkeypatch.setattr("penlight.serialization._archive_writer.LARGEST_PLAIN", 1000)
    torch.save([torch.arange(500), torch.arange(700)], tmp_path / "state.pt")
    assert b"PK\x06\x06" in (tmp_path / "state.pt").read_bytes()
    assert zipfile.ZipFile(tmp_path / "state.pt").testzip() is None
    for mmap in (False, True):
        first, second = torch.load(tmp_path / "state.pt", mmap=mmap)
        assert (first.tolist(), second.tolist()) == (list(range(500)), list(range(700)))
        assert second.untyped_storage().resizable() is not mmap


def test_protocol_0_is_refused_because_nothing_could_read_it(tmp_path):
    torch.save(1, tmp_path / "state.pt", pickle_protocol=0)
    with pytest.raises(ValueError, match="protocol 0"):
        torch.save(torch.ones(1), tmp_path / "state.pt", pickle_protocol=0)
    assert torch.load(tmp_path / "state.pt", weights_only=False) == 1


def test_writes_to_a_mapped_checkpoint_stay_private(tmp_path):
    torch.save(torch.ones(5), tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", mmap=True).add_(1).tolist() == [2] * 5
    assert torch.load(tmp_path / "state.pt").tolist() == [1] * 5


def test_a_tensor_that_changes_while_it_is_saved_still_loads(tmp_path):
    weights, stop = torch.zeros(1_000_000), threading.Event()

    def train():
        while not stop.is_set():
            weights.add_(1)

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        for _ in range(5):
            torch.save(weights, tmp_path / "live.pt")
            assert torch.load(tmp_path / "live.pt").shape == weights.shape
    finally:
        stop.set()
        trainer.join()


def test_saving_and_loading_work_at_exit(tmp_path):
    program = """
import atexit, penlight as torch
atexit.register(lambda: print(torch.load("last.pt").sum().item()))
atexit.register(lambda: torch.save(torch.ones(1_000_000), "last.pt"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "1000000.0\n"


@pytest.mark.linux
def test_the_holder_of_a_temporary_file_sees_what_is_saved_to_it(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as named:
        torch.save(1, named.name)
        assert torch.load(named) == 1
    with tempfile.TemporaryFile(dir=tmp_path) as nameless:
        for value in (2, 3):
            torch.save(value, f"/proc/self/fd/{nameless.fileno()}")
        assert (torch.load(nameless), os.listdir(tmp_path)) == (3, [])


def test_a_failed_save_leaves_an_empty_file_empty(tmp_path, in_child):
    def body():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(RuntimeError, match="unchanged"):
            torch.save(torch.ones(100_000), tmp_path / "state.pt")

    (tmp_path / "state.pt").touch()
    in_child(body)
    assert (tmp_path / "state.pt").read_bytes() == b""


def test_a_stream_that_counts_nothing_and_reads_little():
    class Careless(io.RawIOBase):
        inner = io.BytesIO()
        seek, tell, seekable = inner.seek, inner.tell, inner.seekable

        def write(self, data):
            self.inner.write(data)

        def readinto(self, memory):
            return self.inner.readinto(memoryview(memory)[:7])

    stream = Careless()
    torch.save(torch.arange(99), stream)
    stream.seek(0)
    assert torch.load(stream).tolist() == list(range(99))


def test_zip_checkpoints_in_one_stream_are_read_in_order():
    stream = io.BytesIO()
    for length in (1, 2, 3):
        torch.save(torch.ones(length), stream)
    stream.seek(0)
    assert [len(torch.load(stream)) for _ in range(3)] == [1, 2, 3]


def test_a_long_chain_of_objects_that_was_saved_can_be_loaded():
    nodes = [{}]
    for _ in range(1500):
        nodes.append({"parent": nodes[-1]})
    loaded = round_trip(nodes, weights_only=False)
    assert loaded[-1]["parent"] is loaded[-2]
