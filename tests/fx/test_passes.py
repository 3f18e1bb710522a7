import copy

import pytest

import penlight as torch
from penlight import fx, nn
from penlight.fx.experimental.optimization import fuse, remove_dropout
from penlight.fx.passes.shape_prop import ShapeProp
from penlight.fx.passes.split_module import split_module
from penlight.fx.subgraph_rewriter import replace_pattern_with_filters
from penlight.nn import functional as F
from tests.fx.models import Net, targets


@pytest.fixture
def traced():
    return fx.symbolic_trace(Net().eval())


@pytest.fixture
def x():
    return torch.randn(2, 3, 8, 8)


def test_an_interpreter_sees_each_node_and_frees_values(traced, x):
    class Counting(fx.Interpreter):
        def run_node(self, n):
            sizes.append(len(self.env))
            return super().run_node(n)

    sizes = []
    assert torch.equal(Counting(traced).run(x), traced(x))
    assert len(sizes) == len(traced.graph.nodes) and max(sizes) < 10
    with pytest.raises(RuntimeError, match="input 'x'"):
        fx.Interpreter(traced).run()
    with pytest.raises(RuntimeError) as raised:
        fx.Interpreter(traced).run(x[:, :2])
    assert "While executing %stem_0" in raised.value.__notes__[0]


def test_a_transformer_decomposes(traced, x):
    class Decomposing(fx.Transformer):
        def call_function(self, target, args, kwargs):
            if target is F.gelu:
                return args[0] * (1 + torch.erf(args[0] / torch.tensor(2.0).sqrt())) / 2
            return super().call_function(target, args, kwargs)

    changed = Decomposing(traced).transform()
    assert F.gelu in targets(traced) and F.gelu not in targets(changed)
    torch.testing.assert_close(changed(x), traced(x), rtol=1e-5, atol=1e-5)


def test_shapes_are_recorded_and_printed(traced, x, capsys):
    ShapeProp(traced).propagate(x)
    nodes = {node.name: node for node in traced.graph.nodes}
    assert nodes["stem_0"].meta["tensor_meta"][:3] == ((2, 4, 6, 6), torch.float32, True)
    assert nodes["len_1"].meta == {"is_wrapped": True, "type": int}
    assert 'stem_0: "f32[2, 4, 6, 6]" = ' in traced.print_readable(print_output=False)
    traced.graph.print_tabular()
    assert capsys.readouterr().out.splitlines()[4].split() == [
        "call_module",
        "stem_0",
        "stem.0",
        "(x,)",
        "{}",
    ]
    assert nodes["gelu"].normalized_arguments(traced).kwargs == {"approximate": "none"}


def test_batch_norm_is_folded_unless_its_convolution_is_shared(x):
    net = Net()
    net(x)
    fused = fuse(net.eval())
    assert targets(fused, "call_module") == ["stem.0", "stem.2"]
    torch.testing.assert_close(fused(x), net(x), rtol=1e-5, atol=1e-5)
    shared = nn.Conv2d(3, 3, 1)
    twice = nn.Sequential(shared, nn.BatchNorm2d(3), nn.Dropout(), shared).eval()
    assert targets(remove_dropout(fuse(twice)), "call_module") == ["0", "1", "0"]


@pytest.mark.parametrize("parts", [1, 2, 7, 100])
def test_a_split_module_computes_the_same(traced, x, parts):
    nodes, paths = list(traced.graph.nodes), {}
    split = split_module(traced, traced, lambda node: nodes.index(node) * parts // len(nodes), paths)
    assert torch.equal(split(x), traced(x)) and not split.graph.find_nodes(op="call_method")
    assert all(split.get_submodule(new) is traced.get_submodule(old) for new, old in paths.items())
    assert len(paths) == 3


def test_parts_that_need_each_other_are_refused(traced):
    with pytest.raises(RuntimeError, match="each other"):
        split_module(traced, traced, lambda node: node.name == "gelu")


@pytest.mark.parametrize(
    ("program", "pattern", "replacement", "count", "expected"),
    [
        (lambda x: x.neg().neg().neg(), lambda a: a.neg().neg(), lambda a: a, 1, lambda x: -x),
        (lambda x: x.sin().sin(), lambda a: a.sin(), lambda a: a.cos(), 2, lambda x: x.cos().cos()),
        (lambda x: x * 2 + x * 3, lambda a: a * 2, lambda a: a, 1, lambda x: x + x * 3),
        (lambda x: x * 2 + x * 3, lambda a, k: a * k, lambda a, k: a + k, 2, lambda x: (x + 2) + (x + 3)),
        (lambda x: (y := x.sin()).cos() + y, lambda a: a.sin().cos(), lambda a: a, 0, None),
        (lambda x: x.sin() + x.cos(), lambda a: a + a, lambda a: a, 0, None),
        (lambda x: x.sum(dim=0), lambda a: a.sum(dim=1), lambda a: a, 0, None),
        (
            lambda x: x.sin() * 2 + x.cos(),
            lambda a: (a.sin(), a.cos()),
            lambda a: (a + 1, a + 2),
            1,
            lambda x: (x + 1) * 2 + (x + 2),
        ),
        (
            lambda x: x.sin() + torch.ones(3),
            lambda a: a.sin(),
            lambda a: a * torch.full((3,), 5.0),
            1,
            lambda x: x * 5 + 1,
        ),
    ],
)
def test_patterns(program, pattern, replacement, count, expected):
    module, x = fx.symbolic_trace(program), torch.randn(3)
    assert len(fx.replace_pattern(module, pattern, replacement)) == count
    module.graph.lint()
    assert torch.equal(module(x), (expected or program)(x)) and not module.graph.eliminate_dead_code()


def test_filters_and_replacements_with_modules():
    module = fx.symbolic_trace(lambda x: x * 2 + x * 3)
    with pytest.raises(AssertionError, match="as many"):
        fx.replace_pattern(copy.deepcopy(module), lambda a: a * 2, lambda a, b: a)
    only_three = [lambda match, *graphs: match.returning_nodes[0].args[1] == 3]
    (done,) = replace_pattern_with_filters(
        module, lambda a: a * 0, nn.Sequential(nn.ReLU()), only_three, True
    )
    assert [node.op for node in done.replacements] == ["call_module"] and module(torch.tensor(-1.0)) == -2
