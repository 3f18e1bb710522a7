import contextlib
import gc
import io
import pickle
import random
import types
import weakref
import zipfile

import pytest

import penlight as torch
from penlight import nn

REFUSALS = (RuntimeError, pickle.UnpicklingError, EOFError)


def saved(value, zipped=True):
    stream = io.BytesIO()
    torch.save(value, stream, _use_new_zipfile_serialization=zipped)
    return stream.getvalue()


def rewritten(content, change, compression=zipfile.ZIP_STORED):
    """The archive with `change` applied to its pickle, and checksums that match."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(stream, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return stream.getvalue()


def load(content, *args, **options):
    return torch.load(io.BytesIO(content), *args, **options)


def zip_of(*names):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), b"")
    return stream.getvalue()


def load_pickle(pickled):
    return load(rewritten(saved(0), lambda _: b"\x80\x02" + pickled + b"."))


def test_map_location():
    on_gpu = rewritten(saved(torch.ones(2)), lambda data: data.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0"))
    for mapping in ("cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, location: storage):
        assert load(on_gpu, mapping).tolist() == [1, 1]
    assert load(on_gpu, "meta").is_meta
    for mapping in (None, "cuda", {"cuda:1": "cpu"}, lambda storage, location: None):
        with pytest.raises(RuntimeError, match="map_location='cpu'"):
            load(on_gpu, mapping)


def test_a_map_location_function_can_restore_and_its_errors_are_its_own():
    restore = torch.serialization.default_restore_location
    assert load(saved(torch.ones(2)), lambda storage, _: restore(storage, "meta")).is_meta
    with pytest.raises(KeyError):
        load(saved(torch.ones(2)), lambda _, location: {}[location])


def test_an_archive_that_was_zipped_again_with_compression(tmp_path):
    (tmp_path / "state.pt").write_bytes(rewritten(saved(torch.arange(9)), bytes, zipfile.ZIP_DEFLATED))
    assert torch.load(tmp_path / "state.pt", mmap=True).tolist() == list(range(9))


class Settings:
    rate = 0


def test_only_allowed_classes_load():
    settings = Settings()
    settings.rate = 3
    with pytest.raises(pickle.UnpicklingError, match=r"Settings.*add_safe_globals"):
        load(saved(settings))
    with torch.serialization.safe_globals([Settings]):
        assert load(saved(settings)).rate == 3
    assert torch.serialization.get_safe_globals() == []
    torch.serialization.add_safe_globals([nn.Linear])
    try:
        assert load(saved(nn.Linear(2, 3))).out_features == 3
    finally:
        torch.serialization.clear_safe_globals()


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_from_the_file_runs(tmp_path, zipped):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(pickle.UnpicklingError):
        load(saved(Touch(), zipped))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (b")" + b"\x85" * 100_000, "deep"),
        (b")" + b"2\x86" * 60, "items"),
        (b"Nr\xff\xff\xff\x7f", "numbers an object"),
        (b"\x8e" + (1 << 40).to_bytes(8, "little"), "truncated"),
        (b"c__builtin__\nbytearray\n\x8a\x06\0\0\0\0\0\x01\x85R", "no pickler"),
        (b"ctorch\nTensor\n\x8a\x06\0\0\0\0\0\x01\x85R", "would call"),
        (b"ctorch.serialization\n_get_layout\nU\x0dtorch.strided\x85R}b", "would modify"),
        (b"ctorch\nfloat32\nN}X\x08\0\0\0itemsizeK\x01s\x86b", "would modify"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(pickled, cause):
    with pytest.raises(pickle.UnpicklingError, match=cause):
        load_pickle(pickled)


def test_tensors_cannot_reach_beyond_their_data():
    content = saved(torch.ones(77))
    for place, cause in [(0, "should hold"), (1, "needs")]:

        def enlarge(data, place=place):
            parts = data.split(b"K\x4d")
            return (
                b"K\x4d".join(parts[: place + 1])
                + b"\x8a\x06\0\0\0\0\0\x01"
                + b"K\x4d".join(parts[place + 1 :])
            )

        with pytest.raises(RuntimeError, match=cause):
            load(rewritten(content, enlarge))
    with pytest.raises(RuntimeError, match="more bytes than the file has"):
        load(saved(torch.ones(77), zipped=False).replace(b"K\x4dN", b"\x8a\x06\0\0\0\0\0\x01N"))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"\x80\0\0\0\0\0\0\0" + b'{"weight": {}}', "safetensors"),
        (pickle.dumps(list(range(30))), "plain pickle"),
        (b"", "empty"),
        (zip_of("m/archive_format", "m/models/model.json", "m/data/weights/weight_0"), r"\.pt2 program"),
        (zip_of("serialized_exported_program.json", "serialized_state_dict.pt"), r"\.pt2 program"),
        (zip_of("m/.data/extern_modules", "m/model/data.pkl"), "torch.package"),
        (zip_of("a.npy", "b.npy"), "numpy.load"),
        (zip_of("README", "weights.pth"), "unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_name(content, name):
    with pytest.raises(REFUSALS, match=name):
        load(content)


def sample_state():
    layer = nn.BatchNorm1d(2)
    return {
        "model": layer.state_dict(),
        "weight": layer.weight,
        "views": [layer.bias.data[1:], 2.5, torch.Size([1])],
    }


@pytest.mark.parametrize("zipped", [True, False])
def test_every_truncation_is_refused(zipped):
    content = saved(sample_state(), zipped)
    for length in range(0, len(content), 3):
        with pytest.raises(REFUSALS):
            load(content[:length])


def mutated(rng, content):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data))
        other = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice(
            [rng.randbytes(1), b"\xff" * 4, b"\0", data[other : other + 9]]
        )
    return bytes(data)


@pytest.mark.parametrize("part", ["zip", "pickle", "legacy"])
def test_fuzzed_files_load_or_are_refused(part):
    rng, content, refused = random.Random(0), saved(sample_state(), part != "legacy"), 0
    for _ in range(1000):
        damaged = (
            rewritten(content, lambda data: mutated(rng, data)) if part == "pickle" else mutated(rng, content)
        )
        refused += 1
        with contextlib.suppress(*REFUSALS):
            load(damaged)
            refused -= 1
    assert refused > 500


@pytest.mark.parametrize("zipped", [True, False])
def test_loaded_memory_is_freed_without_the_cycle_collector(tmp_path, zipped):
    torch.save(torch.ones(3), tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
    gc.disable()
    try:
        storage = weakref.ref(torch.load(tmp_path / "x.pt").untyped_storage())
        assert storage() is None
    finally:
        gc.enable()


def test_the_names_that_a_file_needs_allowed_are_listed(tmp_path):
    torch.save([torch.nn.Linear(2, 2), torch.ones(1)], tmp_path / "x.pt")
    assert torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "x.pt") == [
        "torch.nn.modules.linear.Linear"
    ]


def test_large_storages_are_read_ahead_and_checked(tmp_path):
    state = [torch.rand(size) for size in (300_000, 5, 400_000, 300_000, 270_000, 7, 500_000, 300_000)]
    torch.save(state, tmp_path / "large.pt")
    assert all(map(torch.equal, torch.load(tmp_path / "large.pt"), state))
    content = bytearray((tmp_path / "large.pt").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "large.pt").write_bytes(content)
    with pytest.raises(RuntimeError, match="checksum"):
        torch.load(tmp_path / "large.pt")


class RolloutStorage:
    pass


def test_an_allowed_class_may_be_named_like_a_storage():
    with torch.serialization.safe_globals([RolloutStorage]):
        assert isinstance(load(saved(RolloutStorage())), RolloutStorage)


def test_a_trusted_file_cannot_nest_tuples_past_the_stack():
    content = rewritten(saved(0), lambda _: b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.")
    with pytest.raises(pickle.UnpicklingError, match="deep"):
        load(content, weights_only=False)


@pytest.mark.parametrize("weights_only", [True, False])
def test_tensors_that_penlight_lacks_are_refused_by_kind(weights_only):
    content = saved(torch.ones(2, dtype=torch.uint16))
    for old, new, kind in [
        (b"_rebuild_tensor_v3", b"_rebuild_nested_tensor", "nested tensors"),
        (b"torch.storage\nUntypedStorage", b"torch\nQUInt4x2Storage", "4-bit quantized tensors"),
        (b"uint16", b"float4_e2m1fn_x2", "float4_e2m1fn_x2, a dtype"),
    ]:
        changed = rewritten(content, lambda data, old=old, new=new: data.replace(old, new))
        with pytest.raises(REFUSALS, match=kind):
            load(changed, weights_only=weights_only)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_copy_that_map_location_makes_has_the_values(zipped):
    loaded = load(saved(torch.arange(900.0) + 0.25, zipped), lambda storage, _: storage.clone())
    assert loaded.equal(torch.arange(900.0) + 0.25)


@pytest.mark.parametrize("base", [pickle.Unpickler, pickle._Unpickler])
@pytest.mark.parametrize("by_super", [True, False])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_users_unpickler_is_shown_the_names_in_the_file(base, by_super, zipped):
    allowed, asked = {("collections", "OrderedDict"), ("torch._utils", "_rebuild_tensor_v2")}, set()

    class Strict(base):
        def find_class(self, module, name):
            asked.add((module, name))
            if (module, name) not in allowed:
                raise AttributeError(f"{module}.{name} is not allowed")
            return super().find_class(module, name) if by_super else base.find_class(self, module, name)

    options = {"pickle_module": types.SimpleNamespace(Unpickler=Strict), "weights_only": False}
    assert load(saved({"w": torch.ones(2)}, zipped), **options)["w"].tolist() == [1, 1]
    assert asked == allowed
    with pytest.raises(AttributeError, match=r"torch\.nn\.modules\.linear\.Linear is not allowed"):
        load(saved(nn.Linear(1, 1), zipped), **options)


def test_a_program_can_rebuild_a_subclass_from_a_function_of_its_own():
    class Marked(torch.Tensor):
        pass

    made = torch._tensor._rebuild_from_type_v2(lambda: torch.ones(2), Marked, (), {"mark": 3})
    assert (type(made), made.tolist(), made.mark) == (Marked, [1, 1], 3)


@pytest.mark.parametrize("module", [b"_tensor", b"_utils"])
def test_a_checkpoint_cannot(module):
    call = b"ctorch.%s\n_rebuild_from_type_v2\n(ctorch\nTensor\nctorch\nTensor\n)NtR" % module
    with pytest.raises(REFUSALS, match="not a function that rebuilds a tensor"):
        load_pickle(call)
