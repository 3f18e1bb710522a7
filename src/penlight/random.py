"""Generators of random numbers, and their seeds. A seed gives the stream that it gives in PyTorch."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from penlight import _C, _discovery, _dtypes, _types
from penlight._tensor import Tensor
from penlight._types import CPU, DeviceLike

_WORDS = 624
# The fields of Twister in csrc/kernels/random/twister.h: words, position, and a spare normal number.
_TWISTER = f"={_WORDS}IIId"
# A state as PyTorch stores it, so that checkpoints pass between the two: the seed, the words left plus one,
# whether it is seeded, the position, the words, the spare normal number and whether there is one.
_STORED = f"<QiiQ{_WORDS}Q8xd8xi12x"


class Generator:
    """A stream of random numbers."""

    __module__ = "penlight"
    _FIRST_SEED = 67280421310721
    device = CPU

    def __init__(self, device: DeviceLike = "cpu") -> None:
        if _types.device(device).type != "cpu":
            raise RuntimeError(f"penlight has generators for 'cpu' only, not for {device!r}")
        self.manual_seed(self._FIRST_SEED)

    def manual_seed(self, seed: int) -> Generator:
        """Starts the stream again. The low 32 bits of `seed` choose it."""
        if not hasattr(seed, "__index__"):
            raise RuntimeError(f"a seed is an integer, but got {seed!r}")
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"a seed must fit in 64 bits, but got {seed}")
        self._seed, self._twister = seed % 2**64, _C.seeded_twister(seed % 2**32)
        return self

    def seed(self) -> int:
        """Starts the stream from a seed that the system picks, and returns that."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a tensor of bytes for `set_state`."""
        import struct

        *words, position, has_spare, spare = struct.unpack(_TWISTER, _C.export_memory(self._twister, "read"))
        stored = struct.pack(
            _STORED, self._seed, _WORDS + 1 - position, 1, position, *words, spare, has_spare
        )
        return _bytes_as_tensor(stored)

    def set_state(self, new_state: Tensor) -> Generator:
        """Goes back to a position that `get_state` gave."""
        import struct

        if not isinstance(new_state, Tensor) or new_state.dtype is not _dtypes.uint8:
            raise TypeError("a generator's state is a tensor of uint8, as get_state() gives")
        stored = bytes(_C.export_memory(new_state, "read"))
        if len(stored) != struct.calcsize(_STORED):
            raise RuntimeError(f"a generator's state has {struct.calcsize(_STORED)} bytes, not {len(stored)}")
        seed, left, seeded, _, *words, spare, has_spare = struct.unpack(_STORED, stored)
        if not seeded or not 1 <= left <= _WORDS or max(words) >= 2**32 or not any(words[1:]):
            raise RuntimeError("these bytes are not a generator's state; use what get_state() gave")
        twister = struct.pack(_TWISTER, *words, _WORDS + 1 - left, has_spare != 0, spare)
        self._seed, self._twister = seed, _bytes_as_tensor(twister)
        return self

    def clone_state(self) -> Generator:
        """Another generator at the same position."""
        return Generator().set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), (self._seed, None, self.get_state())

    def __setstate__(self, state: tuple[int, None, Tensor]) -> None:
        self.set_state(state[2])


def _bytes_as_tensor(data: bytes) -> Tensor:
    return _C.copy_as(_C.borrow_memory(data), _dtypes.uint8, None, CPU)


default_generator = Generator()
default_generator.seed()


def twister_of(generator: Generator | None) -> Tensor:
    """The state that the kernels draw from, for a `generator=` argument."""
    if generator is None:
        return default_generator._twister
    if not isinstance(generator, Generator):
        raise TypeError(f"generator= takes a Generator, but got {type(generator).__name__}")
    return generator._twister


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, and returns it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Gives the default generator a seed that the system picks, and returns that."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's position, for `set_rng_state`."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Takes the default generator back to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """A block after which the default generator is back where it was. There are no `devices` to fork."""
    if enabled and any(_types.device(device).type != "cpu" for device in devices or ()):
        raise RuntimeError(f"penlight has generators for 'cpu' only, not for {devices}")
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


_discovery.explain_gaps(__name__)
