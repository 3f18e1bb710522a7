"""The libraries that PyTorch can compute with. penlight uses none, so their flags change no result."""

from types import ModuleType

from penlight._names.discovery import submodule

fp32_precision = "none"  # "tf32" or "ieee" here holds for each of the GPU's libraries that has no setting


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
