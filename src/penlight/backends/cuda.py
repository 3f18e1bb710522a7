"""CUDA's settings. `matmul.allow_tf32` and `matmul.fp32_precision` permit TF32.

The others choose among kernels of which penlight has one, so they are only remembered.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any

from penlight._core.absent_devices import is_available as is_flash_attention_available
from penlight._core.switches import cuda_matmul as matmul
from penlight.backends._flags import holding
from penlight.cuda import is_available as is_built

__all__ = ["is_built", "is_flash_attention_available", "matmul"]

_LinalgBackend = Enum("_LinalgBackend", ["Default", "Cusolver", "Magma"], start=0)
_BlasBackend = Enum("_BlasBackend", ["Default", "Cublas", "Cublaslt", "Ck"], start=0)
_state: dict[str, Any] = {"linalg": _LinalgBackend.Default, "blas": _BlasBackend.Cublas}


def _switch(name: str, default: bool) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    def enable(enabled: bool) -> None:
        """Remembers whether one of PyTorch's ways to compute attention is permitted."""
        _state[name] = enabled

    _state[name] = default
    return enable, lambda: _state[name]


enable_flash_sdp, flash_sdp_enabled = _switch("enable_flash", True)
enable_math_sdp, math_sdp_enabled = _switch("enable_math", True)
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _switch("enable_mem_efficient", True)
enable_cudnn_sdp, cudnn_sdp_enabled = _switch("enable_cudnn", True)
allow_fp16_bf16_reduction_math_sdp, fp16_bf16_reduction_math_sdp_allowed = _switch("half_sums", False)


def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> AbstractContextManager[None]:
    """Sets attention's flags for the length of a block."""
    return holding(_state, **locals())


def _preferred(kind: str, backend: str | Enum | None) -> Enum:
    choices = {each.name.lower(): each for each in type(_state[kind])}
    if backend in choices or backend in choices.values():
        _state[kind] = choices.get(backend, backend)
    elif backend is not None:
        raise RuntimeError(f"the library must be one of {', '.join(choices)}, but got {backend!r}")
    return _state[kind]


def preferred_linalg_library(backend: str | Enum | None = None) -> Enum:
    """Remembers the library that is wanted for factorisations, if one is given, and returns the choice."""
    return _preferred("linalg", backend)


def preferred_blas_library(backend: str | Enum | None = None) -> Enum:
    """The same for matrix products."""
    return _preferred("blas", backend)
