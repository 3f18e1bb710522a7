import copy

import penlight as torch
from tests.ops.harness import assert_close, tensors


def results_and_gradients(function, inputs):
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    outputs = tensors(function(*inputs))
    leaves = [*inputs, *(function.parameters() if isinstance(function, torch.nn.Module) else ())]
    live = [out for out in outputs if out.requires_grad]
    seeds = [torch.linspace(-1, 2, out.numel()).sin().view(out.shape).to(out) for out in live]
    return outputs, torch.autograd.grad(live, [each for each in leaves if each.requires_grad], seeds)


def assert_like_the_cpu(function, *inputs, factor=1.0):
    """The results and the gradients of a function or a module, against the CPU's in float64."""
    is_module = isinstance(function, torch.nn.Module)
    kind = next(each.dtype for each in inputs if each.is_floating_point())
    exact = copy.deepcopy(function).double() if is_module else function
    expected = results_and_gradients(exact, [x.double() if x.is_floating_point() else x for x in inputs])
    found = results_and_gradients(function.cuda() if is_module else function, [x.cuda() for x in inputs])
    assert all(each.is_cuda for each in tensors(found))
    assert_close(found, expected, str(kind).removeprefix("torch."), factor)
