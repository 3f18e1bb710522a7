"""The libraries that PyTorch can compute with. penlight uses none, so their flags change no result."""

from contextlib import nullcontext
from types import ModuleType

from penlight._names.discovery import submodule

fp32_precision = "none"  # "tf32" or "ieee" here holds for each of the GPU's libraries that has no setting
__allow_nonbracketed_mutation = nullcontext  # the flags can always be set


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
