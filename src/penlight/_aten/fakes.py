"""What `get_ctx` gives to an op's function for the meta device."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class FakeContext:
    def __init__(self, allows_dynamic_sizes: bool) -> None:
        self._allows_dynamic_sizes, self.has_dynamic_sizes = allows_dynamic_sizes, False

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        """A size that depends on values. A meta tensor cannot have one, so only `opcheck` takes it."""
        if not self._allows_dynamic_sizes:
            raise RuntimeError("the size of this op's result depends on values, which a meta tensor lacks")
        if min < 0 or (max is not None and max < min):
            raise ValueError(f"a size cannot lie from {min} to {max}")
        self.has_dynamic_sizes = True
        return min + 2 if max is None else max  # 0 and 1 would broadcast, and hide mistakes

    def create_unbacked_symint(self, *, min: int = 2, max: int | None = None) -> int:
        return self.new_dynamic_size(min=min, max=max)


class _Thread(threading.local):
    context: FakeContext | None = None


_thread = _Thread()


def get_ctx() -> FakeContext | None:
    """The context of the fake function that is running, or None."""
    return _thread.context


@contextmanager
def fake_call(allows_dynamic_sizes: bool = False) -> Iterator[FakeContext]:
    outer = _thread.context
    context = _thread.context = outer or FakeContext(allows_dynamic_sizes)
    try:
        yield context
    finally:
        _thread.context = outer
