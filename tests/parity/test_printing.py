"""A tensor's text is PyTorch's, character for character."""

from itertools import product

import pytest

VALUES = """
    torch.tensor(3)
    torch.tensor(-1.5)
    torch.tensor([True, False])
    torch.tensor([1, -200, 3], dtype=torch.int16)
    torch.tensor([1.0, -20.0, 0.0, -0.0])
    torch.zeros(3)
    torch.tensor([nan, inf, -inf])
    torch.tensor([nan, 1.0, -inf])
    torch.tensor([nan, 1.5, 0])
    torch.tensor([1e-5, 1e-4])
    torch.tensor([1e-45, 3e38])
    torch.tensor([1e-300, 1e300], dtype=torch.float64)
    torch.tensor([1.0, 1000.0])
    torch.tensor([1.0, 1001.0])
    torch.tensor([1e8, 2e8])
    torch.tensor([0.5, 999.25])
    torch.tensor([1 + 2j, -3.5j, complex(nan, -inf)])
    torch.tensor([1e-6 + 2j, 100], dtype=torch.complex128).conj()
    torch.arange(70)
    torch.rand(37) - 0.5
    torch.rand(2, 19).double() * 30
    torch.rand(2, 1, 2, 3).half()
    torch.rand(12).bfloat16()
    torch.rand(9, dtype=torch.complex64)
    torch.arange(1001)
    torch.rand(40, 40).t()
    torch.arange(2000).view(2, 100, 10)
    torch.arange(2000.0).view(1000, 2).requires_grad_()
    torch.ones(0)
    torch.ones(2, 0, dtype=torch.int64)
    torch.ones(0, dtype=torch.bool)
    torch.ones(2, 3, device='meta')
    torch.ones((), device='meta', dtype=torch.int64)
    torch.rand(8, dtype=torch.float64, requires_grad=True)
    torch.nn.Parameter(torch.rand(2, 9))
    torch.rand(2, 3).as_subclass(type('Kind', (torch.Tensor,), {}))
"""
OPTIONS = [
    "",
    "precision=1",
    "precision=10, linewidth=40",
    "linewidth=1",
    "threshold=5, edgeitems=1",
    "threshold=0, edgeitems=0",
    "sci_mode=True",
    "sci_mode=False",
    "profile='short'",
    "profile='full', linewidth=200",
]


@pytest.mark.parametrize("options", OPTIONS)
def test_repr(pytorch, options):
    pytorch.check(
        f"torch.set_printoptions({options}); repr({value})" for value in VALUES.strip().splitlines()
    )


def test_history_is_shown(pytorch):
    results = ("x + 1", "x * x", "x / 2", "-x", "x.exp()", "x.relu()", "x.sum()", "x.mean()", "x.view(2)")
    pytorch.check(f"x = torch.ones(2, requires_grad=True); repr({result})" for result in results)


def test_format(pytorch):
    values = ("torch.tensor(1.25)", "torch.tensor(7)", "torch.ones(1)", "torch.ones((), device='meta')")
    pytorch.check(f"format({value}, {spec!r})" for value, spec in product(values, ("", ".1f", ">5")))
