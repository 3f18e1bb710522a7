"""Small helpers that the layers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn.common_types import Device, DType
from penlight.nn.parameter import Parameter


def per_dimension(value: Any, count: int) -> tuple[Any, ...]:
    """`value` as a tuple: its own items, or a single number `count` times."""
    return tuple(value) if hasattr(value, "__iter__") else (value,) * count


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    def spread(value: Any) -> tuple[Any, ...]:
        return per_dimension(value, n)

    spread.__name__ = spread.__qualname__ = name
    return spread


_single = _ntuple(1, "_single")
_pair = _ntuple(2, "_pair")
_triple = _ntuple(3, "_triple")
_quadruple = _ntuple(4, "_quadruple")


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    return tuple(item for item in t[::-1] for _ in range(n))


def _list_with_default(out_size: Any, defaults: Sequence[int]) -> Any:
    """`out_size`, with the size from the end of `defaults` wherever it has None."""
    if isinstance(out_size, int):
        return out_size
    if len(defaults) <= len(out_size):
        raise ValueError(f"an input needs over {len(out_size)} dimensions, but has {len(defaults)}")
    return [own if size is None else size for size, own in zip(out_size, defaults[-len(out_size) :])]


def new_parameter(shape: Sequence[int], device: Device, dtype: DType) -> Parameter:
    """A parameter whose values are still to be set."""
    return Parameter(penlight.empty(shape, device=device, dtype=dtype))


def settings(module: object, *names: str) -> str:
    """Attributes of `module` as the keyword arguments that its repr shows."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)


def changed_settings(module: object, **defaults: object) -> str:
    """Those attributes that differ from their defaults, each after a comma."""
    names = [name for name, default in defaults.items() if getattr(module, name) != default]
    return f", {settings(module, *names)}" if names else ""


def require_rank(module: object, input: Tensor, ranks: Sequence[int]) -> None:
    if input.dim() not in ranks:
        raise ValueError(
            f"{type(module).__name__}: the input has shape {tuple(input.shape)}, "
            f"but must have {' or '.join(map(str, ranks))} dimensions"
        )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the line that called the caller."""
    import warnings

    warnings.warn(message, category, stacklevel=3)


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strips `prefix` from the keys of `state_dict` and of its metadata, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for path in [path for path in metadata if path and f"{path}.".startswith(prefix)]:
        metadata[path[len(prefix) :]] = metadata.pop(path)
