"""The GPU: whether there is one, its memory, its events and its generator."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes
from penlight._core.absent_devices import is_current_stream_capturing
from penlight._core.defaults import OutOfMemoryError
from penlight._core.generator import default_cuda_generator
from penlight._names.discovery import submodule
from penlight._ops.creation.legacy_types import define_type
from penlight.cuda._device import (
    current_device,
    device,
    device_count,
    device_of,
    get_arch_list,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from penlight.cuda.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from penlight.cuda.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from penlight.cuda.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "Event", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "OutOfMemoryError", "ShortTensor", "Stream", "StreamContext",
    "current_device", "current_stream", "default_stream", "device", "device_count", "device_of",
    "empty_cache", "get_arch_list", "get_device_capability", "get_device_name", "get_device_properties",
    "get_rng_state", "get_rng_state_all", "init", "initial_seed", "ipc_collect", "is_available",
    "is_bf16_supported", "is_current_stream_capturing", "is_initialized", "is_tf32_supported", "manual_seed",
    "manual_seed_all", "max_memory_allocated", "max_memory_cached", "max_memory_reserved", "mem_get_info",
    "memory_allocated", "memory_cached", "memory_reserved", "memory_stats", "memory_summary",
    "reset_max_memory_allocated", "reset_max_memory_cached", "reset_peak_memory_stats", "seed", "seed_all",
    "set_device", "set_per_process_memory_fraction", "set_rng_state", "set_rng_state_all", "set_stream",
    "stream", "synchronize",
]  # fmt: skip

reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
memory_cached, max_memory_cached = memory_reserved, max_memory_reserved

BoolTensor = define_type(dtypes.bool, is_cuda=True)
ByteTensor = define_type(dtypes.uint8, is_cuda=True)
CharTensor = define_type(dtypes.int8, is_cuda=True)
ShortTensor = define_type(dtypes.int16, is_cuda=True)
IntTensor = define_type(dtypes.int32, is_cuda=True)
LongTensor = define_type(dtypes.int64, is_cuda=True)
HalfTensor = define_type(dtypes.float16, is_cuda=True)
BFloat16Tensor = define_type(dtypes.bfloat16, is_cuda=True)
FloatTensor = define_type(dtypes.float32, is_cuda=True)
DoubleTensor = define_type(dtypes.float64, is_cuda=True)


def ipc_collect() -> None:
    """Frees the memory that was lent to other processes, of which there is none."""
    init()


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return (default_cuda_generator,) * device_count()
    return submodule(__name__, name)
