"""How ops become ONNX, a file per family. `table.py` describes the two kinds of entry."""

from penlight._names import discovery
from penlight.onnx._rules.table import DEFINITIONS, MAY_COPY, RESHAPES, RULES

__all__ = ["DEFINITIONS", "MAY_COPY", "RESHAPES", "RULES"]

discovery.import_all(__name__)
