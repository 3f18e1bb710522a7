"""The names and numbers of the `.pt2` format: a zip archive with the graph as JSON, and raw tensors."""

from __future__ import annotations

import math
import operator
from typing import Any

import penlight
from penlight._graph import symbols
from penlight.export.graph_signature import InputKind, OutputKind

SCHEMA = {"major": 8, "minor": 20}
OPSET = {"aten": 10}
MODEL, SAMPLES = "models/model.json", "data/sample_inputs/model.pt"
# The folder, the list and the prefix of files, for the state dict and for the constants.
STORES = (
    ("data/weights/", "model_weights_config.json", "weight"),
    ("data/constants/", "model_constants_config.json", "tensor"),
)
STRIDED = 7
_FIRST = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool bfloat16"
DTYPES = dict(enumerate(_FIRST.split(), 1)) | {28: "uint16", 34: "uint32", 35: "uint64"}
_OPERATORS = "add sub mul truediv floordiv mod pow neg pos and_ or_ xor eq ne lt le gt ge lshift rshift"
MEMORY_FORMATS = dict(
    enumerate(
        (
            penlight.contiguous_format,
            penlight.channels_last,
            penlight.channels_last_3d,
            penlight.preserve_format,
        ),
        1,
    )
)
NUMBER_FUNCTIONS: dict[str, Any] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"torch.{name}": getattr(symbols, name) for name in dir(symbols) if name.startswith("sym_")},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    "torch._sym_sqrt": symbols.sym_sqrt,
    "builtins.round": round,
}
# The key of each kind of spec, and the key of its target.
SPECS: dict[Any, tuple[str, str]] = {
    InputKind.PARAMETER: ("parameter", "parameter_name"),
    InputKind.BUFFER: ("buffer", "buffer_name"),
    InputKind.CONSTANT_TENSOR: ("tensor_constant", "tensor_constant_name"),
    OutputKind.BUFFER_MUTATION: ("buffer_mutation", "buffer_name"),
    OutputKind.PARAMETER_MUTATION: ("parameter_mutation", "parameter_name"),
    OutputKind.USER_INPUT_MUTATION: ("user_input_mutation", "user_input_name"),
}
