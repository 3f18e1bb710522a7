"""Export to ONNX. Importing this package does not need the onnx package; exporting does."""

from typing import TYPE_CHECKING, Any

from penlight._dispatch.exporting import is_in_onnx_export
from penlight._names import discovery
from penlight.onnx import errors
from penlight.onnx._export import OperatorExportTypes, TrainingMode, export, require_onnx
from penlight.onnx._symbolics import register_custom_op_symbolic, unregister_custom_op_symbolic
from penlight.onnx.errors import OnnxExporterError

if TYPE_CHECKING:
    from penlight.onnx._program import ONNXProgram as ONNXProgram

__all__ = [
    "OnnxExporterError",
    "OperatorExportTypes",
    "TrainingMode",
    "errors",
    "export",
    "is_in_onnx_export",
    "register_custom_op_symbolic",
    "unregister_custom_op_symbolic",
]


def __getattr__(name: str) -> Any:
    if name == "ONNXProgram":
        require_onnx()
        return discovery.submodule(__name__, "_program").ONNXProgram
    return discovery.submodule(__name__, name)
