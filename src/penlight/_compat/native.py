"""What libraries look for in `torch._C`, PyTorch's native module. `_C.py` lists the names."""

from __future__ import annotations

from typing import Any

import penlight
from penlight import _C, Tensor
from penlight._dispatch import overrides
from penlight._functorch import _runs
from penlight._functorch._runs import _are_functorch_transforms_active as _are_functorch_transforms_active
from penlight._names import discovery, pickled

_OF_FUNCTORCH = """
    _add_batch_dim _remove_batch_dim get_unwrapped is_batchedtensor is_functorch_wrapped_tensor
    is_legacy_batchedtensor
"""


def member_of_functorch(name: str) -> Any:
    if name not in _OF_FUNCTORCH.split():
        raise AttributeError(f"penlight does not provide torch._C._functorch.{name}")
    return getattr(_runs, name)


def member_of_distributed_rpc(name: str) -> Any:
    return discovery.submodule("penlight._C._distributed_rpc", name)


def member_of_nn(name: str) -> Any:
    if name == "_parse_to":
        return penlight.nn.modules._conversion._parse_to
    return getattr(penlight.nn.functional, pickled.name_at_home("torch._C._nn", name))


def member_of_distributed_c10d(name: str) -> Any:
    from penlight.nn.parallel._reducer import Reducer

    return Reducer if name == "Reducer" else getattr(penlight.distributed, name)


def _get_cudnn_enabled() -> bool:
    return penlight.backends.cudnn.enabled


def _get_default_device() -> str:
    return penlight.get_default_device().type


def _get_privateuse1_backend_name() -> str:
    """The name of the device type that PyTorch keeps for extensions, which none can change here."""
    return "privateuseone"


def _is_alias_of(first: Tensor, second: Tensor) -> bool:
    return _C.same_storage(first, second)


def _len_torch_function_stack() -> int:
    return len(overrides._modes.stack)


def _is_torch_function_mode_enabled() -> bool:
    return _len_torch_function_stack() > 0


def _len_torch_dispatch_stack() -> int:
    from penlight._aten.modes import thread

    return len(thread.stack)
