"""The choice among PyTorch's attention kernels. They compute one function, for which penlight has one."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from penlight._names.discovery import submodule

WARN_FOR_UNFUSED_KERNELS = False


class SDPBackend(enum.Enum):
    """The kernels that PyTorch has for `scaled_dot_product_attention`."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(backends: SDPBackend | list[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Accepts a choice of kernels, which selects nothing. Attention always has second derivatives."""
    if not all(
        isinstance(each, SDPBackend) for each in (backends if isinstance(backends, list) else [backends])
    ):
        raise AssertionError(f"sdpa_kernel takes an SDPBackend or a list of them, not {backends!r}")
    yield


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
