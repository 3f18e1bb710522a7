"""Settings that trade exactness or repeatability for speed. Most are only remembered.

Every op is deterministic, float32 products keep all their digits, and ops run one after another.
"""

from __future__ import annotations

import operator
from typing import Any

from penlight import _C

_DEBUG_MODES = ("default", "warn", "error")
_PRECISIONS = ("highest", "high", "medium")
_state: dict[str, Any] = {"deterministic": False, "warn_only": False, "precision": "highest", "interop": None}


class _CudaMatmul:
    """`backends.cuda.matmul`. There are three ways to permit TF32, and the last one used counts."""

    def __init__(self) -> None:
        self.fp32_precision = "none"
        self.allow_fp16_reduced_precision_reduction = self.allow_bf16_reduced_precision_reduction = True

    @property
    def allow_tf32(self) -> bool:
        return self.fp32_precision == "tf32"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        self.fp32_precision = "tf32" if allowed else "ieee"


cuda_matmul = _CudaMatmul()


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Asks for deterministic ops, which all are. `empty` and `resize_` still leave memory uninitialised."""
    if not (isinstance(mode, bool) and isinstance(warn_only, bool)):
        raise TypeError(f"mode and warn_only must be True or False, but got {mode!r} and {warn_only!r}")
    _state.update(deterministic=mode, warn_only=warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` last given to `use_deterministic_algorithms`."""
    return _state["deterministic"]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` last given to `use_deterministic_algorithms`."""
    return _state["warn_only"]


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` by level: `default` or 0, `warn` or 1, `error` or 2."""
    level = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        raise RuntimeError(f"the mode must be 0, 1, 2 or one of {_DEBUG_MODES}, but got {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """The level, as `set_deterministic_debug_mode` takes it."""
    return 0 if not _state["deterministic"] else 1 if _state["warn_only"] else 2


def set_float32_matmul_precision(precision: str) -> None:
    """Permits less precise float32 arithmetic.

    Under "high" and "medium", 3x3 convolutions use larger Winograd tiles, whose rounding errors spread to
    neighbouring pixels. Matrix products stay at full precision on the CPU, and may use TF32 on the GPU.
    """
    if precision in _PRECISIONS:
        _state["precision"] = precision
        cuda_matmul.allow_tf32 = precision != "highest"
        _C.allow_tiled_rounding(precision != "highest")
    else:
        import warnings

        warnings.warn(
            f"the precision {precision!r} is none of {_PRECISIONS}, so nothing changes", stacklevel=2
        )


def get_float32_matmul_precision() -> str:
    """The least precision that `set_float32_matmul_precision` has permitted."""
    return _state["precision"]


def set_num_interop_threads(count: int) -> None:
    """Bounds how many ops may run at once. A thread's ops run one after another."""
    if operator.index(count) < 1:
        raise RuntimeError(f"the number of threads must be at least 1, but got {count}")
    _state["interop"] = operator.index(count)


def get_num_interop_threads() -> int:
    """The bound that `set_num_interop_threads` has set."""
    return _state["interop"] or _C.get_num_threads()


def set_flush_denormal(mode: bool) -> bool:
    """Asks that subnormal numbers count as zero, and returns whether that can be had. It cannot."""
    return False
