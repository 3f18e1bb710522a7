"""Saving, loading and freezing. tests/parity/test_torchscript.py exchanges such files with PyTorch."""

import copy
import io
import weakref

import pytest

import penlight as torch
from penlight import jit, nn
from tests.jit.archives import as_from_cpp, with_forward
from tests.jit.exchange import behaviour, built, difference, plain
from tests.jit.programs import SCRIPTS, Collections, Raising, Stepping, arguments

X = torch.ones(3, 4)


def reloaded(model, **options):
    return jit.load(io.BytesIO(jit.script(model).save_to_buffer()), **options)


# The other programs show where TorchScript's numbers, text and errors are not Python's.
@pytest.mark.parametrize("name", [x for x in SCRIPTS if "(" in x or x in ("Stepping", "Exits")])
def test_a_file_does_what_the_module_does(name):
    expected = behaviour(built(name), name)
    found = behaviour(reloaded(built(name)), name)
    assert difference(found[:2], expected[:2]) is None


@pytest.mark.parametrize("name", ["Containers", "Classes", "Packing", "Collections", "Packed"])
def test_a_loaded_module_saves_again_and_copies(name):
    model, call = reloaded(built(name)), arguments(SCRIPTS[name][1][0])
    model(*call)
    copies = reloaded(model), copy.deepcopy(model)
    expected = plain(model(*call))
    assert [plain(each(*call)) for each in copies] == [expected] * 2


class Around(nn.Module):
    def __init__(self, *parts):
        super().__init__()
        self.first, self.second = parts

    def forward(self, x):
        return self.second(self.first(x)) + self.first.calls


def test_loaded_and_traced_parts_go_into_a_new_file():
    model = Around(reloaded(Stepping()), jit.trace(nn.Linear(4, 2), X))
    assert torch.equal(reloaded(model)(X), model(X))


def test_a_loaded_module_is_a_module():
    model = reloaded(nn.Sequential(nn.Linear(4, 4), nn.Dropout(1.0)))
    assert isinstance(model, jit.ScriptModule) and list(model.state_dict()) == ["0.weight", "0.bias"]
    assert not model(X).any() and model.eval()(X).any() and not model[1].training
    model.load_state_dict({"0.weight": torch.eye(4), "0.bias": torch.zeros(4)})
    assert torch.equal(model.double()(input=X.double()), X.double())
    model(X.double()).sum().backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert model[0].bias.tolist() == [-3] * 4
    assert "aten::linear" in str(model.graph) and "def forward" in model.code


def test_a_setting_that_python_changes_takes_effect():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.inner = 2, nn.Linear(4, 4)

        def forward(self, x):
            return self.inner(x) * self.gain

    model = reloaded(Scaled())
    before, model.gain = model(X), 4
    assert torch.equal(model(X), before * 2)
    other = copy.deepcopy(model.inner).requires_grad_(False)
    other.weight.zero_(), other.bias.zero_()
    model.inner = other
    assert not model(X).any()
    with pytest.raises(RuntimeError, match="gain"):
        model.gain = "four"


@pytest.mark.parametrize("args", [(), (X, "a"), (X, 1, 1), ([X], "a", 0), (X, "a", 0, 0), (X, "a", 0.5)])
def test_wrong_arguments_are_refused(args):
    with pytest.raises(RuntimeError, match="forward"):
        reloaded(Collections())(*args)


def test_errors_have_pytorchs_types():
    with pytest.raises(jit.Error, match="ValueError: rank 2 is wrong"):
        reloaded(Raising())(X)
    with pytest.raises(RuntimeError, match="aten::select"):
        with_forward("return torch.select(x, 0, 9)")(X)
    with pytest.raises(NotImplementedError, match="aten::absent"):
        with_forward("return torch.absent(x)")(X)
    with pytest.raises(ValueError, match="nowhere"):
        jit.load("nowhere.pt")


def failing(x):
    with torch.no_grad():
        return x[9]


def test_an_error_leaves_a_with_block():
    with pytest.raises(RuntimeError):
        reloaded(failing)(X)
    assert torch.is_grad_enabled()


