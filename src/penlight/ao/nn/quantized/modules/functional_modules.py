"""Arithmetic that a model makes through a module, so that it could be observed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import penlight
from penlight import Tensor, nn


class FloatFunctional(nn.Module):
    """Each method is the op of its name. Results of two tensors pass through `activation_post_process`."""

    def __init__(self) -> None:
        super().__init__()
        self.activation_post_process = nn.Identity()

    def forward(self, x: Any) -> NoReturn:
        raise RuntimeError("a FloatFunctional is not called itself; call a method, such as add")

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x + y)

    def add_relu(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process((x + y).relu())

    def mul(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x * y)

    def matmul(self, x: Tensor, y: Tensor) -> Tensor:
        return self.activation_post_process(x @ y)

    def cat(self, x: Sequence[Tensor], dim: int = 0) -> Tensor:
        return self.activation_post_process(penlight.cat(x, dim))

    def add_scalar(self, x: Tensor, y: float) -> Tensor:
        return x + y

    def mul_scalar(self, x: Tensor, y: float) -> Tensor:
        return x * y
