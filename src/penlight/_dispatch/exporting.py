"""Whether this thread is capturing a graph, and for what."""

import _thread
from typing import Any


class _State(_thread._local):
    purpose: str | None = None  # "trace", "export" or "onnx"
    recorder: Any = None  # except in the plain run with which a capture is compared


state = _State()


def is_capturing() -> bool:
    return state.purpose is not None


def is_exporting() -> bool:
    """Whether the caller runs within `export.export` or `onnx.export`."""
    return state.purpose in ("export", "onnx")


def is_in_onnx_export() -> bool:
    """Whether the caller runs within `onnx.export`."""
    return state.purpose == "onnx"


def refuse_derivative() -> None:
    if is_capturing():
        raise NotImplementedError(
            "a captured graph cannot follow a derivative that the model takes of itself"
        )
