"""Stands for the build of the compiled core that suits this processor, or the one that PENLIGHT_ISA names."""

import os
import sys
from importlib import import_module
from types import ModuleType

from penlight._cpu import supported

_name = os.environ.get("PENLIGHT_ISA") or supported()[0]
if _name not in supported():
    raise ImportError(f"PENLIGHT_ISA is {_name!r}, but this processor runs only: {', '.join(supported())}")
__import__(f"penlight._C_{_name}")
_core = sys.modules[f"penlight._C_{_name}"]
if os.environ.get("PENLIGHT_ISA"):
    _core.allow_extensions(0)  # a set that is named is used without VNNI, BF16 and AMX
_core.set_fusion(os.environ.get("PENLIGHT_FUSION") != "0")


# What libraries look for in PyTorch's native module. `_compat/native.py` has it, and loads on first use.
def _native(name: str) -> object:
    return getattr(import_module("penlight._compat.native"), name)


def _forwarder(name: str) -> object:
    return lambda *args, **kwargs: _native(name)(*args, **kwargs)  # type: ignore[operator]


def _face(name: str) -> ModuleType:
    def member(wanted: str) -> object:
        if wanted.startswith("__"):
            raise AttributeError(wanted)
        return _native(f"member_of{name}")(wanted)  # type: ignore[operator]

    face = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(face)["__getattr__"] = member
    return face


_FUNCTIONS = """
    _are_functorch_transforms_active _get_cudnn_enabled _get_default_device _get_privateuse1_backend_name
    _is_alias_of _is_torch_function_mode_enabled _len_torch_dispatch_stack _len_torch_function_stack
"""
vars(_core).update({name: _forwarder(name) for name in _FUNCTIONS.split()})
_MODULES = ("_distributed_c10d", "_distributed_rpc", "_functorch", "_nn")
vars(_core).update({name: _face(name) for name in _MODULES}, _TensorMeta=type)
_core.__name__ = __name__
sys.modules[__name__] = _core
