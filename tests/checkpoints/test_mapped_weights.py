"""Tensors that are taken from a privately mapped file in the way that the safetensors library takes them."""

import os
import subprocess

import pytest

import penlight as torch
from penlight import _C

COUNT = 1 << 16
VALUES = torch.arange(float(COUNT))


def mapped(path, offset=8):
    path.write_bytes(bytes(offset) + VALUES.numpy().tobytes())
    return torch.UntypedStorage.from_file(path, False, offset + VALUES.nbytes)


def taken(storage, offset=8):
    return torch.asarray(storage[offset : offset + VALUES.nbytes], dtype=torch.uint8).view(torch.float32)


def mappings_of(path):
    with open("/proc/self/maps") as table:
        return table.read().count(str(path))


@pytest.mark.linux
def test_a_tensor_has_a_mapping_of_its_own(tmp_path):
    storage = mapped(path := tmp_path / "weights")
    first, second, content = taken(storage), taken(storage), path.read_bytes()
    assert _C.memory_writes(first) >= 0  # so its packed form can be kept
    first.zero_()
    assert second.equal(VALUES)
    assert taken(storage).equal(VALUES)
    assert path.read_bytes() == content
    del storage, first
    assert mappings_of(path) == 1
    assert second.resize_(2 * COUNT)[:COUNT].equal(VALUES)
    assert mappings_of(path) == 0


@pytest.mark.parametrize("offset", [1, 2, 4099])
@pytest.mark.linux
def test_a_misaligned_tensor_is_copied(tmp_path, offset):
    tensor = taken(mapped(path := tmp_path / "weights", offset), offset)
    assert (tensor.data_ptr() % 8, mappings_of(path)) == (0, 0)
    assert tensor.equal(VALUES)


def test_writes_to_the_storage_are_taken_along(tmp_path):
    storage = mapped(tmp_path / "weights")
    storage[8:][-4:].fill_(0)
    assert taken(storage)[-2:].tolist() == [COUNT - 2, 0]


@pytest.mark.parametrize("change", ["replaced", "removed", "shared"])
@pytest.mark.posix
def test_the_values_are_those_of_the_file_that_was_mapped(tmp_path, change):
    storage = mapped(path := tmp_path / "weights")
    if change == "shared":
        storage.share_memory_()
    else:
        os.remove(path)
    if change != "removed":
        path.write_bytes(bytes(storage.nbytes()))
    assert taken(storage).equal(VALUES)


def test_save_can_write_over_the_file(tmp_path):
    tensor = taken(mapped(path := tmp_path / "weights"))
    torch.save(tensor[:3].clone(), path)
    assert tensor.equal(VALUES)
    assert torch.load(path).tolist() == [0, 1, 2]


@pytest.mark.parametrize("writer", ["this process", "another"])
@pytest.mark.parametrize("size", [0, 8 * COUNT])
@pytest.mark.linux
def test_tensors_outlast_a_rewrite_in_place(tmp_path, writer, size):
    storage = mapped(path := tmp_path / "weights")
    plain, changed = taken(storage), taken(storage)
    changed[0] = 7
    del storage
    if writer == "another":
        (tmp_path / "new").write_bytes(bytes(size))
        subprocess.run(["cp", tmp_path / "new", path], check=True, timeout=20)
    else:
        path.write_bytes(bytes(size))
    assert plain.equal(VALUES)
    assert changed[:2].tolist() == [7, 1]
    assert mappings_of(path) == 0


@pytest.mark.posix
def test_a_file_that_is_open_for_writing_is_copied(tmp_path):
    storage = mapped(path := tmp_path / "weights")
    with open(path, "r+b") as file:
        tensor = taken(storage)
        file.truncate(0)
    assert tensor.equal(VALUES)


@pytest.mark.linux
def test_no_descriptor_outlasts_the_tensors(tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    taken(mapped(tmp_path / "weights"))
    assert len(os.listdir("/proc/self/fd")) == before
