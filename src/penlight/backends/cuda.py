"""CUDA, which penlight is built without. The flags can be set, and change nothing."""

from types import SimpleNamespace

from penlight._no_accelerator import is_available as is_built

__all__ = ["is_built", "matmul"]

matmul = SimpleNamespace(
    allow_tf32=False,
    fp32_precision="none",
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
)
