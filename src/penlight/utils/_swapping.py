"""`swap_tensors`."""

from __future__ import annotations

import copyreg
import weakref
from typing import Any, NoReturn

from penlight import _C
from penlight._core.tensor import Tensor


def _refuse(gradients: Any) -> NoReturn:
    raise RuntimeError(
        "a leaf of this graph has been given to swap_tensors since; run the forward pass again"
    )


def _take_attributes(tensor: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    names = copyreg._slotnames(type(tensor))  # type: ignore[attr-defined]
    taken = dict(vars(tensor)), {name: getattr(tensor, name) for name in names if hasattr(tensor, name)}
    vars(tensor).clear()
    for name in taken[1]:
        delattr(tensor, name)
    return taken


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchanges all that two tensor objects hold: values, history, gradient, attributes and class."""
    if not (isinstance(t1, Tensor) and isinstance(t2, Tensor)):
        raise TypeError(f"swap_tensors takes two tensors, not {type(t1).__name__} and {type(t2).__name__}")
    if weakref.getweakrefs(t1) or weakref.getweakrefs(t2):
        raise RuntimeError("a tensor that has weak references cannot be swapped")
    if t1 is t2:
        return
    accumulators = [_C.gradient_node(each) for each in (t1, t2) if each.requires_grad and each.is_leaf]
    _C.swap_states(t1, t2)
    try:
        t1.__class__, t2.__class__ = type(t2), type(t1)
    except TypeError:
        _C.swap_states(t1, t2)
        raise RuntimeError(f"{type(t1).__name__} and {type(t2).__name__} have different slots") from None
    for tensor, (attributes, slots) in ((t2, _take_attributes(t1)), (t1, _take_attributes(t2))):
        vars(tensor).update(attributes)
        for name, value in slots.items():
            setattr(tensor, name, value)
    for accumulator in accumulators:
        accumulator.register_prehook(_refuse)
