"""The processor."""

from penlight import _C


def get_cpu_capability() -> str:
    """The instruction set that the kernels use: `AVX512`, `AVX2` or `DEFAULT`."""
    return "DEFAULT" if _C.instruction_set == "baseline" else _C.instruction_set.upper()
