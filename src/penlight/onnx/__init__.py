"""Export to ONNX. Importing this package does not need the onnx package; exporting does."""

from penlight.onnx._state import is_in_onnx_export

__all__ = ["is_in_onnx_export"]
