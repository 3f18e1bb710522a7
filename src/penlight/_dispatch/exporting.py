"""Whether this thread is capturing a graph, and for what."""

import _thread
from typing import Any


class _State(_thread._local):
    purpose: str | None = None  # "trace", "export" or "onnx"
    recorder: Any = None  # except in the plain run with which a capture is compared
    scopes: Any = None  # only within `jit._get_trace_graph`


state = _State()


def is_capturing() -> bool:
    return state.purpose is not None


def is_exporting() -> bool:
    """Whether the caller runs within `export.export` or `onnx.export`."""
    return state.purpose in ("export", "onnx")


def is_in_onnx_export() -> bool:
    """Whether the caller runs within `onnx.export`."""
    return state.purpose == "onnx"


def set_tracing_state(scopes: Any) -> None:
    """Libraries set None to hide ops from a trace. A graph keeps them, to compute what the model does."""
    if scopes is not state.scopes:
        raise NotImplementedError("penlight cannot pause while it lists a model's ops")


def refuse_derivative() -> None:
    if is_capturing():
        raise NotImplementedError(
            "a captured graph cannot follow a derivative that the model takes of itself"
        )
