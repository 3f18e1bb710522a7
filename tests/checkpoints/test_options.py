"""The defaults of `save` and `load` that a program can change."""

import io
import zipfile

import pytest

import penlight as torch
from penlight import serialization
from penlight.utils.serialization import config


def test_without_checksums(tmp_path, monkeypatch):
    monkeypatch.setattr(config.save, "compute_crc32", True)
    serialization.set_crc32_options(False)
    torch.save(torch.arange(3), tmp_path / "a")
    assert not serialization.get_crc32_options()
    assert {entry.CRC for entry in zipfile.ZipFile(tmp_path / "a").infolist()} == {0}
    assert torch.load(tmp_path / "a").tolist() == [0, 1, 2]


@pytest.mark.parametrize(("says_order", "value"), [(True, 1), (False, 256)])
def test_an_assumed_byte_order_yields_to_the_files(tmp_path, monkeypatch, says_order, value):
    torch.save(torch.ones(1, dtype=torch.int16), tmp_path / "a", _disable_byteorder_record=not says_order)
    monkeypatch.setattr(config.load, "endianness", None)
    serialization.set_default_load_endianness(serialization.LoadEndianness.BIG)
    assert torch.load(tmp_path / "a").item() == value
    with pytest.raises(TypeError):
        serialization.set_default_load_endianness("big")


def test_a_file_is_laid_out_first_and_filled_through_a_shared_map(tmp_path, monkeypatch):
    with serialization.skip_data():
        torch.save({"w": torch.ones(3)}, tmp_path / "a")
        assert torch.load(tmp_path / "a")["w"].shape == (3,)
        with pytest.raises(RuntimeError, match="zip"):
            torch.save(1, io.BytesIO(), _use_new_zipfile_serialization=False)
    monkeypatch.setattr(config.load, "mmap", True)
    with serialization.set_default_mmap_options(serialization.MAP_SHARED):
        torch.load(tmp_path / "a")["w"][1] = 5
    torch.load(tmp_path / "a")["w"][2] = 7
    assert torch.load(tmp_path / "a", mmap=False)["w"].tolist() == [0, 5, 0]


def test_a_shared_map_never_swaps_the_files_bytes(tmp_path, monkeypatch):
    torch.save(torch.ones(1), tmp_path / "a", _disable_byteorder_record=True)
    monkeypatch.setattr(config.load, "endianness", serialization.LoadEndianness.BIG)
    with (
        serialization.set_default_mmap_options(serialization.MAP_SHARED),
        pytest.raises(RuntimeError, match="endian"),
    ):
        torch.load(tmp_path / "a", mmap=True)
