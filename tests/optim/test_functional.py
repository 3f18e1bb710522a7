"""The optimizers' steps as functions of lists, and the helpers that other libraries' optimizers use."""

import copy
import inspect
import subprocess
import sys

import pytest

import penlight as torch
from penlight import optim
from penlight.optim import _functional
from penlight.testing import assert_close

OPTIONS = {
    "Adadelta": {"weight_decay": 0.1},
    "Adagrad": {"lr_decay": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"maximize": True},
    "Adamax": {},
    "ASGD": {"t0": 1},
    "NAdam": {},
    "RAdam": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Rprop": {},
    "SGD": {"momentum": 0.9, "nesterov": True},
}
PAIRS = {"betas": "beta1 beta2", "etas": "etaminus etaplus", "step_sizes": "step_size_min step_size_max"}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_function_continues_as_its_optimizer_does(name):
    torch.manual_seed(0)
    param = torch.randn(5, requires_grad=True)
    optimizer = getattr(optim, name)([param], lr=0.1, **OPTIONS[name])
    param.grad = torch.randn(5)
    optimizer.step()
    function = getattr(sys.modules[type(optimizer).__module__], name.lower())
    value, state, given = (
        param.detach().clone(),
        copy.deepcopy(optimizer.state[param]),
        dict(optimizer.defaults),
    )
    for pair in PAIRS.keys() & given.keys():
        given.update(zip(PAIRS[pair].split(), given.pop(pair)))
    for plural, entry in _functional._ENTRIES.items():
        given[plural] = [state[entry]] if entry in state else []
    for _ in range(2):
        param.grad = torch.randn(5)
        optimizer.step()
        _, _, *names = inspect.signature(function).parameters
        function([value], [param.grad], **{each: given[each] for each in names if each in given})
    assert_close((value, state), (param.detach(), optimizer.state[param]), rtol=0, atol=0)


def test_sgd_makes_the_buffers_that_are_missing():
    value, buffers = torch.zeros(2), [None]
    options = {
        "weight_decay": 0,
        "momentum": 0.5,
        "lr": 1,
        "dampening": 0.5,
        "nesterov": False,
        "maximize": False,
    }
    for _ in range(2):
        _functional.sgd([value], [torch.ones(2)], buffers, **options)
    assert (value.tolist(), buffers[0].tolist()) == ([-2, -2], [1, 1])
    with pytest.raises(NotImplementedError, match="grad_scale"):
        _functional.sgd([value], [torch.ones(2)], buffers, grad_scale=torch.ones(()), **options)


def test_sparse_adam_moves_only_the_rows_with_a_gradient():
    value, means, squares = torch.zeros(3, 3)
    options = {"eps": 1e-8, "beta1": 0.9, "beta2": 0.99, "lr": 0.5, "maximize": False}
    _functional.sparse_adam(
        [value], [torch.tensor([0, 2.0, 0]).to_sparse()], [means], [squares], [1], **options
    )
    assert_close(value, torch.tensor([0, -0.5, 0]))


def test_an_optimizer_written_with_pytorchs_helpers():
    from penlight.optim.optimizer import _get_value, _use_grad_for_differentiable

    class Descent(optim.Optimizer):
        @_use_grad_for_differentiable
        def step(self):
            self._cuda_graph_capture_health_check()
            params = self.param_groups[0]["params"]
            groups = self._group_tensors_by_device_and_dtype([params, [each.grad for each in params], []])
            for (values, grads, _), _ in groups.values():
                torch._foreach_sub_(values, grads, alpha=_get_value(self.defaults["lr"]))

    params = [torch.ones(1, dtype=kind, requires_grad=True) for kind in (torch.float32, torch.float64)]
    sum(params).backward()
    Descent(params, {"lr": torch.tensor(0.25)}).step()
    assert [each.item() for each in params] == [0.75, 0.75]


def test_each_step_can_be_imported_from_its_optimizers_module_in_a_fresh_process():
    names = [
        "sgd",
        "adadelta",
        "adagrad",
        "adam",
        "adamw",
        "adamax",
        "asgd",
        "nadam",
        "radam",
        "rmsprop",
        "rprop",
    ]
    program = "".join(
        f"from torch.optim.{name} import {name}; assert {name} is torch.optim._functional.{name}\n"
        for name in names
    )
    subprocess.run([sys.executable, "-m", "penlight", "run", "-c", f"import torch\n{program}"], check=True)
