"""Finds the op whose derivative fails or gives NaN, and shows where the forward pass called it."""

from __future__ import annotations

import _thread
import os
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_state = {"enabled": False, "check_nan": True}


class _Running(_thread._local):
    """What is known of the node that this thread's backward pass is in."""

    name: str | None = None
    origin: list[str] | None = None


_running = _Running()


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on. The setting is the same for all threads."""
    return _state["enabled"]


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection takes a NaN gradient for an error."""
    return _state["check_nan"]


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turns anomaly detection on or off."""
    if not (isinstance(enabled, bool) and isinstance(check_nan, bool)):
        raise TypeError(f"anomaly detection takes True or False, but got {enabled!r} and {check_nan!r}")
    _state.update(enabled=enabled, check_nan=check_nan)
    _C.set_anomaly_detection(enabled)


class set_detect_anomaly:
    """Turns anomaly detection on or off at once; as a context manager, for that scope only."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = dict(_state)
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        """The mode is set already."""

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(**self._outer)


class detect_anomaly:
    """While it is entered, a NaN gradient raises, and any failure of backward shows the forward call."""

    def __init__(self, check_nan: bool = True) -> None:
        import warnings

        warnings.warn("anomaly detection is on, which slows every op; use it to debug", stacklevel=2)
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self._outer = dict(_state)
        set_anomaly_enabled(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(**self._outer)


def note_origin(node: Any) -> None:
    import traceback

    frames = traceback.extract_stack()
    while len(frames) > 1 and frames[-1].filename.startswith(_PACKAGE):
        frames.pop()
    node.metadata["traceback_"] = frames.format()
    if _running.origin:
        node.metadata["traceback_"] += [f"in the backward of {_running.name}, from:\n", *_running.origin]


def note_running(node: Any) -> None:
    _running.name, _running.origin = node.name(), node.metadata.get("traceback_")


def check_gradients(node: Any, gradients: tuple[Tensor | None, ...]) -> None:
    note_running(node)  # the node may have run a backward pass of its own
    for at, gradient in enumerate(gradients if _state["check_nan"] else ()):
        if gradient is not None and not gradient.is_meta and gradient.isnan().any():
            raise RuntimeError(f"{node.name()} returned nan values in the gradient of its input {at}")
    _running.name = _running.origin = None


def show_failed_origin() -> None:
    """Warns of where the node that a backward pass failed in was recorded."""
    if _running.name is not None:
        import warnings

        name, origin = _running.name, _running.origin
        _running.name = _running.origin = None
        where = "here:\n" + "".join(origin) if origin else "before anomaly detection was on"
        warnings.warn(f"backward failed in {name}, which the forward pass recorded {where}", stacklevel=2)
