"""A library's own `trace`, put together from the tracer's private parts."""

from math import sqrt

import penlight as torch
from penlight import fx, nn
from penlight.fx import _symbolic_trace as parts


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.shift = nn.Linear(4, 4), nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.layer(x) / sqrt(x.shape[0]) + self.shift


def test_it_records_layers_parameters_and_functions_and_then_restores_them():
    model, tracer, proxies, x = Scaled(), fx.Tracer(), {}, torch.randn(9, 4)
    tracer.root, tracer.graph = model, fx.Graph()
    function, args = tracer.create_args_for_root(Scaled.forward, True)
    before = nn.Module.__call__, nn.Module.__getattr__, sqrt

    def call(module, *args):
        return tracer.call_module(module, lambda *args: parts._orig_module_call(module, *args), args, {})

    def read(module, name):
        return tracer.getattr(name, parts._orig_module_getattr(module, name), proxies)

    with parts._Patcher() as patcher:
        patcher.patch_method(nn.Module, "__call__", call)
        patcher.patch_method(nn.Module, "__getattr__", read)
        parts._autowrap_check(patcher, globals(), tracer._autowrap_function_ids)
        tracer.graph.output(tracer.create_arg(function(*args)))
    assert (nn.Module.__call__, nn.Module.__getattr__, sqrt) == before
    assert {"layer", "shift", sqrt} < {node.target for node in tracer.graph.nodes}
    assert torch.equal(fx.GraphModule(model, tracer.graph)(x), model(x))
