"""An exported program does what its model does, at every size that it accepts."""

import copy
import dataclasses
import math
from collections import namedtuple

import pytest

import penlight as torch
from penlight import nn
from penlight.export import AdditionalInputs, Dim, ShapesCollection, default_decompositions, export
from penlight.nn import functional as F
from penlight.testing import assert_close

aten = torch.ops.aten
BOTH = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


def module_of(function, **members):
    """`function` is its forward."""
    model = type("Model", (nn.Module,), {"forward": function})()
    for name, member in members.items():
        model.register_buffer(name, member) if type(member) is torch.Tensor else setattr(model, name, member)
    return model


def calling(function):
    return module_of(lambda self, x: function(x))


def targets(program):
    return [node.target for node in program.graph.nodes if node.op == "call_function"]


def test_the_graph_and_its_signature():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(4, 2))
    program = export(model.eval(), (torch.randn(2, 3, 3, 3),), dynamic_shapes=({0: Dim("batch", max=9)},))
    assert targets(program) == [
        aten.conv2d.default,
        aten.batch_norm.default,
        aten.relu_.default,
        aten.flatten.using_ints,
        aten.linear.default,
    ]
    signature = program.graph_signature
    assert signature.parameters == tuple(dict(model.named_parameters()))
    assert signature.inputs_to_buffers["b_1_running_var"] == "1.running_var"
    assert (signature.user_inputs, signature.user_outputs) == (("input",), ("linear",))
    assert program.state_dict.keys() == model.state_dict().keys() == program.module().state_dict().keys()
    assert program.range_constraints == {"batch": (0, 9)}
    assert 'linear: "f32[batch, 2]"' in str(program) and "batch: VR[0, 9]" in str(program)
    x = torch.randn(7, 3, 3, 3)
    for module in (program.module(), copy.deepcopy(program).module(), copy.deepcopy(program.module())):
        assert_close(module(x), model(x))
    assert_close(program.graph_module(*program.parameters(), *program.buffers(), x)[0], model(x))
    assert_close(torch.fx.Interpreter(program.module()).run(x), model(x))


def test_an_edited_module_runs_its_new_graph():
    module = export(calling(torch.sin), (torch.ones(2),)).module()
    module.graph.find_nodes(op="call_function")[0].target = aten.cos.default
    module.recompile()
    assert_close(module(torch.zeros(2)), torch.ones(2))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda module: module(torch.ones(10, 4), 2), AssertionError),
        (lambda module: module(torch.ones(2, 4), 2), AssertionError),
        (lambda module: module(torch.ones(3, 5), 2), AssertionError),
        (lambda module: module(torch.ones(3, 4, 1), 2), AssertionError),
        (lambda module: module(torch.ones(3, 4), 3), AssertionError),
        (lambda module: module(torch.ones(3, 4).double(), 2), RuntimeError),
        (lambda module: module([torch.ones(3, 4)], 2), ValueError),
        (lambda module: module(torch.ones(3, 4), n=2), ValueError),
        (lambda module: module.eval(), NotImplementedError),
    ],
)
def test_the_module_checks_its_arguments(call, error):
    axes = {"x": {0: Dim("batch", min=3, max=9)}, "n": None}
    module = export(module_of(lambda self, x, n: x * n), (torch.ones(3, 4), 2), dynamic_shapes=axes).module()
    assert_close(module(torch.ones(9, 4), 2), torch.full((9, 4), 2.0))
    with pytest.raises(error):
        call(module)


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


def nested(self, pair, count, *rest, box, **options):
    total = pair.left[:count].sum() + pair.right + rest[0]["a"] + box.content * options["gain"]
    return {"total": Box(total), "rows": (pair.left.size(0), None, "text")}


def nested_call(size, count):
    pair = Pair(torch.randn(2 * size + 1), torch.randn(size))
    return (pair, count, {"a": torch.randn(size)}), {"gain": torch.randn(1), "box": Box(torch.randn(size))}


@pytest.mark.parametrize("form", ["dict", "tuple", "collection", "examples"])
@pytest.mark.parametrize("strict", [False, True])
def test_nested_arguments_and_each_form_of_dynamic_shapes(form, strict):
    model, (args, kwargs), size = module_of(nested), nested_call(3, 2), Dim("size")
    shapes = {"pair": Pair([2 * size + 1], {-1: size}), "count": Dim.DYNAMIC, "rest": ({"a": [size]},)}
    shapes |= {"box": [[size]], "options": {"gain": None}}
    if form == "tuple":
        shapes = tuple(shapes.values())
    elif form == "collection":
        shapes = ShapesCollection()
        for tensor in (*args[0], args[2]["a"], kwargs["box"].content):
            shapes[tensor] = [Dim.AUTO]
    elif form == "examples":
        shapes = AdditionalInputs()
        shapes.add(*nested_call(4, 3))
    module = export(model, args, kwargs, dynamic_shapes=shapes, strict=strict).module()
    args, kwargs = nested_call(5, 2 if form == "collection" else 4)
    found, expected = module(*args, **dict(reversed(kwargs.items()))), model(*args, **kwargs)
    assert_close(found["total"].content, expected["total"].content)
    assert found["rows"] == (11, None, "text")


