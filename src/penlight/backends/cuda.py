"""CUDA's settings. `matmul.allow_tf32` and `matmul.fp32_precision` permit TF32; the others change nothing."""

from contextlib import nullcontext

from penlight._core.switches import cuda_matmul as matmul
from penlight.cuda import is_available as is_built

__all__ = ["is_built", "matmul"]


def enable_flash_sdp(enabled: bool) -> None:
    """Permits or forbids one of PyTorch's attention kernels. penlight has one of its own."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> nullcontext[None]:
    """The same for the length of a block."""
    return nullcontext()
