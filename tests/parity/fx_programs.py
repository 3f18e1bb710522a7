"""Programs for either library's fx. As a program, it saves PyTorch's GraphModules or runs penlight's."""

import inspect
import math
import sys


def models(torch):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            self.myHeads = nn.ModuleDict({"a-b": nn.Linear(4, 4)})
            self.gain = nn.Parameter(torch.randn(4))
            self.register_buffer("shift", torch.randn(4))

        def forward(self, input: torch.Tensor, power: float = 2.0):
            x = self.layers[2](F.max_pool2d(self.layers(input), 2))
            batch, channels, _, _ = x.shape
            x = F.interpolate(x, scale_factor=2).reshape(batch, channels, -1)[:, :, 1:].mean(-1)
            x = self.myHeads["a-b"](F.gelu(x)) * self.gain + self.shift * (self.shift + 1).mean()
            x = F.logsigmoid(F.dropout(self.shift / x, training=False)).softmax(-1) / math.sqrt(channels)
            x = torch.einsum("ab,ab->ab", x, abs(-x) ** power).clamp(max=math.inf).to(torch.float64)
            return {"norm": torch.linalg.norm(x, dim=1), "parts": torch.split(torch.fft.fft(x).real, 1)[0]}

    torch.manual_seed(0)
    return {"block": Block().eval(), "layers": nn.Sequential(nn.Flatten(), nn.Linear(192, 2), nn.Tanh())}


def printed(torch, name):
    return str(torch.fx.symbolic_trace(models(torch)[name]).graph).splitlines()[2:-1]


def call_of(torch, name):
    """The node that a function of `nn.functional` makes of its required arguments."""
    function = getattr(torch.nn.functional, name)
    parameters = inspect.signature(function).parameters.values()
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    inputs = [
        torch.fx.Proxy(graph.placeholder("x"), tracer) for each in parameters if each.default is each.empty
    ]
    return function(*inputs).node.format_node()


def run(torch, module):
    result = module(torch.linspace(-1, 1, 2 * 3 * 8 * 8).reshape(2, 3, 8, 8))
    return result["norm"] + result["parts"].sum() if isinstance(result, dict) else result


if __name__ == "__main__":
    import torch

    for name, model in models(torch).items():
        traced = torch.fx.symbolic_trace(model)
        torch.save((traced, run(torch, traced)), f"{sys.argv[1]}/{name}.theirs")
        module, expected = torch.load(f"{sys.argv[1]}/{name}.ours", weights_only=False)
        torch.testing.assert_close(run(torch, module), expected, rtol=1e-4, atol=1e-5)
    graph = torch.fx.symbolic_trace(models(torch)["layers"]).graph
    torch.save(graph, f"{sys.argv[1]}/layers.graph")  # as in a feature extractor
