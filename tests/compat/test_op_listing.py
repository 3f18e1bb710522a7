"""`jit._get_trace_graph`, read as the counters of flops read it."""

import pytest

import penlight as torch
from penlight import nn


def shapes(values):
    return [each.type().sizes() for each in values if each.isCompleteTensor()]


def test_ops_have_their_scopes_and_shapes():
    model, x = nn.Sequential(nn.ConvTranspose1d(2, 3, 2), nn.Sequential(nn.Linear(6, 4))), torch.rand(1, 2, 5)
    for name, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: torch._C._get_tracing_state().push_scope(name))
        module.register_forward_hook(lambda *_: torch._C._get_tracing_state().pop_scope())
    graph, result = torch.jit._get_trace_graph(model, x)
    convolution, linear = graph.nodes()
    assert (convolution.kind(), convolution.scopeName()) == ("aten::_convolution", "/0")
    assert (linear.kind(), linear.scopeName()) == ("aten::linear", "/1/1.0")
    inputs = list(convolution.inputs())
    assert len(inputs) == 13 and inputs[6].toIValue() is True
    assert shapes(inputs) == [[1, 2, 5], [2, 3, 2], [3]] and shapes(linear.outputs()) == [[1, 3, 4]]
    torch.testing.assert_close(result, model[1][0].forward(model[0].forward(x)))
    assert torch._C._get_tracing_state() is None


def test_lists_and_constants_can_be_read_and_unused_ops_are_left_out():
    def product(a, b):
        a.exp()
        return torch.einsum("ij,jk->ik", a, b)

    (node,) = torch.jit._get_trace_graph(product, (torch.rand(2, 3), torch.rand(3, 4)))[0].nodes()
    equation, operands, *_ = node.inputs()
    assert equation.toIValue() == "ij,jk->ik" and shapes(operands.node().inputs()) == [[2, 3], [3, 4]]


def test_listing_leaves_the_model_as_it_was():
    layer = nn.BatchNorm1d(2)
    torch.jit._get_trace_graph(layer, torch.rand(3, 2))
    assert layer.running_mean.tolist() == [0, 0] and layer.num_batches_tracked == 0


def test_a_listing_cannot_pause():
    torch._C._set_tracing_state(None)
    with pytest.raises(NotImplementedError, match="pause"):
        torch.jit._get_trace_graph(lambda x: torch._C._set_tracing_state(None), torch.rand(1))
    assert torch._C._get_tracing_state() is None
