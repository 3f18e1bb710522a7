"""All the Python that the compiled core calls. It looks each name up here once, when it first needs it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

from penlight import _C
from penlight._core import value_types
from penlight._core.defaults import resolve_device
from penlight._core.dtypes import DTYPES
from penlight._core.storage import UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import Size
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.overrides import disabled_torch_function, offer
from penlight._dispatch.registry import OPS, signature_of
from penlight._dispatch.spellings import call_respelt
from penlight._dispatch.writes import call_open_op, store_in_out, store_in_place
from penlight._ops.creation.from_data import as_tensor
from penlight._ops.indexing.subscript import getitem, setitem
from penlight.autograd.anomaly_mode import check_gradients, note_origin, note_running
from penlight.autograd.engine import copy_for_leaf, differentiate_definition, fit_gradient
from penlight.autograd.graph import AccumulateGrad, node_type_named
from penlight.autograd.saved import pack_saved
from penlight.autograd.views import catch_up_with_base, record_view_write

__all__ = [  # noqa: RUF022
    "DTYPES", "MEMORY_FORMATS", "AccumulateGrad", "Size", "UntypedStorage",
    "call_open_op", "call_override", "disabled_torch_function", "foreign_operand", "plain_number",
    "resolve_device",
    "call_respelt", "getitem", "setitem", "signature_of", "store_in_out", "store_in_place",
    "catch_up_with_base", "copy_for_leaf", "differentiate_definition", "fit_gradient",
    "node_type_named", "record_view_write",
    "check_gradients", "note_origin", "note_running", "pack_saved",
]  # fmt: skip

_OF_TRANSFORMS = "agreed_values fit_levels interpret kept_by_leaf levels_in refuse_read settled write_parts"

MEMORY_FORMATS = (
    value_types.contiguous_format,
    value_types.preserve_format,
    value_types.channels_last,
    value_types.channels_last_3d,
)


def __getattr__(name: str) -> Any:
    """The ops that operators and autograd use, and the services of the transforms and the accelerator."""
    if name in _OF_TRANSFORMS.split():
        from penlight._transforms import interpreter

        return getattr(interpreter, name)
    if name == "call_cast":
        from penlight._transforms import autocast

        return autocast.call_cast
    if name in ("show", "show_composite", "show_item", "show_write"):
        from penlight._aten import showing

        return getattr(showing, name)
    if name in ("allocate_on_device", "copy_on_device"):
        from penlight._backends.cuda import copies, memory

        return memory.allocate if name == "allocate_on_device" else copies.copy
    op = OPS.get(name.removesuffix("_"))
    if op is None:
        raise AttributeError(f"penlight has no op named {name!r}")
    return op.in_place if name.endswith("_") else op


def call_override(op: _C.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return offer(op, (*args, *kwargs.values()), args, kwargs, sys._getframe().f_back)


def copy_attributes(target: Tensor, source: Tensor) -> None:
    """Gives an alias of a subclass's tensor the same attributes, which may be where its values are."""
    vars(target).update(vars(source))
    for kind in type(source).__mro__:
        for name, slot in vars(kind).items() if vars(kind).get("__slots__") else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(source, name):
                slot.__set__(target, slot.__get__(source))


def plain_number(value: Any) -> value_types.Number | None:
    """The Python number that `value` stands for, if any."""
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 and not will_differentiate(value) else None
    kinds: tuple[Callable[[Any], value_types.Number], ...] = (int, float, complex)
    for kind in kinds:
        if isinstance(value, kind):  # type: ignore[arg-type]
            return kind(value)
    if hasattr(type(value), "__torch_function__"):  # it will be handed the call
        return None
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    return value.__index__() if hasattr(value, "__index__") and not hasattr(value, "shape") else None


def foreign_operand(value: Any) -> Any:
    """What an operator makes of an operand that is neither a tensor nor a Python number."""
    if hasattr(type(value), "__torch_function__"):
        return value
    if (
        not hasattr(value, "__array_interface__")
        or not hasattr(value, "dtype")
        or value.dtype.kind not in "biufc"
    ):
        return NotImplemented
    return value.item() if value.shape == () else as_tensor(value.copy())
