"""Whether there is a GPU, and what it is. A process has at most one, with the index 0."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from penlight._backends import cuda as backend
from penlight._core import value_types
from penlight._core.defaults import resolve_device


def runtime(device: Any = None) -> Any:
    """CuPy's face of the CUDA runtime. It raises unless `device` is the GPU."""
    named = value_types.device(f"cuda:{device}" if isinstance(device, int) else device or "cuda")
    if named.type != "cuda":
        raise ValueError(f"expected a CUDA device, but got {named}")
    resolve_device(named)
    import cupy

    return cupy.cuda.runtime


def is_available() -> bool:
    """Whether tensors can live on a GPU."""
    return backend.gpu_absence() is None


def is_initialized() -> bool:
    """Whether the GPU has been used."""
    return backend.is_gpu_started()


def init() -> None:
    """Starts the GPU, as its first use would."""
    runtime()


def device_count() -> int:
    """How many GPUs this process can use: 0 or 1."""
    return int(is_available())


def current_device() -> int:
    """The GPU's index."""
    runtime()
    return 0


def set_device(device: Any) -> None:
    """Checks that `device` is the GPU. A negative index chooses none."""
    if not (isinstance(device, int) and device < 0):
        runtime(device)


class device(nullcontext[None]):
    """`set_device` for the length of a block."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        set_device(-1 if device is None else device)


class device_of(device):
    """`device` for the GPU that holds a tensor or a storage, if one does."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


def synchronize(device: Any = None) -> None:
    """Waits for all the work that the GPU has been given."""
    runtime(device).deviceSynchronize()


def _attribute(number: int) -> property:
    return property(lambda self: runtime().deviceGetAttribute(number, 0))


@dataclass(frozen=True)
class _CudaDeviceProperties:
    """Clock rates are in kHz, the bus's width in bits, and sizes in bytes."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    warp_size: int

    # The numbers are those of cudaDeviceAttr.
    max_threads_per_block = _attribute(1)
    shared_memory_per_block = _attribute(8)
    clock_rate = _attribute(13)
    is_integrated = _attribute(18)
    memory_clock_rate = _attribute(36)
    memory_bus_width = _attribute(37)
    L2_cache_size = _attribute(38)
    max_threads_per_multi_processor = _attribute(39)


def get_device_properties(device: Any = None) -> _CudaDeviceProperties:
    """The GPU's name, compute capability and sizes."""
    facts = runtime(device).getDeviceProperties(0)
    return _CudaDeviceProperties(
        name=facts["name"].decode(),
        major=facts["major"],
        minor=facts["minor"],
        total_memory=facts["totalGlobalMem"],
        multi_processor_count=facts["multiProcessorCount"],
        warp_size=facts["warpSize"],
    )


def get_device_name(device: Any = None) -> str:
    """The GPU's model."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The GPU's compute capability."""
    facts = get_device_properties(device)
    return facts.major, facts.minor


def get_arch_list() -> list[str]:
    """The architecture that kernels are compiled for, which is the GPU's own."""
    return ["sm_{}{}".format(*get_device_capability())] if is_available() else []


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU multiplies matrices of bfloat16."""
    return is_available() and get_device_capability() >= (8, 0)


def is_tf32_supported() -> bool:
    """Whether the GPU has TF32, which came with bfloat16."""
    return is_bf16_supported()
