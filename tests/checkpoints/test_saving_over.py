"""What a save leaves of the file that was there: access, handles, locks, and after a failure its content."""

import errno
import fcntl
import itertools
import multiprocessing
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading

import pytest

import penlight as torch
from penlight.serialization import _in_place

NOBODY = 0xFFFFFFFF
ENTRIES = [(1, 6, NOBODY), (2, 6, 4242), (4, 0, NOBODY), (16, 6, NOBODY), (32, 0, NOBODY)]
ACCESS_LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)
OLD, NEW = [1] * 5000, [2] * 9000


@pytest.fixture
def path(tmp_path):
    torch.save(torch.tensor(OLD), tmp_path / "state.pt")
    return tmp_path / "state.pt"


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip(f"this file system has no {name}")


def elsewhere(code, path):
    """Another process, which has run `code` up to its first `input()`."""
    command = [sys.executable, "-c", f"import fcntl, sys\npath = sys.argv[1]\n{code}", path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.read(1) == b">"
    return process


def test_the_access_list_and_attributes_are_kept(path):
    set_attribute(path, "system.posix_acl_access", ACCESS_LIST)
    set_attribute(path, "user.origin", b"run 7")
    mode = path.stat().st_mode
    torch.save(1, path)
    assert (os.getxattr(path, "system.posix_acl_access"), path.stat().st_mode) == (ACCESS_LIST, mode)
    assert (os.getxattr(path, "user.origin"), torch.load(path)) == (b"run 7", 1)


def test_a_private_file_does_not_gain_its_folders_access_list(path):
    set_attribute(path.parent, "system.posix_acl_default", ACCESS_LIST)
    torch.save(1, path)
    assert "system.posix_acl_access" not in os.listxattr(path)


def test_a_file_whose_mode_cannot_be_carried_over_is_rewritten(path, monkeypatch):
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchmod", lambda *args: None)
    torch.save(1, path)
    assert (path.stat().st_mode & 0o777, torch.load(path)) == (0o664, 1)


def test_a_file_that_cannot_be_renamed_over_is_rewritten(path, monkeypatch):
    def mounted(*args):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(os, "replace", mounted)
    torch.save(1, path)
    assert (torch.load(path), os.listdir(path.parent)) == (1, ["state.pt"])


@pytest.mark.parametrize("zipped", [True, False])
def test_an_open_file_sees_each_save_to_its_name(tmp_path, zipped):
    with tempfile.NamedTemporaryFile(dir=tmp_path, buffering=0) as file:
        for value in ("old", NEW, "new"):
            torch.save(value, file.name, _use_new_zipfile_serialization=zipped)
            file.seek(0)
            assert torch.load(file) == value and file.read() == b""
        assert len(os.listdir(tmp_path)) == 1


def test_a_lock_outlasts_a_save(path):
    with open(path, "rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        torch.save(1, path)
        with open(path, "rb") as rival, pytest.raises(BlockingIOError):
            fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize(
    ("mode", "action", "sees_new"),
    [
        ("rb", "fcntl.flock(file, fcntl.LOCK_SH)", True),
        ("rb", "fcntl.lockf(file, fcntl.LOCK_SH)", True),
        ("r+b", "", True),
        ("rb", "", False),
    ],
)
def test_another_process_keeps_its_hold_or_else_a_whole_old_file(path, mode, action, sees_new):
    old = path.read_bytes()
    code = f"file = open(path, {mode!r})\n{action}\ninput('>')\nsys.stdout.buffer.write(file.read())"
    other = elsewhere(code, path)
    torch.save(1, path)
    assert other.communicate(b"\n")[0] == (path.read_bytes() if sees_new else old)
    assert torch.load(path) == 1


def test_mapped_tensors_and_hard_links_keep_the_old_content_although_the_file_is_open(path):
    with open(path, "rb"):
        mapped = torch.load(path, mmap=True)
        torch.save(torch.tensor(NEW), path)
    os.link(path, path.with_name("best.pt"))
    with open(path, "rb"):
        torch.save(1, path)
    assert (mapped.tolist(), torch.load(path.with_name("best.pt")).tolist(), torch.load(path)) == (
        OLD,
        NEW,
        1,
    )


def is_locked_for_others(path, kind):
    code = f"import fcntl, sys; fcntl.{kind}(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    return (
        b"BlockingIOError" in subprocess.run([sys.executable, "-c", code, path], capture_output=True).stderr
    )


@pytest.mark.parametrize("is_empty", [False, True])
def test_the_programs_own_lockf_lock_outlasts_saves_and_loads(path, is_empty):
    torch.load(path)
    before = len(os.listdir("/proc/self/fd"))
    with open(path, "w+b" if is_empty else "r+b") as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX)
        for number in range(10):
            torch.save(number, path)
            assert torch.load(path) == number
        assert is_locked_for_others(path, "lockf")
        assert len(os.listdir("/proc/self/fd")) <= before + 4
    assert not is_locked_for_others(path, "lockf")
    torch.load(path)
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_lock_and_a_handle_work_while_other_links_keep_the_old_content(path):
    links = [path.with_name("best.pt"), path.parent / "kept" / "7.pt"]
    links[1].parent.mkdir()
    path.chmod(0o640)
    for link in links:
        os.link(path, link)
    old = path.stat()
    with open(path, "rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        torch.save(1, path)
        assert is_locked_for_others(path, "flock") and torch.load(holder) == 1
    assert torch.load(links[0]).tolist() == OLD and links[0].samefile(links[1])
    assert (links[0].stat().st_mode, links[0].stat().st_mtime_ns) == (old.st_mode, old.st_mtime_ns)
    assert sorted(os.listdir(path.parent)) == ["best.pt", "kept", "state.pt"]


def test_a_link_that_is_open_or_far_away_keeps_the_old_content(path, tmp_path_factory):
    os.link(path, near := path.with_name("best.pt"))
    with open(near, "rb") as reader:
        torch.save(1, path)
        assert torch.load(reader).tolist() == OLD
    os.link(path, far := tmp_path_factory.mktemp("backup") / "state.pt")
    with open(path, "rb"):
        torch.save(2, path)
    assert (torch.load(far), torch.load(path)) == (1, 2)


def test_a_lock_and_a_handle_work_while_mapped_tensors_keep_their_values(path):
    code = """import penlight as torch
file = open(path, 'rb')
fcntl.flock(file, fcntl.LOCK_EX)
mapped = torch.load(path, mmap=True)
mapped[-1] = 8
torch.save(1, path)
input('>')
mapped[0] = 9
print(torch.load(file), mapped.sum().item())"""
    saver = elsewhere(code, path)
    assert is_locked_for_others(path, "flock")
    assert saver.communicate(b"\n")[0] == f"1 {sum(OLD) + 15}\n".encode()
    assert os.listdir(path.parent) == ["state.pt"]


def test_mapped_tensors_keep_their_values_beside_another_thread_or_process(path):
    code = "import penlight\nmapped = penlight.load(path, mmap=True)\ninput('>')\nprint(mapped.sum().item())"
    other = elsewhere(code, path)
    with open(path, "rb"):
        torch.save(torch.tensor(NEW), path)
    assert other.communicate(b"\n")[0] == f"{sum(OLD)}\n".encode()
    with open(path, "rb"):
        mapped = torch.load(path, mmap=True)
        (saver := threading.Thread(target=torch.save, args=(1, path))).start()
        saver.join()
    assert (mapped.tolist(), torch.load(path)) == (NEW, 1)


def test_a_load_from_a_handle_starts_again_if_a_save_comes_between(path):
    def save(value):  # this format has no checksum to show a mixture
        torch.save([torch.full((9000,), value) for _ in range(2)], path, _use_new_zipfile_serialization=False)

    def place(storage, location):
        if not saves:
            saves.append(save(4))
        return storage

    saves = []
    save(3)
    with open(path, "rb") as holder:
        assert torch.cat(torch.load(holder, map_location=place)).unique().tolist() == [4]


def test_a_kill_at_any_step_of_rewriting_loses_nothing(path):
    def save_until(step):
        calls = itertools.count()

        def fatal(function):
            return lambda *args: (
                os.kill(os.getpid(), signal.SIGKILL) if next(calls) == step else function(*args)
            )

        for name in ("fsync", "pwrite", "posix_fallocate", "unlink"):
            setattr(os, name, fatal(getattr(os, name)))
        torch.save(torch.tensor(NEW), path)

    found, notices = [], 0
    with open(path, "rb", buffering=0) as holder:
        for step in itertools.count():
            torch.save(torch.tensor(OLD), path)
            saver = multiprocessing.get_context("fork").Process(target=save_until, args=(step,))
            saver.start()
            saver.join()
            found.append([OLD, NEW].index(torch.load(path).tolist()))
            if draft := _in_place.draft_of(str(path)):
                notices += 1
                holder.seek(0)
                with pytest.raises(RuntimeError, match=os.path.basename(draft)):
                    torch.load(holder)
                torch.save(0, path)
                assert not os.path.exists(draft)
            if saver.exitcode == 0:
                break
            assert saver.exitcode == -signal.SIGKILL
        assert os.path.samestat(os.fstat(holder.fileno()), path.stat())
    assert found == sorted(found) and set(found) == {0, 1} and notices >= 3


def test_a_disk_with_no_room_for_the_rewrite_keeps_the_old_bytes(path, monkeypatch):
    def full(descriptor, offset, size):
        os.ftruncate(descriptor, size - 1)
        raise OSError(errno.ENOSPC, "full")

    old = path.read_bytes()
    monkeypatch.setattr(os, "posix_fallocate", full)
    with open(path, "rb") as holder:
        with pytest.raises(RuntimeError, match="unchanged"):
            torch.save(torch.tensor(NEW), path)
        assert (holder.read(), os.listdir(path.parent)) == (old, ["state.pt"])


def test_a_file_system_without_locks_still_saves(path, monkeypatch):
    def unsupported(*args):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with open(path, "rb"):
        torch.save(1, path)
    assert (torch.load(path), os.listdir(path.parent)) == (1, ["state.pt"])


def test_an_interrupted_rewrite_leaves_the_new_file_whole(path, monkeypatch):
    def interrupted(source, file, size):
        file.write(source.read(1000))
        raise KeyboardInterrupt

    monkeypatch.setattr("shutil.copyfileobj", interrupted)
    with open(path, "rb"), pytest.raises(KeyboardInterrupt):
        torch.save(torch.tensor(NEW), path)
    assert (torch.load(path).tolist(), os.listdir(path.parent)) == (NEW, ["state.pt"])


def test_a_failed_save_to_a_nameless_file_keeps_its_content(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as nameless:
        torch.save(1, name := f"/proc/self/fd/{nameless.fileno()}")
        with pytest.raises(KeyError), torch.serialization._atomic.replacing(name) as stream:
            stream.write(b"half")
            raise KeyError
        assert torch.load(nameless) == 1


def test_rival_saves_and_a_load_never_mix_contents(path):
    def save_often(number):
        for _ in range(15):  # this format has no checksum to show a mixture
            torch.save(torch.full((300_000,), number), path, _use_new_zipfile_serialization=False)

    with open(path, "rb") as holder:
        savers = [multiprocessing.get_context("fork").Process(target=save_often, args=(n,)) for n in (3, 4)]
        for saver in savers:
            saver.start()
        while any(saver.is_alive() for saver in savers):
            values = torch.load(path)
            assert values.min() == values.max()
        assert [saver.exitcode for saver in savers] == [0, 0]
        assert torch.load(holder).unique().tolist() in ([3], [4])
    assert os.listdir(path.parent) == ["state.pt"]


def test_attributes_stay_where_python_cannot_read_them(path, monkeypatch):
    set_attribute(path, "user.note", b"kept")
    with monkeypatch.context() as musl:
        for name in ("listxattr", "getxattr", "setxattr", "removexattr"):
            musl.delattr(os, name)
        torch.save(7, path)
    assert (torch.load(path), os.getxattr(path, "user.note")) == (7, b"kept")
