"""Builds modules without drawing their initial values."""

from __future__ import annotations

from typing import Any


def skip_init(module_cls: Any, *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    """`module_cls(*args, **kwargs)` with uninitialised tensors. The class must take a `device` argument."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
