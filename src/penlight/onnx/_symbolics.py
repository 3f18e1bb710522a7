"""`register_custom_op_symbolic`. Libraries call it as they load, so it is the export that refuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_registered: dict[str, set[int]] = {}  # the opsets from which each op has a symbolic function


def _qualified(name: str) -> str:
    if not isinstance(name, str) or name.count("::") != 1:
        raise ValueError(f"an op is named as 'namespace::name', not as {name!r}")
    return f"aten{name}" if name.startswith("::") else name


def register_custom_op_symbolic(
    symbolic_name: str, symbolic_fn: Callable[..., Any], opset_version: int
) -> None:
    """Notes that the op is to be written by `symbolic_fn`, which the exporter cannot call.

    An export of a model that calls the op then raises, or with `dynamo=True` warns and uses its own rule.
    """
    name, home = _qualified(symbolic_name), getattr(symbolic_fn, "__module__", None) or ""
    if not home.startswith("torchvision."):  # the rules here write what its own functions would
        _registered.setdefault(name, set()).add(opset_version)


def unregister_custom_op_symbolic(symbolic_name: str, opset_version: int) -> None:
    """Undoes `register_custom_op_symbolic`."""
    _registered.get(_qualified(symbolic_name), set()).discard(opset_version)


def has_symbolic(op: str, opset: int) -> bool:
    """`op` is a custom op's qualified name, or the plain name of one of penlight's."""
    name = op.partition(".")[0] if "::" in op else f"aten::{op}"
    return any(first <= opset for first in _registered.get(name, ()))
