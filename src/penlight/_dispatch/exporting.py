"""Whether this thread is exporting."""

import _thread


class _State(_thread._local):
    exporting = False


state = _State()


def is_in_onnx_export() -> bool:
    """Whether the caller runs within `export`."""
    return state.exporting


def refuse_derivative() -> None:
    if state.exporting:
        raise NotImplementedError("onnx.export cannot follow a derivative that the model takes of itself")