@pytest.mark.parametrize(
    ("function", "shapes", "reason"),
    [
        (lambda x: x * int(x.size(0)), ({0: Dim("n")},), "dynamic size n"),
        (lambda x: x / math.log(x.size(0)), ({0: Dim.DYNAMIC},), "fixed number"),
        (lambda x: x if x.size(0) == 3 else -x, ({0: Dim.DYNAMIC},), "make the axis static"),
        (lambda x: x if x.size(0) > 4 else -x, ({0: Dim("n", max=9)},), "n <= 4"),
        (lambda x: x if x.sum() > 0 else -x, None, "control flow depends"),
        (lambda x: x * float(x.sum()), None, r"float\(\)"),
        (lambda x: x, {"y": None}, "an entry for each"),
        (lambda x: x, ({0: "n"},), "None or a Dim"),
        (lambda x: x, ({2: Dim("n")},), "2 dimensions"),
        (lambda x: x, ({0: Dim("n", min=5)},), "contradicts"),
        (lambda x: x.add_(TOTAL.add_(1)), None, "neither an input nor one of its own"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.sum, (x,)), None, "ranks"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.sin_, (x,)), None, "from outside it"),
    ],
)
def test_refusals(function, shapes, reason):
    with pytest.raises(RuntimeError, match=reason):
        export(calling(function), (torch.ones(3, 4),), dynamic_shapes=shapes)
    assert TOTAL == 0 and not torch.compiler.is_exporting()


TOTAL = torch.zeros(1)


