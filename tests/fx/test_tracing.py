import functools
import math
import operator
import threading

import numpy as np
import pytest

import penlight as torch
from penlight import fx, nn
from penlight.fx.proxy import GraphAppendingTracer, TraceError
from penlight.nn import functional as F
from tests.fx import models
from tests.fx.models import Net, Pair, Result, targets


def test_a_traced_model_agrees_at_any_size_and_shares_its_parameters():
    net = Net().eval()
    traced = fx.symbolic_trace(net)
    for shape in ((2, 3, 8, 8), (5, 3, 14, 10)):
        x = torch.randn(shape)
        assert torch.equal(traced(x), net(x)) and torch.equal(traced(x, scale=3), net(x, 3))
    assert targets(traced, "call_module") == ["stem.0", "stem.1", "stem.2"]
    assert {len, math.sqrt, math.floor, models.halve_if_large} <= {*targets(traced)}
    assert traced.gain is net.gain and type(traced).__name__ == "Net" and not traced.stem.training
    assert "shift" in traced.state_dict() and "scratch" not in traced.state_dict()
    assert [node.name for node in fx.symbolic_trace(traced).graph.nodes] == [
        n.name for n in traced.graph.nodes
    ]


def test_the_printed_graph():
    traced = fx.symbolic_trace(lambda input, k=2: F.dropout(input.T[0], 0.1).sum(dim=k))
    assert str(traced.graph).splitlines()[1:] == [
        "    %input_1 : [num_users=1] = placeholder[target=input]",
        "    %k : [num_users=1] = placeholder[target=k](default=2)",
        "    %getattr_1 : [num_users=1] = call_function[target=builtins.getattr]"
        "(args = (%input_1, T), kwargs = {})",
        "    %getitem : [num_users=1] = call_function[target=operator.getitem]"
        "(args = (%getattr_1, 0), kwargs = {})",
        "    %dropout : [num_users=1] = call_function[target=torch.nn.functional.dropout]"
        "(args = (%getitem,), kwargs = {p: 0.1, training: True, inplace: False})",
        "    %sum_1 : [num_users=1] = call_method[target=sum](args = (%dropout,), kwargs = {dim: %k})",
        "    return sum_1",
    ]


TABLE = torch.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (-2) ** x.long().abs() + 1 / x - (x @ x.T)[:, :2] % 3,
        lambda x: TABLE[: x.size(0)] / x + TABLE[0] // x,
        lambda x: torch.zeros(x.size(0), 2) + np.float32(2) * x,
        lambda x: F.interpolate(x[None, None], size=(x.size(0) * 2, 3)),
        lambda x: torch.einsum("ab,ab->a", [x, x]) + torch.tensordot(x, x, 2),
        lambda x: torch.cat(torch.split(x, 1)[:2]) * (1 - 2j),
        lambda x: torch.ops.aten.add.Tensor(x, x, alpha=2),
    ],
)
def test_expressions(function):
    x = torch.rand(3, 2) + 1
    assert torch.equal(fx.symbolic_trace(function)(x), function(x))


def test_containers_come_back_in_their_own_types():
    x = torch.ones(1)
    made = fx.symbolic_trace(lambda x: {"a": [Pair(x, 1)], 2: Result(x)})(x)
    assert made == {"a": [Pair(x, 1)], 2: Result(x)} and type(made["a"][0]) is Pair


def test_every_kind_of_parameter():
    def function(a, b=1, *rest, c, d=4, **options):
        return a, b, rest[0], c, d, options["e"]

    assert fx.symbolic_trace(function)(0, 1, 2, c=3, e=5) == (0, 1, 2, 3, 4, 5)
    assert fx.symbolic_trace(lambda a=1, *, b: a - b)(b=3) == -2
    assert fx.symbolic_trace(torch.no_grad()(lambda a, *, b=2: a * b))(3, b=5) == 15
    assert fx.symbolic_trace(functools.partial(operator.sub, 10))(3) == 7


def test_concrete_args_are_checked_on_each_call():
    traced = fx.symbolic_trace(lambda x, flip, other: -x if flip else other, {"flip": True, "other": None})
    assert not traced.graph.eliminate_dead_code() and traced(1, True, None) == -1
    for wrong in ((False, None), (True, 3)):
        with pytest.raises(AssertionError, match="was fixed at"):
            traced(1, *wrong)
    nested = fx.symbolic_trace(lambda x, d: {"sum": x + sum(d.values())}, {"d": {"a": fx.PH, "b": fx.PH}})
    assert nested(1, {"b": 2, "a": 4}) == fx.Interpreter(nested).run(1, {"b": 2, "a": 4}) == {"sum": 7}
    with pytest.raises(ValueError):
        nested(1, {"a": 1, "b": 2, "c": 3})


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x if x.sum() > 0 else -x, TraceError),
        (lambda x: list(iter(x)), TraceError),
        (lambda x: len(x), RuntimeError),
        (lambda x: range(x), TypeError),
        (lambda x: x.add(object()), NotImplementedError),
        (lambda x: {x: 1}, RuntimeError),
        (lambda x: nn.ReLU()(x), NameError),
        (lambda x: x * nn.Parameter(torch.ones(1)), NameError),
    ],
)
def test_what_a_graph_cannot_hold_raises_and_leaves_nothing_behind(function, error):
    before = dict(vars(nn.Module)), type(math), models.floor, models.halve_if_large
    with pytest.raises(error):
        fx.symbolic_trace(function)
    assert (dict(vars(nn.Module)), type(math), models.floor, models.halve_if_large) == before
    assert "len" not in vars(models) and not torch._C.has_modes()


