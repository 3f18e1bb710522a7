"""What programs ask about CUDA. There is no CUDA device, and whatever would need one raises."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from penlight import _dtypes
from penlight._discovery import submodule
from penlight._legacy_types import define_type
from penlight._no_accelerator import (
    device_count,
    empty_cache,
    is_available,
    is_current_stream_capturing,
    is_initialized,
    manual_seed,
    memory_allocated,
    memory_stats,
    needs_device,
)
from penlight._tensor import Tensor

__all__ = [
    "device_count",
    "empty_cache",
    "is_available",
    "is_current_stream_capturing",
    "is_initialized",
    "memory_stats",
]

manual_seed_all = manual_seed
seed_all = empty_cache
max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
init = synchronize = current_device = current_stream = mem_get_info = reset_peak_memory_stats = needs_device
get_device_name = get_device_capability = get_device_properties = get_rng_state = set_rng_state = needs_device
default_stream = device = initial_seed = ipc_collect = memory_summary = utilization = needs_device
reset_max_memory_allocated = set_per_process_memory_fraction = needs_device
default_generators = ()

BoolTensor = define_type(_dtypes.bool, is_cuda=True)
ByteTensor = define_type(_dtypes.uint8, is_cuda=True)
CharTensor = define_type(_dtypes.int8, is_cuda=True)
ShortTensor = define_type(_dtypes.int16, is_cuda=True)
IntTensor = define_type(_dtypes.int32, is_cuda=True)
LongTensor = define_type(_dtypes.int64, is_cuda=True)
HalfTensor = define_type(_dtypes.float16, is_cuda=True)
BFloat16Tensor = define_type(_dtypes.bfloat16, is_cuda=True)
FloatTensor = define_type(_dtypes.float32, is_cuda=True)
DoubleTensor = define_type(_dtypes.float64, is_cuda=True)


class OutOfMemoryError(RuntimeError):
    """What programs catch when a device is full."""


class Stream:
    """A queue of work on a device. Programs name the class in annotations; making one raises."""

    __init__ = needs_device


class Event:
    """A mark in a stream. Programs name the class in annotations; making one raises."""

    __init__ = needs_device


def set_device(device: Any) -> None:
    """Chooses a device. A negative index chooses none, and anything else raises."""
    if not (isinstance(device, int) and device < 0):
        needs_device()


def stream(stream: None) -> nullcontext[None]:
    """Chooses a stream for a block. None chooses none, and there is no other."""
    return nullcontext() if stream is None else needs_device()


def get_arch_list() -> list[str]:
    """The GPU architectures that penlight was compiled for: none."""
    return []


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether a CUDA device computes in bfloat16. There is none."""
    return False


def get_rng_state_all() -> list[Tensor]:
    """The state of each device's generator: an empty list."""
    return []


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restores the state of each device's generator. States saved from devices have nothing to apply to."""


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
