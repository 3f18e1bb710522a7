"""The default generators, and their seeds."""

from penlight._core.generator import (
    Generator,
    default_generator,
    fork_rng,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from penlight._names import discovery as _discovery
from penlight._names import pickled as _pickled

__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_discovery.explain_gaps(__name__)
_pickled.adopt(__name__, globals().values())
