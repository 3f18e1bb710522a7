"""A tensor's text."""

from __future__ import annotations

from penlight._tensor import Tensor


def tensor_text(tensor: Tensor) -> str:
    return f"tensor({'...' if tensor.is_meta else tensor.tolist()}, dtype={tensor.dtype})"
