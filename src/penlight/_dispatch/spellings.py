"""Other ways of writing a call that PyTorch accepts. The dispatcher asks here if a call is not plain."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core.dtypes import from_python_type
from penlight._core.tensor import Tensor

_NUMPY_NAMES = {"a": "input", "x": "input", "x1": "input", "x2": "other"}
# Older programs put these factors before the tensors that they scale: `p.add_(-rate, grad)`.
_FACTORS = {
    **dict.fromkeys(("add", "sub"), ("alpha",)),
    **dict.fromkeys(("addcmul", "addcdiv"), ("value",)),
    **dict.fromkeys(("addmm", "addmv", "addr", "addbmm", "baddbmm"), ("beta", "alpha")),
}


def call_respelt(op: _C.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `op` the usual way, or gives NotImplemented if there is nothing to respell."""
    usual = {
        _NUMPY_NAMES[name] if name not in op.parameters and name in _NUMPY_NAMES else name: value
        for name, value in kwargs.items()
    }
    changed = usual.keys() != kwargs.keys()
    if from_python_type(usual.get("dtype")) is not usual.get("dtype"):
        usual["dtype"], changed = from_python_type(usual["dtype"]), True
    names = _FACTORS.get(op.definition.__name__, ())
    factors = [value for value in args if not isinstance(value, Tensor)]
    if 0 < len(factors) <= len(names) and isinstance(args[-1], Tensor) and usual.keys().isdisjoint(names):
        tensors = tuple(value for value in args if isinstance(value, Tensor))
        if len(tensors) > 1:
            return op(*tensors, **dict(zip(names, factors)), **usual)
    return op(*args, **usual) if changed and len(usual) == len(kwargs) else NotImplemented
