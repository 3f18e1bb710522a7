import json
import os
import subprocess
import sys

import pytest

import penlight as torch
from penlight import nn
from penlight._cli.inspect import summary


def inspect(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "penlight", "inspect", *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_sharing_and_unused_bytes(tmp_path, zipped):
    table = torch.zeros(10, 10)
    state = {
        "columns": table[:, :2],
        "more": {"row": table[3].expand(5, 10)},
        "whole": [torch.ones(3).long()],
    }
    torch.save(state, tmp_path / "state.pt", _use_new_zipfile_serialization=zipped)
    facts = json.loads(inspect(tmp_path / "state.pt", "--json").stdout)
    assert facts["tensors"][1] == {
        "name": "more.row",
        "dtype": "float32",
        "shape": [5, 10],
        "strides": [0, 1],
        "offset": 30,
        "storage": "0",
    }
    assert [storage["tensors"] for storage in facts["storages"]] == [["columns", "more.row"], ["whole.0"]]
    assert (facts["bytes"], facts["unused_bytes"]) == (424, 4 * 72)
    assert "shared by columns, more.row" in inspect(tmp_path / "state.pt").stdout


@pytest.mark.parametrize("tensors", [1, 500])
def test_a_reader_that_has_left_is_no_error(tmp_path, tensors):
    torch.save({f"weight{i}": torch.ones(1) for i in range(tensors)}, tmp_path / "a.pt")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        command = [sys.executable, "-m", "penlight", "inspect", tmp_path / "a.pt"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (141, "")


def test_whole_modules_are_listed_without_running_anything(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    torch.save({"net": model, "trap": Touch()}, tmp_path / "model.pt")
    names = [tensor["name"] for tensor in summary(str(tmp_path / "model.pt"))["tensors"]]
    assert names == [f"net.{key}" for key in model.state_dict()]
    assert not (tmp_path / "touched").exists()


class Image(torch.Tensor):
    pass


def test_subclasses_and_their_attributes_are_listed(tmp_path):
    image = torch.ones(2).as_subclass(Image)
    image.mask = torch.ones(3)
    torch.save({"image": image}, tmp_path / "state.pt")
    facts = summary(str(tmp_path / "state.pt"))
    assert ([each["name"] for each in facts["tensors"]], facts["unused_bytes"]) == (
        ["image", "image.mask"],
        0,
    )
    assert torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "state.pt") == [
        f"{__name__}.Image"
    ]


def test_bad_files_get_one_line(tmp_path):
    (tmp_path / "page.pt").write_text("<html></html>")
    for name, cause in [("page.pt", "HTML"), ("missing.pt", "No such file"), ("", "directory")]:
        result = inspect(tmp_path / name)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert cause in result.stderr
