"""cuDNN. `enabled` and the two flags for TF32 take effect. Its engines are always deterministic."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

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


@contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
) -> Iterator[None]:
    """Sets the flags for the length of a block."""
    wanted = dict(locals())
    before = {name: globals()[name] for name in wanted}
    globals().update(wanted)
    try:
        yield
    finally:
        globals().update(before)
