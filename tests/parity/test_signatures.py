"""The public classes and functions take PyTorch's parameters, with its defaults, as `inspect` shows them."""

import importlib
import inspect

import pytest

MODULES = [
    "nn",
    "nn.init",
    "nn.utils",
    "optim",
    "optim.lr_scheduler",
    "optim._functional",
    "distributions",
    "utils.data",
]
# PyTorch declares these as `*args, **kwargs`, or has a parameter that only its own algorithm needs.
UNLIKE = """
    RNN LSTM GRU RNNBase.forward Module.forward Container NLLLoss2d skip_init state_dict check_hidden_size
    constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse uniform xavier_normal
    xavier_uniform Wishart.rsample CorrCholeskyTransform.log_abs_det_jacobian
"""
SHOW = """
import importlib, inspect
def default(value):
    is_plain = isinstance(value, int | float | str | tuple | None)
    return value + 0.0 if type(value) is int else value if is_plain else getattr(value, "__name__", "")
found = importlib.import_module(torch.__spec__.name + ".{}")
for part in "{}".split("."):
    found = getattr(found, part)
[(each.name, each.kind, default(each.default)) for each in inspect.signature(found).parameters.values()]
"""


def public_callables(module):
    for name in dir(module):
        member = getattr(module, name)
        if name[0] == "_" or not (inspect.isclass(member) or inspect.isfunction(member)):
            continue
        if name in getattr(module, "__all__", [name]) and member.__module__.startswith(module.__name__):
            yield name
            for method, function in vars(member).items() if inspect.isclass(member) else ():
                if method[0] != "_" and inspect.isfunction(function):
                    yield f"{name}.{method}"


@pytest.mark.parametrize("module", MODULES)
def test_signatures_are_pytorchs(pytorch, module):
    paths = public_callables(importlib.import_module(f"penlight.{module}"))
    chosen = [path for path in paths if {path, path.rpartition(".")[2]}.isdisjoint(UNLIKE.split())]
    assert chosen
    pytorch.check([SHOW.format(module, path) for path in chosen])
