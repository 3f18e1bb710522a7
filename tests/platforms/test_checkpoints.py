"""Saving and loading, on every system."""

import contextlib
import os
import subprocess
import sys
import tempfile

import pytest

import penlight as torch
from tests.platforms.programs import output_of, program

OLD, NEW = torch.arange(300_000.0), -torch.arange(100_000.0)


@pytest.fixture
def path(tmp_path):
    torch.save(OLD, saved := tmp_path / "modèle 模型.pt")
    return saved


def save_unless_refused(value, path):
    """Windows lets nobody replace a file that is mapped or open. Returns what the file should hold."""
    with (
        pytest.raises(RuntimeError, match="unchanged")
        if sys.platform == "win32"
        else contextlib.nullcontext()
    ):
        torch.save(value, path)
        return value
    return OLD


@pytest.mark.parametrize("is_zip", [True, False])
def test_every_byte_comes_back(path, is_zip):
    state = {"bytes": torch.arange(256).byte().repeat(3), **{str(n): OLD * n for n in range(12)}}
    torch.save(state, path, _use_new_zipfile_serialization=is_zip)
    with open(path, "rb") as file:
        for loaded in (torch.load(path), torch.load(file)):
            assert loaded.keys() == state.keys() and all(map(torch.equal, loaded.values(), state.values()))
    assert os.listdir(path.parent) == [path.name]


def test_a_failed_save_keeps_the_old_file(path):
    with pytest.raises(KeyError), torch.serialization._atomic.replacing(str(path)) as stream:
        stream.write(b"half")
        raise KeyError
    assert torch.equal(torch.load(path), OLD) and os.listdir(path.parent) == [path.name]


def test_a_killed_save_keeps_the_old_file(path):
    source = f"""
        with torch.serialization._atomic.replacing({str(path)!r}) as stream:
            stream.write(bytes(1 << 20))
            print(flush=True)
            time.sleep(600)
    """
    with program(path.parent, source) as process:
        assert process.stdout.readline() == "\n"
    assert torch.equal(torch.load(path), OLD)
    torch.save(NEW, path)
    assert set(os.listdir(path.parent)) == {path.name, "program.py"}


def test_saves_into_one_folder_can_overlap(path):
    with torch.serialization._atomic.replacing(str(other := path.with_name("other"))) as stream:
        stream.write(b"first")
        torch.save(NEW, path)
    assert other.read_bytes() == b"first" and torch.equal(torch.load(path), NEW)


def test_a_backup_that_is_under_way_gets_the_old_content(path):
    source = f"""
        with open({str(path)!r}, "rb", 0) as file, open("backup.pt", "wb") as backup:
            backup.write(file.read(600_000))
            print(flush=True)
            time.sleep(1)
            backup.write(file.read())
    """
    with program(path.parent, source) as process:
        process.stdout.readline()
        torch.save(NEW, path)
        assert process.wait(60) == 0
    assert torch.equal(torch.load(path.with_name("backup.pt")), OLD) and torch.equal(torch.load(path), NEW)


def test_an_open_file_with_a_hard_link_leaves_the_link_alone(path):
    os.link(path, best := path.with_name("best.pt"))
    with open(path, "r+b"):
        expected = save_unless_refused(NEW, path)
    assert torch.equal(torch.load(best), OLD) and torch.equal(torch.load(path), expected)


def test_names_that_the_output_cannot_hold_are_listed(path):
    torch.save({"模型": NEW}, path)
    command, env = (
        [sys.executable, "-m", "penlight", "inspect", path],
        os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert b"??" in subprocess.run(command, env=env, capture_output=True, check=True).stdout


def test_an_open_file_sees_each_save(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for value in (OLD, NEW, OLD):
            torch.save(value, file.name)
            file.seek(0)
            assert torch.equal(torch.load(file), value) and torch.equal(torch.load(file.name), value)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("is_open", [False, True])
def test_a_save_leaves_mapped_tensors_alone(path, is_open):
    with open(path, "r+b") if is_open else contextlib.nullcontext():
        mapped = torch.load(path, mmap=True)
        expected = save_unless_refused(NEW, path)
    assert torch.equal(mapped, OLD) and torch.equal(torch.load(path), expected)
    del mapped
    torch.save(NEW + 1, path)
    assert torch.equal(torch.load(path), NEW + 1) and os.listdir(path.parent) == [path.name]


def test_a_save_leaves_another_processs_mapped_tensors_alone(path):
    source = f"""
        mapped = torch.load({str(path)!r}, mmap=True)
        print(flush=True)
        input()
        print(torch.equal(mapped, torch.arange(300_000.0)))
    """
    with program(path.parent, source) as process:
        assert process.stdout.readline() == "\n"
        expected = save_unless_refused(NEW, path)
        assert process.communicate("\n", timeout=60) == ("True\n", "")
    assert torch.equal(torch.load(path), expected)


def test_a_write_to_a_mapped_tensor_stays_private(path):
    torch.load(path, mmap=True).zero_()
    assert torch.equal(torch.load(path), OLD)


def test_a_hard_link_keeps_the_old_content(path):
    os.link(path, best := path.with_name("best.pt"))
    torch.save(NEW, path)
    assert torch.equal(torch.load(best), OLD) and torch.equal(torch.load(path), NEW)


def test_a_reader_never_sees_a_mixture(path):
    source = f"""
        print(flush=True)
        for step in range(60):
            torch.save(torch.full((50_000 + 9_000 * (step % 5),), float(step)), {str(path)!r})
    """
    torch.save(torch.zeros(1), path)
    with program(path.parent, source) as process:
        process.stdout.readline()
        while process.poll() is None:
            assert len(torch.load(path).unique()) == 1
        assert process.stderr.read() == ""
    assert torch.load(path)[0] == 59


def test_loaded_safetensors_outlive_their_file(tmp_path):
    source = """
        from safetensors.torch import load_file, save_file

        save_file({"weight": torch.arange(300_000.0)}, "model.safetensors")
        weight = load_file("model.safetensors")["weight"]
        with open("model.safetensors", "wb") as file:
            file.write(b"gone")
        print(torch.equal(weight, torch.arange(300_000.0)))
    """
    assert output_of(tmp_path, source, "-m", "penlight", "run") == "True"


@pytest.mark.parametrize(
    ("name", "error"), [("absent.pt", FileNotFoundError), ("", IsADirectoryError), ("a\0.pt", ValueError)]
)
def test_a_bad_path_is_refused(tmp_path, name, error):
    with pytest.raises(error):
        torch.load(str(tmp_path / name))
