"""The layers and losses as functions. They are defined in penlight/_ops, with the other ops."""

from typing import TYPE_CHECKING, Any

from penlight._dispatch.overrides import (
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
)
from penlight._dispatch.registry import EXPORTS
from penlight._names import discovery as _discovery

if TYPE_CHECKING:
    from penlight._stubs.functional import *
else:
    globals().update(EXPORTS["functional"])
    _threshold = EXPORTS["functional"]["threshold"]  # its name in PyTorch's pickles

    native_channel_shuffle = EXPORTS["functional"]["channel_shuffle"]

_PARTS = """
    _canonical_mask _check_key_padding_mask _in_projection _in_projection_packed _mha_shape_check
    _none_or_dtype _verify_batch_size
"""


def __getattr__(name: str) -> Any:
    if name in _PARTS.split():
        return getattr(_discovery.submodule("penlight.nn", "_functional_parts"), name)
    return _discovery.submodule(__name__, name)
