"""Translates between penlight's names and the PyTorch names that checkpoints use."""

from __future__ import annotations

from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING

# Where PyTorch's functions and classes say that they live, and what they call themselves.
_MOVED = {
    "torch._C._nn": "penlight.nn.functional",
    "torch._C._fft": "penlight.fft",
    "torch._C._linalg": "penlight.linalg",
    "torch._C._special": "penlight.special",
    "torch._C": "penlight",
    "torch.functional": "penlight",
    "torch.nn.functional": "penlight.nn.functional",
}
_RENAMED = {
    "_threshold": "threshold",
    "log_sigmoid": "logsigmoid",
    "TensorBase": "Tensor",
    "_TensorBase": "Tensor",
}
_LACKING = {
    "sparse": ("_rebuild_sparse",),
    "nested": ("_rebuild_nested",),
    "quantized": ("_rebuild_qtensor", "QInt", "QUInt"),
}


def to_torch(module: str) -> str:
    root, dot, rest = module.partition(".")
    return f"torch{dot}{rest}" if root == "penlight" else module


def from_torch(module: str, name: str) -> tuple[str, str]:
    if home := _MOVED.get(module):
        return home, _RENAMED.get(name) or name.removeprefix(f"{home.removeprefix('penlight.')}_")
    if module == "torch.cuda" and name.endswith("Storage"):
        return "penlight", name
    root, dot, rest = module.partition(".")
    return f"penlight{dot}{rest}" if root == "torch" else module, name


def lacking(module: str, name: str) -> str | None:
    """The kind of tensor that this name belongs to, if penlight has no such kind."""
    if module in ("torch", "torch._utils"):
        for kind, marks in _LACKING.items():
            if name.startswith(marks):
                return kind
    return None


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells the standard library as Python 2 did."""
    return NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)