def test_auto_is_as_dynamic_as_the_model_allows():
    model = calling(lambda x: x[:, : x.size(1) // 2] * int(x.size(0)) if x.size(1) % 2 == 0 else x)
    program = export(model, (torch.ones(3, 4),), dynamic_shapes=([Dim.AUTO, Dim.AUTO],))
    assert list(program.range_constraints) == ["x_dim1"]
    assert_close(program.module()(torch.ones(3, 10)), model(torch.ones(3, 10)))
    with pytest.raises(RuntimeError, match="exported only for sizes"):
        program.module()(torch.ones(3, 5))


def test_sizes_stay_dynamic_through_pythons_functions():
    def function(x):
        assert (min(iter([3, 2])), max([], default=7), max("ab", "c", key=len)) == (2, 7, "ab")
        return x[: min(len(x), 4)] / math.sqrt(max(x.shape)) * math.pow(x.size(1), 2)

    before = dict(globals())
    program = export(calling(function), (torch.ones(3, 4),), dynamic_shapes=({0: Dim("n"), 1: Dim("m")},))
    assert globals() == before
    for x in (torch.randn(9, 2), torch.randn(2, 7)):
        assert_close(program.module()(x), function(x))


def test_vmap_is_unrolled_unless_its_slices_share_random_numbers():
    def noisy(randomness):
        return calling(torch.vmap(lambda row: row + torch.rand(()), randomness=randomness))

    assert export(noisy("different"), (torch.zeros(3),)).module()(torch.zeros(3)).unique().numel() == 3
    with pytest.raises(RuntimeError, match="randomness='same'"):
        export(noisy("same"), (torch.zeros(3),))


def by_values(x):
    count = (x > 0).sum().item()
    torch._check(count >= 1)
    if x.isnan().any():
        raise ValueError("NaN")
    parts = x.flatten().split([count, x.numel() - count])
    return parts[0] * x.max().item(), torch.cond(x.mean() > 0, lambda x: x + count, lambda x: x[:1] * 2, (x,))


def with_symbols(x):
    rows, columns = x.shape
    assert isinstance(rows, torch.SymInt) == torch.compiler.is_exporting() or type(rows) is int
    numbers = (
        torch.sym_ite(rows > columns, rows, 0),
        torch.sym_sqrt(rows),
        round(columns * 0.5),
        math.ceil(rows / 4),
    )
    return x[: torch.sym_min(rows, 3)] * torch.sym_float(columns), numbers, torch.sym_not(rows == 5)


@pytest.mark.parametrize("function", [by_values, with_symbols])
@pytest.mark.parametrize("decomposes", [False, True])
def test_values_and_sizes_stay_in_the_graph(function, decomposes):
    program = export(calling(function), (torch.randn(2, 6) + 1,), dynamic_shapes=BOTH)
    module = (program.run_decompositions() if decomposes else program).module()
    for x in (torch.randn(5, 3) + 1, torch.randn(7, 9) - 0.7, torch.ones(1, 5)):
        assert_close(module(x), function(x))


@pytest.mark.parametrize("bad", [-1.0, math.nan])
def test_the_models_own_checks_stay(bad):
    module = export(calling(by_values), (torch.ones(2, 2),)).module()
    with pytest.raises(RuntimeError, match="exported only for values"):
        module(torch.tensor([[bad, -1], [-1, -bad * bad if bad < 0 else 1]]))


def stateful(self, x):
    self.steps += 1
    self.average = 0.5 * self.average + x.mean(0)
    x[0] = self.steps.item()
    return self.norm(x) + self.average


@pytest.mark.parametrize("decomposes", [False, True])
def test_buffers_and_inputs_change_as_in_the_model(decomposes):
    model = module_of(stateful, steps=torch.zeros(()), average=torch.zeros(3), norm=nn.BatchNorm1d(3))
    twin, example = copy.deepcopy(model), torch.ones(4, 3)
    program = export(model, (example,), dynamic_shapes=({0: Dim("n", min=2)},))
    assert_close((model.state_dict(), example), (twin.state_dict(), torch.ones(4, 3)))
    if decomposes:
        program = program.run_decompositions({})
        assert not any(target._schema.is_mutable for target in targets(program) if hasattr(target, "_schema"))
        assert {*program.graph_signature.buffers_to_mutate.values()} == dict(model.named_buffers()).keys()
        assert list(program.graph_signature.user_inputs_to_mutate.values()) == ["x"]
    module = program.module()
    for rows in (2, 5):
        ours, theirs = (x := torch.randn(rows, 3)), x.clone()
        assert_close((module(ours), ours, module.state_dict()), (twin(theirs), theirs, twin.state_dict()))


def test_gradients_are_the_models():
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, weight: weight * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    def forward(self, x):
        with torch.no_grad():
            frozen = self.layer(x)
        return (self.layer(x) * frozen + Scaled.apply(self.layer.bias)).sum()

    model, x = module_of(forward, layer=nn.Linear(3, 3)), torch.randn(2, 3)
    module = export(model, (x,)).module()
    assert_close(*(torch.autograd.grad(each(x), [*each.parameters()]) for each in (module, model)))


def test_autocast_and_random_numbers():
    def forward(self, x):
        with torch.autocast("cpu"):
            return F.dropout(self.layer(x), 0.5) + torch.rand(3).bfloat16()

    model, x = module_of(forward, layer=nn.Linear(3, 3)), torch.randn(8, 3)
    module, results = export(model, (x,)).module(), []
    for each in (module, model):
        torch.manual_seed(1)
        results.append(each(x))
    assert_close(*results)


def test_a_custom_op_stays_whole():
    @torch.library.custom_op("export_tests::tiled", mutates_args=())
    def tiled(x: torch.Tensor, count: int) -> torch.Tensor:
        return torch.from_numpy(x.numpy().repeat(count, 0))

    model = calling(lambda x: torch.ones(torch.ops.export_tests.tiled(x, x.size(1)).shape))
    program = export(model, (torch.ones(2, 3),), dynamic_shapes=BOTH)
    assert torch.ops.export_tests.tiled.default in targets(program)
    assert program.module()(torch.ones(4, 5)).shape == (20, 5)


def test_decompositions():
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(3, 7, 8)
    program = export(model, (torch.randn(2, 5, 8),), dynamic_shapes=BOTH)
    table = default_decompositions()
    del table[aten.layer_norm.default]
    table[aten.relu.default] = lambda x: aten.clamp_min.default(x, 0)
    lowered = program.run_decompositions(table)
    assert [target for target in targets(lowered) if target in table] == []
    assert {aten.layer_norm.default, aten.clamp_min.default, aten.addmm.default} <= {*targets(lowered)}
    assert_close(lowered.module()(x), model(x))


def test_attention_with_its_weights():
    model, x = nn.MultiheadAttention(8, 2).eval(), torch.randn(5, 3, 8)
    program = export(model, (torch.randn(4, 2, 8),) * 3, dynamic_shapes=BOTH * 3)
    assert not any(isinstance(target, torch._C.Op) for target in targets(program))
    assert_close(program.module()(x, x, x), model(x, x, x))