def test_a_tracer_chooses_its_leaves():
    class Whole(fx.Tracer):
        def is_leaf_module(self, m, module_qualified_name):
            return module_qualified_name == "stem"

    graph = Whole(param_shapes_constant=True).trace(Net())
    (node,) = graph.find_nodes(op="call_module")
    assert node.meta["nn_module_stack"] == {"stem": ("stem", nn.Sequential)}


def test_asserts_and_stack_traces():
    scope = {}
    exec("def checked(x):\n    assert x > 0\n    return x", scope)  # pytest would rewrite the assertion
    tracer = fx.Tracer()
    tracer.trace_asserts = tracer.record_stack_traces = True
    traced = fx.GraphModule({}, tracer.trace(scope["checked"]))
    assert traced(1) == 1 and "in checked" in traced.graph.output_node().prev.stack_trace
    with pytest.raises(AssertionError):
        traced(0)


def test_proxies_add_to_a_graph():
    graph = fx.Graph()
    x = fx.Proxy(graph.placeholder("x"), GraphAppendingTracer(graph))
    graph.output((torch.ones((2, x.shape[0])) * torch.relu(x)).node)
    assert fx.GraphModule(nn.Module(), graph)(torch.tensor([-1.0, 2.0])).tolist() == [[0, 2]] * 2


def test_random_draws_and_writes_happen_on_every_call():
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            total = torch.zeros(2)
            total += x
            total[0] = x[1]
            x = x.clone()
            x[1] = 5
            return total * 2 + x + self.calls * 10 + torch.randn(2) + torch.empty(2).uniform_()

    model, traced = Noisy(), fx.symbolic_trace(Noisy())
    traced.graph.eliminate_dead_code()
    traced.recompile()
    for seed in range(3):
        results = []
        for each in (model, traced):
            torch.manual_seed(seed)
            results.append(each(torch.tensor([1.0, 3.0])))
        assert torch.equal(*results)


def test_an_augmented_assignment_writes_if_that_can_be_seen():
    def function(x):
        unseen = x.clone()
        unseen += 1
        whole = unseen * 2
        row = whole[0]
        row += 1
        row *= 3
        other = x.clone()
        other.data = x * 5
        return whole + other

    traced, x = fx.symbolic_trace(function), torch.randn(2, 2)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert torch.equal(traced(x), function(x))
    assert [node.target for node in traced.graph.nodes if node.name.startswith("add")] == [
        operator.add,
        operator.iadd,
        operator.add,
    ]


def test_a_write_through_a_traced_alias_spares_the_constant():
    def function(x):
        total, rows = torch.zeros(2).to(x.device), torch.zeros(2, 2).to(x.device)
        total += x
        rows[0] += total
        return rows

    traced, x = fx.symbolic_trace(function), torch.randn(2)
    assert all(torch.equal(traced(x), function(x)) for _ in range(2))


def test_a_member_with_a_name_of_graph_modules_is_refused():
    model = nn.Sequential()
    model.add_module("meta", nn.ReLU())
    with pytest.raises(RuntimeError, match="rename"):
        fx.symbolic_trace(model)


def test_a_write_through_a_view_of_a_constant_is_refused():
    def function(x):
        rows = torch.zeros(2, 2)
        rows[0].add_(x)
        return rows

    with pytest.raises(TraceError, match="new_zeros"):
        fx.symbolic_trace(function)


def test_a_custom_function_keeps_its_backward():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: -grad)

    x = torch.ones(1, requires_grad=True)
    fx.symbolic_trace(lambda x: Reversed.apply(x))(x).backward()
    assert x.grad == -1


def test_other_threads_run_and_trace_the_same_model_meanwhile():
    net, x, seen = Net().eval(), torch.randn(2, 3, 8, 8), {}
    expected, sqrt = net(x), math.sqrt

    def elsewhere():
        seen.update(output=net(x), gain=net.gain, sqrt=math.sqrt, traced=fx.symbolic_trace(net))

    class Waiting(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            first = self.net(x)
            (thread := threading.Thread(target=elsewhere)).start()
            thread.join()
            return first + self.net(x)

    traced = fx.symbolic_trace(Waiting())
    assert seen["gain"] is net.gain and seen["sqrt"] is sqrt
    assert torch.equal(seen["output"], expected) and torch.equal(seen["traced"](x), expected)
    assert torch.equal(traced(x), expected * 2) and len(targets(traced, "call_module")) == 6
