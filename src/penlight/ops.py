"""Ops by name, as `ops.NAMESPACE.NAME.OVERLOAD`: ATen's, and those that `library` has defined."""

from __future__ import annotations

import os as _os
from pathlib import Path as _Path

from penlight._aten import overloads as _overloads
from penlight._aten.table import aten
from penlight._companions import stand_in_for as _stand_in_for
from penlight._companions import way_out as _way_out

__all__ = ["aten", "load_library"]


loaded_libraries: set[str] = set()


def load_library(path: str | _os.PathLike[str]) -> None:
    """Defines penlight's versions of torchvision's or torchaudio's ops. Any other library raises OSError."""
    if not _stand_in_for(_Path(path)):
        raise OSError(
            f"{path} was compiled against PyTorch's C++ library, so penlight cannot load it. "
            f"{_way_out(_Path(path))}"
        )
    loaded_libraries.add(_os.path.realpath(path))


def __getattr__(name: str) -> _overloads.Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    if name == "higher_order":
        from penlight._graph import control_flow  # noqa: F401  # which defines them
    return _overloads.namespace(name)
