"""Where PyTorch's pickles look for the function that rebuilds a tensor of a subclass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from penlight._core.dtypes import DTYPES
from penlight._core.tensor import Tensor
from penlight._core.tensor import is_tensor as is_tensor  # stored under this name by release 23cae49


def set_attributes(tensor: Tensor, state: Any) -> Tensor:
    if state:
        tensor.__setstate__(state)
    return tensor


def _rebuild_from_type_v2(rebuild: Callable[..., Tensor], cls: type, args: Sequence[Any], state: Any) -> Any:
    """What pickles call for a tensor that has a class or attributes of its own."""
    plain = rebuild(*args)
    if plain.is_quantized or plain.layout is not Tensor.layout:  # PyTorch's are of the plain class
        return set_attributes(plain, state)
    if plain.dtype not in DTYPES:
        if cls is not Tensor:
            raise RuntimeError(f"a {cls.__name__} cannot hold {plain.dtype}; only a plain tensor can")
        return set_attributes(plain, state)
    return set_attributes(Tensor._make_subclass(cls, plain, plain.requires_grad), state)


_rebuild_from_type = _rebuild_from_type_v2  # its name in PyTorch 1.8 and 1.9
