"""Captures a module as a graph of ATen's ops, which can be run, changed, and saved as a `.pt2` file."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from penlight._names.discovery import submodule
from penlight.export.dynamic_shapes import AdditionalInputs, Dim, ShapesCollection, dims

if TYPE_CHECKING:
    from penlight.export._decompositions import default_decompositions
    from penlight.export._reader import load
    from penlight.export._trace import export, register_dataclass
    from penlight.export._writer import save
    from penlight.export.exported_program import ExportedProgram, ModuleCallEntry, ModuleCallSignature
    from penlight.export.graph_signature import ExportGraphSignature

__all__ = [
    "AdditionalInputs",
    "Dim",
    "ExportGraphSignature",
    "ExportedProgram",
    "ModuleCallEntry",
    "ModuleCallSignature",
    "ShapesCollection",
    "default_decompositions",
    "dims",
    "export",
    "load",
    "register_dataclass",
    "save",
]
# Libraries import this package for `Dim` alone, so the rest loads on first use.
_HOMES = {
    "_decompositions": "default_decompositions",
    "_reader": "load",
    "_trace": "export register_dataclass",
    "_writer": "save",
    "exported_program": "ExportedProgram ModuleCallEntry ModuleCallSignature",
    "graph_signature": "ExportGraphSignature",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"penlight.export.{home}"), name)
    return submodule(__name__, name)
