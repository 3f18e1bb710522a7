"""cuDNN. `enabled` and the two flags for TF32 take effect. Its engines are always deterministic."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from penlight.backends._flags import holding
from penlight.cuda import is_available

__all__ = ["flags", "is_available", "version"]

enabled = True
benchmark = False
benchmark_limit = 10
deterministic = False
allow_tf32 = True
fp32_precision = "none"
conv, rnn = SimpleNamespace(fp32_precision="none"), SimpleNamespace(fp32_precision="none")


def version() -> int | None:
    """cuDNN's version as one number, or None if there is no GPU."""
    if not is_available():
        return None
    from penlight._backends.cuda.cudnn import library

    return library.version()


def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
) -> AbstractContextManager[None]:
    """Sets the flags for the length of a block."""
    return holding(globals(), **locals())
