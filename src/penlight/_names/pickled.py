"""Where pickles say that functions and classes live, if that is not where penlight defines them."""

import sys
from collections.abc import Iterable
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

HOMES = {
    "torch._C._nn": "penlight.nn.functional",
    "torch._C._fft": "penlight.fft",
    "torch._C._linalg": "penlight.linalg",
    "torch._C._special": "penlight.special",
    "torch._C": "penlight",
    "torch.functional": "penlight",
}
_IMMUTABLE = 1 << 8  # the flag of a native class, whose module cannot be set
_RENAMED = {
    "log_sigmoid": "logsigmoid",
    "TensorBase": "Tensor",
    "_TensorBase": "Tensor",
    "_VariableFunctionsClass": "torch",  # PyTorch pickles `torch.relu` as an attribute of this
}


def name_at_home(module: str, name: str) -> str:
    """What the home of `module` calls this member of it."""
    return _RENAMED.get(name) or name.removeprefix(f"{HOMES[module].removeprefix('penlight.')}_")


def adopt(module: str, members: Iterable[Any]) -> None:
    """Has pickles name a public module for members that a private one defines, which is then free to move."""
    for member in members:
        if type(member) is FunctionType or (isinstance(member, type) and not member.__flags__ & _IMMUTABLE):
            root, _, rest = member.__module__.partition(".")
            if root in ("penlight", "torch") and "._" in f".{rest}":
                member.__module__ = root + module.removeprefix("penlight")


# What release 23cae49 stored names these for public functions of the root, such as `from_numpy`.
for _stored in ("_defaults", "_interop", "_legacy_types", "_printing", "_switches"):
    sys.modules[f"penlight.{_stored}"] = sys.modules["penlight"]


class _Moved(ModuleType):
    """A module that the release named. It loads today's home of its functions on first use."""

    def __init__(self, stored: str, home: str) -> None:
        super().__init__(f"penlight.{stored}")
        self._home = f"penlight.{home}"
        sys.modules[self.__name__] = self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module(self._home), name)


_Moved("_no_accelerator", "_core.absent_devices")  # as for `cuda.is_available` and `mps.is_available` alike
_Moved("onnx._state", "onnx")
