"""The `__torch_function__` protocol."""

from penlight._dispatch.overrides import (
    TorchFunctionMode,
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
    is_tensor_like,
)
from penlight._names import discovery as _discovery
from penlight._names import pickled as _pickled

__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]

_discovery.explain_gaps(__name__)
_pickled.adopt(__name__, globals().values())
