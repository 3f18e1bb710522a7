"""The CUDA back end. Nothing under it loads until a program asks for the device."""

from __future__ import annotations

import importlib
import os
from functools import cache

from penlight._platform import at_fork

_NEEDS_EXTRA = "it needs CuPy, cuBLAS and cuDNN; install them with pip install 'penlight[cuda]'"
# The modules that register kernels. A later one replaces what an earlier one gave to the same op.
_KERNELS = (
    *("arrays", "pointwise", "reductions", "softmax", "normalization", "products", "indexing", "pooling"),
    *("random", "optimizers", "cudnn.convolution", "cudnn.batch_norm", "cudnn.attention", "cudnn.recurrent"),
)

_is_started = _is_inherited = False


@cache
def gpu_absence() -> str | None:
    """Why there is no device, or None if there is one."""
    if os.environ.get("PENLIGHT_CUDA") != "1":
        return "it is off unless PENLIGHT_CUDA=1 is set, and " + _NEEDS_EXTRA
    try:
        import cupy
    except ImportError:
        return _NEEDS_EXTRA
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"the driver shows no GPU ({error})"
    from penlight._backends.cuda import libraries

    try:
        for name in ("cublas", "cudnn"):
            libraries.load(name)
    except RuntimeError:
        return _NEEDS_EXTRA
    return None


def _after_fork() -> None:
    global _is_started, _is_inherited
    _is_started, _is_inherited = False, _is_inherited or _is_started


at_fork(after_in_child=_after_fork)


def refuse_if_inherited() -> None:
    if _is_inherited:
        raise RuntimeError(
            "the GPU does not survive a fork; keep to the CPU here, or start processes with 'spawn'"
        )


def start_gpu() -> None:
    """Readies a device that is not absent."""
    global _is_started
    refuse_if_inherited()
    for name in _KERNELS:
        importlib.import_module(f"{__name__}.{name}")
    _is_started = True


def is_gpu_started() -> bool:
    return _is_started
