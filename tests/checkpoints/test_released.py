"""Files that releases wrote must open in every later one. Never rewrite a file in released/.

To add a release's files: python -m tests.checkpoints.test_released VERSION
"""

import io
import pickle
import sys
from pathlib import Path

import pytest

import penlight as torch
from penlight import nn

FOLDER = Path(__file__).with_name("released")
FILES = sorted(FOLDER.glob("*.pt"))
DTYPES = (torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64, torch.complex64)


def build():
    model = nn.ModuleList(
        [nn.Conv1d(2, 3, 2, bias=False), nn.BatchNorm1d(3), nn.LSTM(3, 2), nn.Linear(2, 2), nn.Linear(2, 2)]
    )
    model[4].weight = model[3].weight
    model[2].flatten_parameters()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)


def train_step(model, optimizer, scheduler):
    optimizer.zero_grad()
    features = model[1](model[0](torch.arange(20.0).cos().view(2, 2, 5)))
    output = model[4](model[3](model[2](features.permute(2, 0, 1))[0]))
    output.square().sum().backward()
    optimizer.step()
    scheduler.step()
    return output.detach()


def write(release):
    training = build()
    train_step(*training)
    base = torch.arange(12.0).view(3, 4)
    state = {
        "parts": [part.state_dict() for part in training],
        "views": [base, base.t()[1:, ::2]],
        "dtypes": [torch.arange(3).to(dtype) for dtype in DTYPES],
        "generator": torch.get_rng_state(),
        "draws": torch.rand(4),
    }
    torch.save(state, FOLDER / f"{release}-zip.pt")
    torch.save(state, FOLDER / f"{release}-legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(training, FOLDER / f"{release}.whole")
    torch.save([train_step(*training) for _ in range(2)], FOLDER / f"{release}.next")
    write_pickle(release)


def write_pickle(release):
    training = build()
    train_step(*training)
    base = torch.arange(12.0).view(3, 4)
    parts = {
        "training": pickle.dumps(training),
        "next": [train_step(*training) for _ in range(2)],
        "views": [base, base.t()[1:, ::2], base.view(torch.int32), base.storage(), base.untyped_storage()],
        "dtypes": [torch.arange(3).to(dtype) for dtype in (*DTYPES, torch.uint16)],
        "others": [base.max(0), base.shape, base.device, torch.empty(2, device="meta").untyped_storage()],
    }
    (FOLDER / f"{release}.pickle").write_bytes(pickle.dumps(parts))


def assert_goes_on_as_it_did(training, release):
    expected = torch.load(FOLDER / f"{release}.next")
    torch.testing.assert_close([train_step(*training) for _ in expected], expected, rtol=1e-3, atol=1e-3)


def test_there_are_files():
    assert {"0.1.0-zip.pt", "0.1.0-legacy.pt"} <= {path.name for path in FILES}
    assert (FOLDER / "0.1.0.pickle").exists()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_state_opens_whole(path):
    state, training = torch.load(path), build()
    for part, saved in zip(training, state["parts"], strict=True):
        part.load_state_dict(saved)
    assert_goes_on_as_it_did(training, path.name.split("-")[0])
    base, view = state["views"]
    base += 1
    assert view.tolist() == [[2, 10], [3, 11], [4, 12]]
    assert all(
        saved.equal(torch.arange(3).to(dtype)) for saved, dtype in zip(state["dtypes"], DTYPES, strict=True)
    )
    torch.set_rng_state(state["generator"])
    assert torch.rand(4).equal(state["draws"])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.whole")), ids=lambda path: path.name)
def test_whole_objects_open(path):
    training = torch.load(path, weights_only=False)
    model = training[0]
    assert model[4].weight is model[3].weight
    assert len({weight.untyped_storage().data_ptr() for weight in model[2].parameters()}) == 1
    assert_goes_on_as_it_did(training, path.stem)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.name)
def test_plain_pickles_open_whole(path):
    parts = pickle.loads(path.read_bytes())
    training = pickle.loads(parts["training"])
    assert training[0][4].weight is training[0][3].weight
    outputs = [train_step(*training) for _ in parts["next"]]
    torch.testing.assert_close(outputs, parts["next"], rtol=1e-3, atol=1e-3)
    base, view, bits, typed, untyped = parts["views"]
    base += 1
    assert view.tolist() == [[2, 10], [3, 11], [4, 12]] and bits.view(torch.float32).equal(base)
    assert typed.tolist() == list(range(1, 13)) and untyped.data_ptr() == base.data_ptr()
    for saved, dtype in zip(parts["dtypes"], (*DTYPES, torch.uint16), strict=True):
        assert (saved.dtype, saved.tolist()) == (dtype, torch.arange(3).to(dtype).tolist())
    largest, shape, device, meta = parts["others"]
    assert (largest.values.tolist(), shape, device) == ([8, 9, 10, 11], (3, 4), torch.device("cpu"))
    assert (meta.device.type, meta.nbytes()) == ("meta", 8)


STORED_FUNCTIONS = """
    _interop.from_numpy _defaults.set_num_threads _legacy_types.typename _printing.set_printoptions
    _switches.set_flush_denormal _tensor.is_tensor storage.is_storage random.manual_seed
"""


@pytest.mark.parametrize("stored", STORED_FUNCTIONS.split())
def test_functions_that_the_release_stored_by_a_private_name(stored):
    module, name = stored.split(".")
    function, written = getattr(torch, name), io.BytesIO()
    assert pickle.loads(f"cpenlight.{module}\n{name}\n.".encode()) is function
    assert "._" not in function.__module__
    torch.save(function, written, _use_new_zipfile_serialization=False)
    now, then = (f"c{home}\n{name}\n".encode() for home in ("torch", f"torch.{module}"))
    assert now in written.getvalue()
    assert torch.load(io.BytesIO(written.getvalue().replace(now, then)), weights_only=False) is function


@pytest.mark.parametrize("stored", ["_no_accelerator\nis_available", "onnx._state\nis_in_onnx_export"])
def test_queries_that_the_release_stored_by_a_private_name(stored):
    assert pickle.loads(f"cpenlight.{stored}\n.".encode())() is False
    written = io.BytesIO()
    torch.save(torch.is_tensor, written, _use_new_zipfile_serialization=False)
    then = written.getvalue().replace(b"ctorch\nis_tensor", f"ctorch.{stored}".encode())
    assert torch.load(io.BytesIO(then), weights_only=False)() is False


if __name__ == "__main__":
    write(sys.argv[1])


def test_a_pickle_of_default_restore_location_opens():
    stored = b"cpenlight.serialization._load\ndefault_restore_location\n."
    assert pickle.loads(stored) is torch.serialization.default_restore_location
