import copy
import gc
import importlib
import inspect
import io
import linecache
import math
import operator
import pickle
import random

import pytest

import penlight as torch
from penlight import fx, nn
from tests.fx.models import Net, Pair, targets


def chain(length):
    graph = fx.Graph()
    node = graph.placeholder("x")
    for _ in range(length):
        node = graph.call_function(operator.add, (node, 1))
    graph.output(node)
    return graph


def test_editing_while_looping():
    traced = fx.symbolic_trace(lambda x, y: torch.add(x, y).relu())
    graph = traced.graph
    for node in graph.nodes:
        if node.target is torch.add:
            with graph.inserting_after(node):
                new = graph.call_function(torch.mul, node.args)
            assert [user.name for user in node.replace_all_uses_with(new)] == ["relu"]
            graph.erase_node(node)
    graph.lint()
    traced.recompile()
    assert [node.name for node in reversed(graph.nodes)] == ["output", "relu", "mul", "y", "x"]
    assert len(graph.nodes) == 5 and traced(torch.tensor(2), torch.tensor(3)) == 6


def test_users_follow_random_edits():
    draw, graph = random.Random(0), chain(20)
    for _ in range(200):
        nodes = list(graph.nodes)
        at = draw.randrange(1, len(nodes) - 1)
        nodes[at].update_arg(draw.randrange(2), draw.choice(nodes[:at]))
        with graph.inserting_before(nodes[-1]):
            graph.call_function(operator.add, (nodes[at], 1))
        if not (victim := draw.choice(nodes[1:-1])).users:
            graph.erase_node(victim)
    graph.lint()
    for node in graph.nodes:
        assert {*node.users} == {other for other in graph.nodes if node in other.args}


def test_mistakes_are_refused():
    graph = chain(2)
    x, first, second, _ = graph.nodes
    with pytest.raises(RuntimeError, match="add_1"):
        graph.erase_node(first)
    with pytest.raises(TypeError, match="copy"):
        first.kwargs["alpha"] = x
    with pytest.raises(ValueError, match="callable"):
        graph.call_function("add")
    first.prepend(second)
    with pytest.raises(RuntimeError, match="not defined before"):
        graph.lint()
    traced = fx.symbolic_trace(Net())
    assert traced.delete_submodule("stem.1") and not traced.delete_submodule("stem.1")
    with pytest.raises(RuntimeError, match=r"stem\.1"):
        traced.graph.lint()


def test_dead_code_goes_and_effects_stay():
    def function(x):
        x.sin().cos()
        x.mul_(2)
        torch._assert(x.dim() == 1, "a vector")
        return x

    graph = fx.symbolic_trace(function).graph
    assert graph.eliminate_dead_code() and not graph.eliminate_dead_code()
    assert [node.name for node in graph.nodes] == ["x", "mul_", "dim", "eq", "_assert", "output"]


def test_unused_submodules_go():
    traced = fx.symbolic_trace(Net())
    assert traced.add_submodule("a.b", nn.ReLU()) and not traced.add_submodule("gain.b", nn.ReLU())
    traced.delete_all_unused_submodules()
    assert [path for path, _ in traced.named_modules()] == ["", "stem", "stem.0", "stem.1", "stem.2"]


def test_long_graphs_copy_and_pickle():
    graph = chain(2000)
    for other in (copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert str(other) == str(graph) and fx.GraphModule({}, other)(0) == 2000


ODD = [
    'a"b',
    "a'b",
    "x\ny",
    "class",
    "0",
    "a-b",
    "ﬁ",
    "__x",
    "self",
    "\\",
    '"); raise SystemExit("',
    "{0}",
    "",
]


@pytest.mark.parametrize("text", ODD)
def test_text_stays_text(text, tmp_path, monkeypatch):
    graph, root = fx.Graph(), nn.Module()
    root.add_module(text or "a", nn.Tanh())
    x = graph.call_module(text or "a", (graph.placeholder(text),))
    named = graph.call_function(dict, (), {text: x}, name=text)
    named.name = text
    graph.output(({text: text}, graph.call_method("get", (named, text))))
    module = fx.GraphModule(root, graph)
    package = f"odd_{ODD.index(text)}"
    module.to_folder(tmp_path / package)
    monkeypatch.syspath_prepend(tmp_path)
    for each in (module, pickle.loads(pickle.dumps(module)), importlib.import_module(package).FxModule()):
        assert each(torch.zeros(())) == ({text: text}, 0)


def test_parameters_cannot_hide_what_the_code_needs():
    def function(torch, inf, device, slice, input, input_1):
        return F(torch)[:1].clamp(max=math.inf).to(CPU) + inf + device + slice + input - input_1

    arguments = (torch.ones(2), 1, 2, 3, 4, 50)
    assert fx.symbolic_trace(function)(*arguments) == function(*arguments)


F, CPU = torch.relu, torch.device("cpu")


def saved(module):
    torch.save(module, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved, lambda module: pickle.loads(pickle.dumps(module))])
def test_copies_are_equal_and_independent(clone):
    traced, x = fx.symbolic_trace(Net().eval()), torch.randn(2, 3, 8, 8)
    other, expected = clone(traced), traced(x)
    assert torch.equal(other(x), expected) and str(other.graph) == str(traced.graph)
    assert other.code == traced.code and other.graph.owning_module is other and type(other).__name__ == "Net"
    other.gain.data.zero_()
    other.graph.output_node().args = (1,)
    other.recompile()
    assert other(x) == 1 and torch.equal(traced(x), expected)


def test_other_graphs_survive_a_pickle():
    nested = saved(fx.symbolic_trace(lambda d, k: [Pair(-d["a"], k)], {"d": {"a": fx.PH}}))
    assert nested({"a": 1}, 2) == [Pair(-1, 2)]
    noise = saved(fx.symbolic_trace(lambda x: torch.ops.aten.add.Tensor(x, torch.rand(3))))
    assert not torch.equal(noise(torch.zeros(3)), noise(torch.zeros(3)))
    graph = fx.Graph()
    graph.output(graph.call_function(lambda: 1))
    with pytest.raises(pickle.PicklingError, match="cannot be imported"):
        pickle.dumps(fx.GraphModule({}, graph))


def test_a_safe_load_runs_no_code():
    torch.save(fx.symbolic_trace(Net()), file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="reduce_graph_module"):
        torch.load(io.BytesIO(file.getvalue()))


def test_a_folder_holds_the_whole_model(tmp_path, monkeypatch):
    traced, x = fx.symbolic_trace(Net().eval()), torch.randn(2, 3, 8, 8)
    traced.to_folder(tmp_path / "written_net", "Written")
    monkeypatch.syspath_prepend(tmp_path)
    loaded = importlib.import_module("written_net").Written()
    assert torch.equal(loaded(x), traced(x)) and loaded.state_dict().keys() == traced.state_dict().keys()
    assert targets(fx.symbolic_trace(loaded)) == targets(traced)


def test_source_is_found_while_the_module_lives():
    module = fx.GraphModule({}, chain(1))
    with module.graph.on_generate_code(lambda _: lambda body: ["x = x * 10\n", *body]):
        module.recompile()
    assert module(1) == 11 and "add = x + 1" in inspect.getsource(module.forward)
    filename = module.forward.__code__.co_filename
    del module
    gc.collect()
    assert filename not in linecache.cache
