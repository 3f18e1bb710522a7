"""How the call of an op is written in a node, which is how PyTorch's tracer would have it."""

from __future__ import annotations

import operator
from typing import Any

from penlight import _C, Tensor
from penlight._dispatch.registry import signature_of
from penlight._graph.expressions import BINARY
from penlight._graph.names import printed_path, public_path
from penlight._graph.signatures import normalize_function

# The ops behind a real tensor's operators, and the methods that those are recorded as.
_OPERATORS = {
    name: name for name in ("add", "sub", "mul", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge")
}
_OPERATORS |= {"true_divide": "div", "floor_divide": "__floordiv__"}
AUGMENTED = {
    function: getattr(operator, name)
    for function in BINARY
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}")
}
_AUGMENTED = tuple(AUGMENTED.values())


def options_by_name(op: _C.Op, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Required arguments by position, and every other by name, with its default if it was not given."""
    matched = normalize_function(op, args, kwargs, normalize_to_only_use_kwargs=True)
    if matched is None:
        return args, kwargs
    required, options = [], {}
    for name, parameter in signature_of(op).parameters.items():
        value = matched.kwargs[name]
        if parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            required.append(value)
        else:  # a default such as `(0,)` is one number for every dimension
            is_one = value is parameter.default and type(value) is tuple and len(value) == 1
            options[name] = value[0] if is_one else value
    return required, options


def as_node(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[str, Any, tuple[Any, ...], dict[str, Any]]:
    """The op, target, args and kwargs of the node for a call that `__torch_function__` was offered."""
    path, name = public_path(func), getattr(func, "__name__", "")
    if path.startswith("torch.Tensor."):
        return "call_method", name, tuple(args), kwargs
    if not isinstance(func, _C.Op):
        return "call_function", func, tuple(args), kwargs
    if name in _OPERATORS and len(args) == 2 and isinstance(args[0], Tensor) and not kwargs:
        return "call_method", _OPERATORS[name], tuple(args), kwargs
    if path.startswith("torch._ops."):  # it has no name in `torch`: an operator or a property led here
        if name in ("getitem", "setitem"):
            return "call_method", f"__{name}__", tuple(args), kwargs
        if isinstance(getattr(Tensor, name, None), property):
            return "call_function", getattr, (args[0], name), kwargs
        if hasattr(Tensor, name):
            return "call_method", name, tuple(args), kwargs
    if name == "einsum" and len(args) == 2 and isinstance(args[1], list | tuple):
        args = (args[0], *args[1])
    elif printed_path(func).startswith(("torch.nn.functional.", "torch.functional.")):  # Python, in PyTorch
        args, kwargs = options_by_name(func, args, kwargs)
    return "call_function", func, tuple(args), kwargs


def written_by(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The argument, or tuple of them, that a call of a function or a method's name writes to, or None."""
    if kwargs.get("out") is not None:
        return kwargs["out"]
    name = func if isinstance(func, str) else getattr(func, "__name__", "")
    is_in_place = (
        name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_", "not_", "is_")
    )
    is_in_place |= func in _AUGMENTED
    writes = is_in_place or name.strip("_") == "setitem" or kwargs.get("inplace") is True
    return args[0] if writes and args else None
