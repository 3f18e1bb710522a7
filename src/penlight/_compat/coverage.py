"""Which of PyTorch's names penlight has: the facts behind `penlight check` and docs/coverage.md."""

from __future__ import annotations

from enum import Enum
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import penlight
from penlight._core.absent_types import narrow_dtype
from penlight._names.discovery import submodule

NAMES_FILE = Path(__file__).with_name("pytorch_names.txt")


class Gap(Enum):
    MISSING = "is missing"
    IMPORT_ONLY = "can be imported, but raises when used"
    NO_TENSORS = "can be named, but no tensor has it"


@cache
def recorded_names() -> dict[str, list[str]]:
    """PyTorch's public names by namespace, as tools/record_names.py wrote them."""
    blocks = (block.split() for block in NAMES_FILE.read_text().split("\n\n")[1:])
    return {namespace.rstrip(":"): names for namespace, *names in blocks}


def _member(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        if not hasattr(owner, "__path__"):
            raise
        return submodule(owner.__name__, name)


def _is_only_named(value: object) -> bool:
    if isinstance(value, penlight.dtype):
        return value not in penlight._core.dtypes.DTYPES and not isinstance(value, narrow_dtype)
    return isinstance(value, penlight.layout) and value is not penlight.strided


@cache
def find_gap(path: str) -> tuple[str, Gap] | None:
    """The shortest start of a path such as `torch.nn.Linear` that penlight lacks, and in what way."""
    parts = path.split(".")
    found: Any = penlight
    for depth, name in enumerate(parts[1:], 2):
        if not (isinstance(found, ModuleType | type) or path.startswith("torch.ops.aten.")):
            break  # what an object has depends on the run
        so_far = ".".join(parts[:depth])
        try:
            found = _member(found, name)
        except AttributeError:
            return so_far, Gap.MISSING
        except ImportError:
            break  # penlight has the module, which needs an extra
        if callable(found):
            if getattr(found, "__dict__", {}).get("is_import_only"):
                return so_far, Gap.IMPORT_ONLY
        elif _is_only_named(found):
            return so_far, Gap.NO_TENSORS
    return None
