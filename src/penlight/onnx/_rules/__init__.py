"""How ops become ONNX, a file per family. `table.py` describes the two kinds of entry."""

from penlight.onnx._rules import (
    blends,
    creation,
    detection,
    formulas,
    indexing,
    normalization,
    pointwise,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    spectra,
    windows,
)
from penlight.onnx._rules.table import DECLINING, DEFINITIONS, OF_COMPLEX, RULES

__all__ = ["DECLINING", "DEFINITIONS", "OF_COMPLEX", "RULES"]
