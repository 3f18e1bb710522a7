"""Generators of random numbers, and their seeds. On the CPU, a seed gives PyTorch's stream."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from penlight import _C
from penlight._core import dtypes, value_types
from penlight._core.defaults import resolve_device
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, CUDA, META, DeviceLike

_WORDS = 624
# The fields of Twister in csrc/kernels/random/twister.h: words, position, and a spare normal number.
_TWISTER = f"={_WORDS}IIId"
# A state as PyTorch stores it, so that checkpoints pass between the two: the seed, the words left plus one,
# whether it is seeded, the position, the words, the spare normal number and whether there is one.
_STORED = f"<QiiQ{_WORDS}Q8xd8xi12x"
# For CUDA it stores the seed and an offset, which is a multiple of four.
_STORED_ON_CUDA, _OFFSET_STEP = "<QQ", 4


class Generator:
    """A stream of random numbers."""

    __module__ = "penlight"
    _FIRST_SEED = 67280421310721
    device = CPU

    def __new__(cls, device: DeviceLike = "cpu") -> Generator:
        place = resolve_device(device)
        if place is META:
            raise RuntimeError("the meta device draws no numbers, so it has no generator")
        return super().__new__(_CudaGenerator if place is CUDA else cls)

    def __repr__(self) -> str:
        return f"<torch._C.Generator object at {id(self):#x}>"

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.manual_seed(self._FIRST_SEED)

    def manual_seed(self, seed: int) -> Generator:
        """Starts the stream again. On the CPU, the low 32 bits of `seed` choose it."""
        if not hasattr(seed, "__index__"):
            raise RuntimeError(f"a seed is an integer, but got {seed!r}")
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"a seed must fit in 64 bits, but got {seed}")
        self._seed = seed % 2**64
        self._rewind()
        return self

    def _rewind(self) -> None:
        self._twister = _C.seeded_twister(self._seed % 2**32)

    def _source(self) -> Tensor:
        """The state that the next kernel draws from."""
        return self._twister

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

        seed, left, seeded, _, *words, spare, has_spare = _unpacked(_STORED, new_state)
        if not seeded or not 1 <= left <= _WORDS or max(words) >= 2**32 or not any(words[1:]):
            raise RuntimeError("these bytes are not a generator's state; use what get_state() gave")
        twister = struct.pack(_TWISTER, *words, _WORDS + 1 - left, has_spare != 0, spare)
        self._seed, self._twister = seed, _bytes_as_tensor(twister)
        return self

    def clone_state(self) -> Generator:
        """Another generator at the same position."""
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), (self._seed, None, self.get_state())

    def __setstate__(self, state: tuple[int, None, Tensor]) -> None:
        self.set_state(state[2])


class _CudaGenerator(Generator):
    """Each draw has a stream of its own, which follows from the seed and from a count of the draws."""

    device = CUDA

    def _rewind(self) -> None:
        self._offset = 0

    def _source(self) -> Tensor:
        import hashlib
        import struct

        self._offset += _OFFSET_STEP
        words = hashlib.shake_128(struct.pack(_STORED_ON_CUDA, self._seed, self._offset)).digest(4 * _WORDS)
        return _bytes_as_tensor(words + struct.pack("=IId", _WORDS, 0, 0))

    def get_state(self) -> Tensor:
        import struct

        return _bytes_as_tensor(struct.pack(_STORED_ON_CUDA, self._seed, self._offset))

    def set_state(self, new_state: Tensor) -> Generator:
        self._seed, self._offset = _unpacked(_STORED_ON_CUDA, new_state)
        return self


def _bytes_as_tensor(data: bytes) -> Tensor:
    return _C.copy_as(_C.borrow_memory(data), dtypes.uint8, None, CPU)


def _unpacked(layout: str, state: Tensor) -> tuple[Any, ...]:
    import struct

    if not isinstance(state, Tensor) or state.dtype is not dtypes.uint8 or not state.is_cpu:
        raise TypeError("a generator's state is a tensor of uint8 on the CPU, as get_state() gives")
    stored = bytes(_C.export_memory(state, "read"))
    if len(stored) != struct.calcsize(layout):
        raise RuntimeError(f"a generator's state has {struct.calcsize(layout)} bytes, not {len(stored)}")
    return struct.unpack(layout, stored)


default_generator = Generator()
default_cuda_generator = object.__new__(_CudaGenerator)  # it can be seeded before the device is started


def twister_of(generator: Generator | None, device: value_types.device) -> Tensor:
    """The state that the kernels draw from, for a `generator=` argument and the device of the result."""
    if generator is None:
        return default_cuda_generator._source() if device is CUDA else default_generator._twister
    if not isinstance(generator, Generator):
        raise TypeError(f"generator= takes a Generator, but got {type(generator).__name__}")
    if generator.device is not device and device is not META:
        raise RuntimeError(f"a draw on {device} needs a generator of that device, not of {generator.device}")
    return generator._source()


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator of each device, and returns the CPU's."""
    default_cuda_generator.manual_seed(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Gives the default generators a seed that the system picks, and returns that."""
    return manual_seed(default_generator.seed()).initial_seed()


seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's position, for `set_rng_state`."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Takes the default generator back to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)


def default_states() -> tuple[Tensor, Tensor]:
    return default_generator.get_state(), default_cuda_generator.get_state()


def restore_default_states(states: tuple[Tensor, ...]) -> None:
    for generator, state in zip((default_generator, default_cuda_generator), states):
        generator.set_state(state)


@contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, device_type: str | None = None
) -> Iterator[None]:
    """A block after which the default generators of the CPU and of `devices` are back where they were."""
    if not enabled:
        yield
        return
    with_cuda = devices is None or CUDA in [resolve_device(device) for device in devices]
    states = default_states()[: 1 + with_cuda]
    try:
        yield
    finally:
        restore_default_states(states)
