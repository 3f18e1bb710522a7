"""How ops become ONNX, a file per family. `table.py` describes the two kinds of entry."""

from penlight.onnx._rules import (
    blends,
    creation,
    formulas,
    indexing,
    normalization,
    pointwise,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from penlight.onnx._rules.table import DEFINITIONS, MAY_COPY, RESHAPES, RULES

__all__ = ["DEFINITIONS", "MAY_COPY", "RESHAPES", "RULES"]
