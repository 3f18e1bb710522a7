"""Export to ONNX. Importing this package does not need the onnx package; exporting does."""

from typing import Any

from penlight._discovery import submodule
from penlight.onnx._state import is_in_onnx_export

__all__ = ["is_in_onnx_export"]


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
