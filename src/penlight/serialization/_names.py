"""Translates between penlight's names and the PyTorch names that checkpoints use."""

from __future__ import annotations

from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING

from penlight._names import pickled

# How the full names start that only a kind of tensor which penlight lacks can need.
_LACKING = {
    "early or semi-structured sparse": (
        "torch._utils._rebuild_sparse_csr",
        "torch.sparse.",
        "torch.cuda.sparse.",
    ),
    "nested": ("torch._utils._rebuild_nested", "torch.nested."),
    "2-bit or 4-bit quantized": ("torch.QUInt2x4", "torch.QUInt4x2"),
}
_COMPILER = ("torch._dynamo.", "torch._TorchCompile")


def to_torch(module: str) -> str:
    root, dot, rest = module.partition(".")
    return f"torch{dot}{rest}" if root == "penlight" else module


def is_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def from_torch(module: str, name: str) -> tuple[str, str]:
    if module in pickled.HOMES:
        return pickled.HOMES[module], pickled.name_at_home(module, name)
    if f"{module}.{name}".startswith(_COMPILER) and name != "OptimizedModule":
        return "penlight._dynamo.eval_frame", "CompilerState"
    if module == "torch.cuda" and name.endswith("Storage"):
        return "penlight", name
    if module.startswith("torch.nn.quantized."):  # its name before PyTorch 1.13
        return module.replace("torch", "penlight.ao", 1), name
    if module == "torch.tensor":  # its name before PyTorch 1.9
        return "penlight._tensor", name
    return "penlight" + module.removeprefix("torch") if is_torch(module) else module, name


def lacking(full_name: str) -> str | None:
    """The kind of tensor that this name belongs to, if penlight has no such kind."""
    return next((kind for kind, starts in _LACKING.items() if full_name.startswith(starts)), None)


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells the standard library as Python 2 did."""
    return NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)
