"""Files that only PyTorch can write: TorchScript archives, and checkpoints from a GPU."""

import json
import re
import subprocess
import sys

import pytest

import penlight
from penlight._cli.inspect import summary
from penlight.serialization._names import to_torch
from tests.checkpoints import early

WRITE = """
import enum
import torch
from torch import nn

class Mode(enum.Enum):
    FAST = 1

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 4), nn.Linear(4, 4))
model.eval()
model[3].bias = model[4].bias
torch.save(model.state_dict(), "expected.pt")
model[0].mode = Mode.FAST
torch.jit.script(model).save("script.pt")
torch.jit.trace(model, torch.ones(1, 2, 4, 4)).save("trace.pt")
torch.save(torch.ones(3).to(torch.float8_e4m3fn), "float8.pt")

torch.export.save(torch.export.export(model[3], (torch.ones(1, 12),)), "program.pt2")
torch.jit.freeze(torch.jit.script(model[3])).save("frozen.pt")
torch.save({"a": torch.eye(2).to_sparse_bsr(1)}, "blocks.pt")
quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
torch.save(torch.ao.nn.quantized.Conv1d(1, 1, 1), "quantized-static.pt")
torch.jit.script(quantized).save("quantized-script.pt")
layer = nn.Linear(2, 2)
layer.register_buffer("graph", torch.eye(2).to_sparse())
torch.jit.script(layer).save("sparse-script.pt")

torch.serialization.register_package(0, lambda storage: "cuda:1", lambda storage, location: None)
torch.save(model.state_dict(), "gpu.pt")
torch.save(model.state_dict(), "gpu-legacy.pt", _use_new_zipfile_serialization=False)
"""


@pytest.fixture(scope="module")
def folder(peer, tmp_path_factory):
    path = tmp_path_factory.mktemp("archives")
    (path / "write.py").write_text(WRITE)  # TorchScript reads an enum's source
    subprocess.run([peer, "-W", "ignore", "write.py"], cwd=path, check=True)
    return path


def assert_is_the_state(state, folder):
    penlight.testing.assert_close(dict(state), dict(penlight.load(folder / "expected.pt")), rtol=0, atol=0)
    assert state["3.bias"].data_ptr() == state["4.bias"].data_ptr()


@pytest.mark.parametrize("name", ["script.pt", "trace.pt"])
def test_torchscript_gives_its_weights(folder, name):
    assert_is_the_state(penlight.jit.load(folder / name).state_dict(), folder)


@pytest.mark.parametrize("name", ["gpu.pt", "gpu-legacy.pt"])
@pytest.mark.parametrize(
    "place", ["cpu", penlight.device("cpu"), {"cuda:1": "cpu"}, lambda storage, _: storage]
)
def test_a_file_from_a_gpu_is_mapped(folder, name, place):
    assert_is_the_state(penlight.load(folder / name, map_location=place), folder)


def test_a_file_from_a_gpu_asks_for_map_location(folder):
    with pytest.raises(RuntimeError, match="map_location"):
        penlight.load(folder / "gpu.pt")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("program.pt2", "torch.export"),
        ("blocks.pt", "sparse layouts"),
        ("sparse-script.pt", "sparse tensors"),
        ("quantized-static.pt", "only the dynamic"),
        ("quantized-script.pt", "C\\+\\+ class"),
    ],
)
@pytest.mark.filterwarnings("ignore:the file is a TorchScript")
def test_what_penlight_lacks_is_named(folder, name, cause):
    with pytest.raises(RuntimeError, match=cause) as refusal:
        penlight.load(folder / name, weights_only=False)
    assert not re.search("corrupt|damage", repr(refusal.value), re.I)


def test_pytorch_reads_the_handmade_files_alike(peer, tmp_path):
    """So the tests of early files, which run without PyTorch, are of the real formats."""
    contents = {"tar": early.tar_checkpoint(), "big": early.big_endian_checkpoint()}
    contents |= {name: early.holding(pickled) for name, (pickled, _) in early.TENSORS.items()}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    show = "import sys, torch\nfor name in sys.argv[1:]: print(torch.load(name, weights_only=False))"
    ours, theirs = (
        subprocess.check_output([*python, "-c", show, *contents], cwd=tmp_path, text=True)
        for python in ([sys.executable, "-m", "penlight", "run"], [peer])
    )
    assert ours == theirs


def test_pytorch_reads_zip64_records(peer, tmp_path, monkeypatch):
    monkeypatch.setattr("penlight.serialization._archive_writer.LARGEST_PLAIN", 1000)
    penlight.save([penlight.arange(500), penlight.arange(700)], tmp_path / "x.pt")
    show = "import torch; print([int(x.sum()) for m in (0, 1) for x in torch.load('x.pt', mmap=bool(m))])"
    assert json.loads(subprocess.check_output([peer, "-c", show], cwd=tmp_path)) == [124750, 244650] * 2


def test_float8_is_listed(folder):
    (tensor,) = summary(str(folder / "float8.pt"))["tensors"]
    assert (tensor["dtype"], tensor["shape"]) == ("float8_e4m3fn", [3])


CLASSES = """
import json, torch
from torch.distributions import relaxed_bernoulli, relaxed_categorical
modules = torch.distributions, relaxed_bernoulli, relaxed_categorical
found = (getattr(module, name) for module in modules for name in dir(module) if name[0].isupper())
print(json.dumps({kind.__name__: kind.__module__ for kind in found if isinstance(kind, type)}))
"""


def test_distributions_are_pickled_under_pytorchs_names(peer):
    ours, theirs = (
        json.loads(subprocess.check_output([*python, "-c", CLASSES]))
        for python in ([sys.executable, "-m", "penlight", "run"], [peer])
    )
    shared = [name for name in ours.keys() & theirs.keys() if "distributions" in theirs[name]]
    assert len(shared) > 55
    assert {name: to_torch(ours[name]) for name in shared} == {name: theirs[name] for name in shared}


def test_a_whole_scaler_from_pytorch_works(peer, tmp_path):
    save = "import torch as t; t.save([t.amp.GradScaler('cpu', 4), t.cuda.amp.GradScaler()], 'both.pt')"
    subprocess.run([peer, "-W", "ignore", "-c", save], cwd=tmp_path, check=True)
    on, off = penlight.load(tmp_path / "both.pt", weights_only=False)
    assert (on.scale(penlight.ones(())), off.scale(penlight.ones(()))) == (4, 1)


@pytest.mark.parametrize("options", ["", "backend='aot_eager'", "mode='max-autotune', fullgraph=True"])
def test_a_whole_compiled_module_passes_both_ways(peer, tmp_path, options):
    save = f"import torch as t; t.save(t.compile(t.nn.Linear(2, 2), {options}), 'theirs.pt')"
    subprocess.run([peer, "-W", "ignore", "-c", save], cwd=tmp_path, check=True)
    model = penlight.load(tmp_path / "theirs.pt", weights_only=False)
    assert penlight.equal(model(penlight.zeros(2)), model.state_dict()["_orig_mod.bias"])
    penlight.save(model, tmp_path / "ours.pt")
    show = "import torch; print(torch.load('ours.pt', weights_only=False)._orig_mod.bias.tolist())"
    assert json.loads(subprocess.check_output([peer, "-c", show], cwd=tmp_path)) == model.bias.tolist()
