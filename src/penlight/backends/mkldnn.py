"""oneDNN, which penlight does not use. Its flags are only remembered."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from penlight._core.absent_devices import is_available
from penlight.backends._flags import holding

__all__ = ["flags", "is_available"]

enabled = True
deterministic = False
allow_tf32 = None
fp32_precision = "none"
matmul, conv, rnn = (SimpleNamespace(fp32_precision="none") for _ in range(3))


def flags(
    enabled: bool | None = False,
    deterministic: bool | None = False,
    allow_tf32: bool | None = True,
    fp32_precision: str | None = "none",
) -> AbstractContextManager[None]:
    """Sets the flags for the length of a block."""
    return holding(globals(), **locals())
