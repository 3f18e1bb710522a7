"""Random tensors."""

from __future__ import annotations

from typing import Any

from penlight import _C, random
from penlight._ops.creation import empty
from penlight._ops.registry import composite
from penlight._tensor import Tensor


def _draw(input: Tensor, distribution: str, *parameters: float) -> Tensor:
    if not random.state:
        random.manual_seed(0)
    return input.copy_(
        _C.borrow_memory(getattr(random.state["generator"], distribution)(*parameters, input.shape))
    )


@composite("Tensor")
def uniform_(input: Tensor, a: float = 0, b: float = 1, *, generator: None = None) -> Tensor:
    """Fills the tensor from a uniform distribution."""
    return _draw(input, "uniform", a, b)


@composite("Tensor")
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: None = None) -> Tensor:
    """Fills the tensor from a normal distribution."""
    return _draw(input, "normal", mean, std)


@composite("torch")
def randn(*size: Any, requires_grad: bool = False, **options: Any) -> Tensor:
    """Standard normal numbers."""
    return empty(*size, **options).normal_().requires_grad_(requires_grad)
