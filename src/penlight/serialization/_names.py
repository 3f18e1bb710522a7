"""Translates between penlight's names and the PyTorch names that checkpoints use."""

from __future__ import annotations

from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING

# Where PyTorch's native functions and classes say that they live.
_MOVED = {
    "torch._C._nn": "penlight.nn.functional",
    "torch._C": "penlight",
}


def to_torch(module: str) -> str:
    root, dot, rest = module.partition(".")
    return f"torch{dot}{rest}" if root == "penlight" else module


def from_torch(module: str) -> str:
    root, dot, rest = module.partition(".")
    return _MOVED.get(module) or (f"penlight{dot}{rest}" if root == "torch" else module)


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells the standard library as Python 2 did."""
    return NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)
