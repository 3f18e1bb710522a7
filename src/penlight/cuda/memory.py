"""How much of the GPU's memory is in use. Freed blocks are kept in a pool."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._names import discovery as _discovery
from penlight.cuda._device import is_initialized, runtime


def _backend(device: Any = None) -> Any:
    runtime(device)
    from penlight._backends.cuda import memory

    return memory


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold."""
    return _C.device_memory()[0]


def max_memory_allocated(device: Any = None) -> int:
    """The most that tensors have held since `reset_peak_memory_stats`."""
    return _C.device_memory()[1]


def memory_reserved(device: Any = None) -> int:
    """The bytes in the pool, in use or not."""
    return _backend(device).pool.total_bytes() if is_initialized() else 0


def max_memory_reserved(device: Any = None) -> int:
    """The most that the pool has held since `reset_peak_memory_stats`."""
    return max(_backend(device).most_reserved, memory_reserved(device)) if is_initialized() else 0


def reset_peak_memory_stats(device: Any = None) -> None:
    """Starts the two maxima again from the present figures."""
    _backend(device).most_reserved = 0
    _C.reset_device_peak()


def memory_stats(device: Any = None) -> dict[str, int]:
    """The four figures above, under PyTorch's keys."""
    figures = {
        "allocated_bytes.all.current": memory_allocated(device),
        "allocated_bytes.all.peak": max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
        "reserved_bytes.all.peak": max_memory_reserved(device),
    }
    return figures if is_initialized() else {}


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """`memory_stats` as text."""
    runtime(device)
    return "\n".join(f"{name:30}{size:>18,}" for name, size in memory_stats(device).items())


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The GPU's free bytes, and all its bytes."""
    return runtime(device).memGetInfo()


def empty_cache() -> None:
    """Gives the pool's unused blocks back to the driver."""
    if is_initialized():
        _backend().release_unused()


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Limits the pool to a share of the GPU's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"a fraction of the memory is from 0 to 1, but got {fraction}")
    _backend(device).pool.set_limit(size=max(int(fraction * mem_get_info(device)[1]), 1))


_discovery.explain_gaps(__name__)
