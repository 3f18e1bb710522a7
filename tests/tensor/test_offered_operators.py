"""What a program's `__torch_function__` is offered for an operator or `.data`, as in PyTorch 2.13."""

import pytest

import penlight as torch
from penlight.overrides import TorchFunctionMode

OFFERED = dict(
    line.rsplit(maxsplit=1)
    for line in """
r = t[0, [1]] __getitem__
t[t > 2] = 1 __setitem__
r = t + 1 add
r = 1 + t add
r = t - 1 sub
r = 1 - t __rsub__
r = 2 * t mul
r = t / 2 div
r = 2 / t __rtruediv__
r = t // 2 __floordiv__
r = 7 // t __rfloordiv__
r = t % 2 remainder
r = 7 % t __rmod__
r = t**2 __pow__
r = 2**t __rpow__
r = t @ t matmul
r = -t neg
r = ~t __invert__
r = t & 1 __and__
r = 1 | t bitwise_or
r = 1 << t __rlshift__
r = t == 2 __eq__
r = 2 < t gt
t += 1 add_
t *= 2 mul_
t **= 2 __ipow__
t ^= 1 __ixor__
""".strip().splitlines()
)


def run(statement, tensor):
    exec(statement, scope := {"t": tensor})
    return scope.get("r", scope["t"]).tolist()


@pytest.mark.parametrize("statement", OFFERED)
def test_an_operator_is_offered_as_its_method_with_the_tensor_first(statement):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func, type(args[0])))
            return super().__torch_function__(func, types, args, kwargs)

    class Watching(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((func, type(args[0])))
            return func(*args, **kwargs)

    first, second, third = (torch.tensor([[1, 2], [3, 4]]) for _ in range(3))
    method, expected = getattr(torch.Tensor, OFFERED[statement]), run(statement, first)
    assert run(statement, second.as_subclass(Watched)) == expected
    assert seen[-1] == (method, Watched)
    with Watching():
        assert run(statement, third) == expected
    assert seen[-1] == (method, torch.Tensor)


def test_a_call_is_offered_as_the_function_that_it_names():
    class Echo:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func, [type(each) for each in args]

    x = torch.ones(1)
    assert torch.add(Echo(), x) == (torch.add, [Echo, torch.Tensor])
    assert Echo() + x == x.add(Echo()) == (torch.Tensor.add, [torch.Tensor, Echo])


def test_the_data_of_a_subclass_keeps_its_class_but_that_of_a_parameter_does_not():
    class Image(torch.Tensor):
        pass

    class Weight(torch.nn.Parameter):
        pass

    image = torch.ones(2).as_subclass(Image).requires_grad_()
    assert type(image.data) is Image and not image.data.requires_grad
    image.data.add_(1)
    assert image.tolist() == [2, 2] and image._version == 0
    image.data = torch.zeros(3)
    assert image.tolist() == [0, 0, 0]
    assert type(Weight(torch.ones(2)).data) is torch.Tensor
    with torch._C.DisableTorchFunctionSubclass():
        assert type(image.data) is torch.Tensor
