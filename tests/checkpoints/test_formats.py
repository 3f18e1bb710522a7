"""Files from early releases, other devices, other machines and safetensors."""

import contextlib
import io
import pickle
import random
import struct
import tarfile

import numpy as np
import pytest
import safetensors.numpy

import penlight as torch
from penlight._cli.inspect import summary
from tests.checkpoints import early
from tests.checkpoints.test_loading import REFUSALS, load, mutated, saved

ARRAYS = {
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3),
    "flags": np.array([True, False, True]),
    "scalar": np.array(7, dtype=np.int16),
    "empty": np.zeros((0, 4), dtype=np.float64),
    "wide": np.array([2**63], dtype=np.uint64),
}


@pytest.mark.parametrize("weights_only", [True, False])
def test_a_download_in_the_tar_format(tmp_path, weights_only):
    (path := tmp_path / "old.pth").write_bytes(early.tar_checkpoint())
    state = torch.hub.load_state_dict_from_url(path.as_uri(), tmp_path / "cache", weights_only=weights_only)
    assert {name: x.tolist() for name, x in state.items()} == {
        "w": [1, 2, 3],
        "p": [2, 3],
        "m": [[4, 6], [5, 7]],
    }
    state["w"].zero_()
    assert isinstance(state["p"], torch.nn.Parameter) and state["p"].tolist() == [0, 0]
    assert (summary(str(path))["format"], len(summary(str(path))["tensors"])) == ("tar", 3)


def test_a_tar_archive_of_other_files_is_named():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:") as archive:
        archive.addfile(tarfile.TarInfo("weights.pth"))
    with pytest.raises(RuntimeError, match="unpack it"):
        load(stream.getvalue())


@pytest.mark.parametrize("name", early.TENSORS)
def test_tensors_as_early_releases_pickled_them(name):
    pickled, expected = early.TENSORS[name]
    tensor = load(early.holding(pickled), weights_only=name not in ("variable", "from-type"))
    assert (tensor.tolist(), (type(tensor).__name__, tensor.requires_grad)) == ([1, 2, 3], expected)


def test_big_endian_numbers(tmp_path):
    (tmp_path / "big.pt").write_bytes(early.big_endian_checkpoint())
    for mmap in (False, True):
        assert [x.tolist() for x in torch.load(tmp_path / "big.pt", mmap=mmap)] == [
            [1, 2, 3],
            [4, -5],
            [6 + 7j],
        ]
    untyped = early.storage("UntypedStorage", count=4, module="torch.storage")
    geometry = map(early.plain, (0, (2,), (1,), False, None))
    tensor = early.call(
        "torch._utils", "_rebuild_tensor_v3", untyped, *geometry, early.named("torch", "uint16")
    )
    twice = early.holding(early.tuple_of(tensor, tensor), "big", [struct.pack(">2H", 1, 515)])
    assert [x.tolist() for x in load(twice)] == [[1, 515]] * 2


def test_legacy_headers_of_other_machines_and_protocols():
    content = saved(torch.arange(3), zipped=False)
    magic = pickle.loads(content)
    for old, new in [(b"\x88", b"\x89"), (pickle.dumps(magic, 2), pickle.dumps(magic, 1))]:
        assert old in content and load(content.replace(old, new, 1)).tolist() == [0, 1, 2]


def test_text_from_python_2_asks_for_its_encoding():
    content = early.holding(b"U\x04caf\xe9")
    with pytest.raises(UnicodeDecodeError, match="latin1"):
        load(content)
    assert load(content, encoding="latin1") == "café"


class FromDevice:
    def __init__(self, data):
        self.data = data

    def __reduce__(self):
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, (self.data, torch.bfloat16, "xla:0", True)


@pytest.mark.parametrize("from_numpy", [True, False])
def test_a_tensor_from_a_device_without_storages(from_numpy):
    content = saved(
        FromDevice(np.ones(2, np.float32) if from_numpy else torch.ones(2)), zipped=not from_numpy
    )
    if from_numpy:
        content = content.replace(b"_from_cpu_tensor", b"_from_numpy")
    for mapping in ("cpu", {"xla:0": "cpu"}, lambda storage, _: storage):
        tensor = load(content, mapping, weights_only=not from_numpy)
        assert (tensor.tolist(), tensor.dtype, tensor.requires_grad) == ([1, 1], torch.bfloat16, True)
    assert load(content, "meta", weights_only=not from_numpy).is_meta
    with pytest.raises(RuntimeError, match="map_location='cpu'"):
        load(content, weights_only=not from_numpy)


def test_a_tensor_from_a_device_cannot_ask_for_more_than_its_data():
    with pytest.raises(RuntimeError, match="more elements"):
        load(saved(FromDevice(torch.ones(1).expand(1 << 40))), "cpu")


@pytest.mark.parametrize("mmap", [False, True])
def test_safetensors(tmp_path, mmap):
    safetensors.numpy.save_file(ARRAYS, path := tmp_path / "m.safetensors", metadata={"format": "pt"})
    state = torch.load(path, mmap=mmap)
    assert state.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(state[name].numpy(), array, strict=True)
    state["matrix"].zero_()
    assert torch.load(path)["matrix"].sum() == 15 and torch.load(path, "meta")["matrix"].is_meta
    assert len(summary(str(path))["tensors"]) == len(ARRAYS)


def test_a_checkpoint_that_is_only_named_like_safetensors(tmp_path):
    torch.save([1], tmp_path / "m.safetensors")
    assert torch.load(tmp_path / "m.safetensors") == [1]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b'{"a":{"dtype":"F32","shape":[1099511627776],"data_offsets":[0,4398046511104]}}', "do not fill"),
        (b'{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}', "shape needs"),
        (b'{"a":{"dtype":"F4","shape":[8],"data_offsets":[0,4]}}', "'F4', a dtype"),
        (b'{"a":' + b"[" * 100_000, "damaged"),
    ],
    ids=["huge", "short", "float4", "deep"],
)
def test_safetensors_that_cannot_be_read(table, cause):
    with pytest.raises(RuntimeError, match=cause):
        load(struct.pack("<Q", len(table)) + table + bytes(4))


@pytest.mark.parametrize("kind", ["tar", "safetensors"])
def test_damaged_files_load_or_are_refused(kind):
    content = early.tar_checkpoint().rstrip(b"\0") if kind == "tar" else safetensors.numpy.save(ARRAYS)
    for length in range(0, len(content), 7):
        with pytest.raises(REFUSALS):
            load(content[:length])
    rng, content = random.Random(0), content + bytes(2048 * (kind == "tar"))
    for _ in range(500):
        start = rng.choice([1536, 2560, 3584]) if kind == "tar" else rng.randrange(len(content) - 100)
        damaged = mutated(rng, content[start : start + 100])[:100].ljust(100, b"\0")
        with contextlib.suppress(*REFUSALS):
            load(content[:start] + damaged + content[start + 100 :])
