"""`.pt2` files keep a program whole, and a file that is damaged or hostile is refused."""

import io
import json
import random
import zipfile

import pytest

import penlight as torch
from penlight import nn
from penlight.export import Dim, export, load, save
from penlight.testing import assert_close
from tests.export.test_export import BOTH, by_values, calling, module_of, with_symbols

MODEL = "archive/models/model.json"


def saved(program, **options):
    save(program, stream := io.BytesIO(), **options)
    return io.BytesIO(stream.getvalue())


def rewritten(stream, change=lambda name, content: content, prefix=""):
    result = io.BytesIO()
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(prefix + name, change(name, source.read(name)))
    return result


def edited(stream, edit):
    def change(name, content):
        if name == MODEL:
            edit(model := json.loads(content))
            return json.dumps(model)
        return content

    return rewritten(stream, change)


@pytest.fixture(scope="module")
def file():
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layer(x).view(x.size(0) * 2),))

    return saved(
        export(module_of(forward, layer=nn.Linear(3, 2)), (torch.ones(2, 3),), dynamic_shapes=[{0: Dim("n")}])
    )


@pytest.mark.parametrize(
    "function", [by_values, with_symbols, lambda x: x.masked_fill(x > 0, -torch.inf) * 1j]
)
def test_a_program_survives_two_saves(function):
    program, x = export(calling(function), (torch.ones(2, 6),), dynamic_shapes=BOTH), torch.randn(5, 7)
    assert_close(load(saved(load(saved(program)))).module()(x), function(x), equal_nan=True)


def test_state_and_extra_files(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)).bfloat16().eval()
    model[2].weight, x = model[0].weight, torch.randn(4, 3).bfloat16()
    model.register_buffer("spare", torch.ones(0), persistent=False)
    save(export(model, (x,)), tmp_path / "model.pt2", extra_files={"notes/é.txt": "übrig"})
    extras = {}
    program = load(tmp_path / "model.pt2", extra_files=extras)
    module = program.module()
    assert extras == {"notes/é.txt": "übrig"}
    assert module.get_parameter("2.weight") is module.get_parameter("0.weight")
    assert_close(
        (module.state_dict(), module(x), program.example_inputs), (model.state_dict(), model(x), ((x,), {}))
    )
    assert_close(program.run_decompositions().module()(x), model(x), rtol=0.05, atol=0.05)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(b"old")
    program = export(calling(torch.sin), (torch.ones(2),))
    program.graph.find_nodes(op="call_function")[0].target = lambda x: x
    with pytest.raises(NotImplementedError, match="ATen has no name"):
        save(program, path)
    assert path.read_bytes() == b"old"


def test_a_file_that_was_zipped_again(file):
    x = torch.randn(4, 3)
    assert_close(load(rewritten(file, prefix="outer folder/")).module()(x), load(file).module()(x))


def test_other_files_are_named():
    torch.save({"weight": torch.ones(1)}, checkpoint := io.BytesIO())
    with pytest.raises(RuntimeError, match="checkpoint"):
        load(checkpoint)
    with pytest.raises(zipfile.BadZipFile):
        load(io.BytesIO(b"version https://git-lfs"))


def nodes(model):
    return model["graph_module"]["graph"]["nodes"]


def nest(model):
    call = next(node for node in nodes(model) if node["target"].endswith("cond"))
    graph = call["inputs"][1]["arg"]["as_graph"]["graph"]
    for _ in range(40):
        inner = {"as_graph": {"name": "inner", "graph": {**graph, "nodes": [call]}}}
        call = {**call, "inputs": [{"name": "", "arg": inner}]}
    nodes(model).append(call)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: nodes(model)[0].update(target="os.system"),
        lambda model: nodes(model)[0].update(target="torch.ops.aten.from_file.default"),
        lambda model: nodes(model)[0].update(target="torch.ops.aten.add.__class__"),
        lambda model: nodes(model)[0]["inputs"][0].update(arg={"as_string": "text"}),
        lambda model: model.update(guards_code=["__import__('os').abort()"]),
        lambda model: model.update(guards_code=["L['x'].__class__.__base__"]),
        lambda model: model.update(guards_code=["-" * 10_000 + "1"]),
        lambda model: model["schema_version"].update(major=9),
        nest,
    ],
)
def test_hostile_files_are_refused(file, edit):
    with pytest.raises(RuntimeError):
        load(edited(file, edit))


def test_text_in_a_file_stays_text(file, capsys):
    payload = "x\"); print('ran'); (\""

    def change(name, content):
        text = content.decode() if name == MODEL else ""
        text = text.replace('"name": "linear"', json.dumps({"name": payload})[1:-1])
        return text.replace('"linear": {', json.dumps(payload) + ": {").replace("Mul(", "print(") or content

    x = torch.randn(4, 3)
    program = load(rewritten(file, change))
    assert_close(program.module()(x), load(file).module()(x))
    assert "print(2, s0)" in str(program) and not capsys.readouterr().out


def test_pytorchs_conditions_are_interpreted(file):
    conditions = ["math.ceil(L['x'].size()[0] / 2) == 2 and max(2, L['x'].size()[0] ** 2) % 2 != 0"]
    program = load(edited(file, lambda model: model.update(guards_code=conditions)))
    assert program.module()(torch.ones(3, 3)).shape == (6,)
    with pytest.raises(AssertionError, match="Guard failed"):
        program.module()(torch.ones(4, 3))
    assert program.module(check_guards=False)(torch.ones(4, 3)).shape == (8,)


def test_damage_at_random(file):
    rng, refused = random.Random(0), 0

    def damage(value):
        places = list(value if isinstance(value, dict) else range(len(value)))
        if places and isinstance(value[place := rng.choice(places)], dict | list) and rng.random() < 0.9:
            damage(value[place])
        elif places:
            value[place] = rng.choice([None, -1, 2**70, 1e308, "", "a.b", [], {}, True])

    def change(name, content):
        if not name.endswith(".json") or rng.random() < 0.3:
            return content
        damage(value := json.loads(content))
        return json.dumps(value)

    for _ in range(300):
        try:
            load(rewritten(file, change))
        except RuntimeError:
            refused += 1
    assert refused > 100
