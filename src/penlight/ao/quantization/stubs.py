"""Marks for where static quantisation would begin and end. In a model of floats they change nothing."""

from __future__ import annotations

from typing import Any

from penlight import Tensor, nn


class _Mark(nn.Module):
    def __init__(self, qconfig: Any = None) -> None:
        super().__init__()
        if qconfig:
            self.qconfig = qconfig

    def forward(self, x: Tensor) -> Tensor:
        return x


class QuantStub(_Mark):
    """Returns its input."""


class DeQuantStub(_Mark):
    """Returns its input."""
