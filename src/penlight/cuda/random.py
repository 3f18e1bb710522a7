"""The GPU's default generator. It can be seeded whether or not there is a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from penlight._core.generator import default_cuda_generator
from penlight._core.tensor import Tensor
from penlight._names import discovery as _discovery
from penlight.cuda._device import device_count, runtime


def manual_seed(seed: int) -> None:
    """Starts the GPU's stream of numbers again."""
    default_cuda_generator.manual_seed(int(seed))


def seed() -> None:
    """Starts it from a seed that the system picks."""
    default_cuda_generator.seed()


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    """The seed that it started from."""
    runtime()
    return default_cuda_generator.initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    """The position in the stream, for `set_rng_state`."""
    runtime(device)
    return default_cuda_generator.get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Goes back to a position that `get_rng_state` gave."""
    runtime(device)
    default_cuda_generator.set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restores the state of each GPU's generator. Further states have nothing to apply to."""
    for index, state in zip(range(device_count()), new_states):
        set_rng_state(state, index)


_discovery.explain_gaps(__name__)