def test_a_tensor_is_freed_after_its_last_use():
    seen = []

    def watch(x):
        seen.append([each() is not None for each in refs])
        refs.append(weakref.ref(x))
        return x + 1

    refs = []
    with torch.library._scoped_library("script_memory", "DEF") as library:
        library.define("watch(Tensor x) -> Tensor")
        library.impl("watch", watch, "CPU")
        with_forward(
            "a = x + 1\n" + "".join(f"{y} = ops.script_memory.watch({x})\n" for x, y in ("ab", "bc", "cd"))
        )(X)
    assert seen[-1] == [False, False]


def test_early_files_divide_integers_as_they_did():
    sevens = torch.tensor([7])
    assert [with_forward("return torch.div(x, 2)", version=v)(sevens).item() for v in ("3", "4")] == [3, 3.5]


def test_extra_files_and_map_location(tmp_path):
    jit.save(jit.script(nn.Linear(2, 2)), tmp_path / "m.pt", {"notes é": "é", "raw": b"\xff"})
    extra = {"notes é": "", "raw": "", "absent": "old"}
    assert jit.load(tmp_path / "m.pt", "meta", extra).weight.is_meta
    assert extra == {"notes é": "é".encode(), "raw": b"\xff", "absent": b""}


def test_an_archive_from_cpp_gives_its_tensors():
    assert {key: x.tolist() for key, x in jit.load(as_from_cpp()).eval().state_dict().items()} == {
        "0.weight": [1, 2]
    }


def test_load_passes_an_archive_on_only_if_it_may_run_code():
    content = jit.script(nn.ReLU()).save_to_buffer()
    with pytest.raises(RuntimeError, match=r"jit\.load"):
        torch.load(io.BytesIO(content))
    with pytest.warns(UserWarning, match=r"jit\.load"):
        assert torch.equal(torch.load(io.BytesIO(content), weights_only=False)(X), X)


def test_a_frozen_module_has_no_parameters_and_no_mode():
    model = jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()))
    with pytest.raises(RuntimeError, match="eval"):
        jit.freeze(model)
    frozen = jit.optimize_for_inference(model)
    for each in (frozen, reloaded(frozen).train()):
        assert not each.state_dict() and not each(X).requires_grad and torch.equal(each(X), model(X))
    assert list(jit.freeze(model[0], ["bias"]).state_dict()) == ["bias"]


def test_names_and_strings_stay_text():
    odd = 'a"\n] = 1 é'
    model = nn.Sequential()
    model.add_module(odd, nn.Linear(4, 1))
    model.note = odd
    loaded = reloaded(model)
    assert torch.equal(loaded(X), model(X)) and loaded.note == odd and odd in dict(loaded.named_children())


GLOBAL = []


def with_try(x):
    try:
        return x
    except ValueError:
        return -x


def with_numpy(x):
    return torch.from_numpy(x.numpy())


def with_lambda(x):
    return (lambda: x)()


def with_global(x):
    GLOBAL.append(1)
    return x


def with_recursion(x):
    return x if x.sum() > 9 else with_recursion(x + 1)


@jit.ignore
def left_to_python(x):
    return x


def with_ignored(x):
    return left_to_python(x)


def with_varargs(*xs):
    return xs[0]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (with_try, "try statement"),
        (with_numpy, r"numpy\(\)"),
        (with_lambda, "lambda"),
        (with_global, "outside the module"),
        (with_recursion, "recursion"),
        (with_ignored, "left_to_python"),
        (with_varargs, r"\*xs"),
    ],
)
def test_what_cannot_be_saved_is_named_and_nothing_is_lost(function, name, tmp_path):
    (path := tmp_path / "m.pt").write_bytes(b"old")
    scripted = jit.script(function)
    assert scripted(X).shape == X.shape and not hasattr(scripted, "graph")
    with pytest.raises(RuntimeError, match=rf"(?s){name}.*test_files\.py:\d+"):
        scripted.save(path)
    assert path.read_bytes() == b"old" and len([*tmp_path.iterdir()]) == 1


def test_hooks_are_refused():
    with pytest.raises(RuntimeError, match="hooks"):
        reloaded(built("hooked"))


def test_a_subclass_of_script_module_saves():
    class Typed(jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.seen = jit.Attribute([], list[int])

        @jit.script_method
        def forward(self, count):
            # type: (int) -> list[int]
            self.seen.append(count)
            return self.seen

    assert reloaded(Typed())(3) == [3] and "append" in Typed().code
